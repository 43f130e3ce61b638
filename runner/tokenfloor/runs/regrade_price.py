"""What grading a run again will cost. The conversations are known, so the prompts are the real ones."""

from collections.abc import Iterator
from decimal import Decimal

from tokenfloor.core.prompt import Prompt
from tokenfloor.core.usage import Usage
from tokenfloor.dialogue.context import BYTES_PER_TOKEN
from tokenfloor.grading.evaluators import EvaluatedConversation, planned_calls
from tokenfloor.grading.evaluators.listing import Price
from tokenfloor.grading.judge import turn_prompt, verdict_prompt
from tokenfloor.planning.sizes.prompts import scored_turns
from tokenfloor.planning.suite.role import OUTPUT_TOKENS
from tokenfloor.runs.regrade import Regrading
from tokenfloor.store.manifest import ConversationSlot
from tokenfloor.store.recorded import RecordedConversation


def price_of(regrading: Regrading) -> Price:
    """With no cache, every screened turn going on to the judge, and no reply asked for again."""
    manifest, costs = regrading.manifest, list[Decimal | None]()
    for number, recorded in enumerate(regrading.conversations()):
        for model, prompt in _prompts(regrading, manifest.slot(number), recorded):
            size = sum(len(text.encode()) for text in (prompt.system, *(each.text for each in prompt.messages)))
            usage = Usage(input_tokens=size // BYTES_PER_TOKEN, output_tokens=OUTPUT_TOKENS["judge"])
            prices = manifest.models[model].prices.values()
            costs.append(None if None in prices else max(price.cost(usage) for price in prices if price))
    return Price(calls=len(costs), cost_usd=None if None in costs else sum(filter(None, costs), Decimal(0)))


def _prompts(
    regrading: Regrading, slot: ConversationSlot, recorded: RecordedConversation
) -> Iterator[tuple[str, Prompt]]:
    if recorded.ending.by == "error":
        return
    suite, scenario, turns = (
        regrading.suite.arm(slot.arm),
        regrading.suite.scenarios[slot.scenario_index],
        recorded.turns,
    )
    if judge := suite.judge:
        scored = {score.turn for score in recorded.scores}
        for number in scored_turns(suite, scenario, len(turns)):
            for each in filter(None, (judge.screening, judge)):
                if number not in scored and not turns[number - 1].broken:
                    yield each.model, turn_prompt(each, scenario, turns[:number])
        if not recorded.verdict and recorded.ending.by != "agent_failure":
            yield judge.model, verdict_prompt(judge, scenario, turns, with_score=False)
    if (chosen := regrading.manifest.evaluators) and chosen.model:
        evaluated = EvaluatedConversation(scenario, turns, suite.agent.system, suite.agent.tools)
        for planned in planned_calls(chosen, evaluated, played=True).values():
            unanswered = (each for each in planned.questions if not each.earlier_answer(recorded.evaluations))
            yield from ((chosen.model, question.prompt) for question in unanswered)
