"""Runs the evaluators on a conversation that has been played and judged. Their calls are billed to the judge."""

from collections.abc import Iterator
from typing import Any

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.ledger import Telemetry, evaluator_step
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.results import Evaluations
from tokenfloor.grading.evaluators import EvaluatedConversation, Selection, evaluate
from tokenfloor.metering.client import Purpose
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host import CodeFailed
from tokenfloor_workers.jobs.open_run import LedgerReader


class EvaluatorRunner:
    """Evaluates one conversation. Replies stay in the journal until its outcome is stored, so none is paid twice."""

    def __init__(self, conversation: Conversation, selection: Selection, ledger: LedgerReader) -> None:
        self._conversation, self._selection, self._ledger = conversation, selection, ledger
        self._known = conversation.recorded.evaluations if conversation.recorded else {}
        self._questions = selection.most_calls(len(conversation.turns), self._known)
        self._asked: set[str] = set()  # one that is asked again brings the end no nearer

    async def results(self, passed: bool | None) -> Evaluations:
        conversation, agent = self._conversation, self._conversation.suite.agent
        evaluated = EvaluatedConversation(conversation.scenario, conversation.turns, agent.system, agent.tools, passed)
        evaluated = evaluated.with_telemetry(await self._telemetry())
        found = await evaluate(self._selection, evaluated, self._ask, self._call_python, self._known)
        if unread := [evaluator_step(name) for name in _unscored_questions(found)]:
            await conversation.claim.drop_replies(unread)  # so that `resume` asks again
        return found

    async def _telemetry(self) -> Telemetry:
        conversation = self._conversation
        if conversation.recorded:
            return conversation.recorded.earlier.telemetry
        if not any(each.kind in ("code", "python") for each in self._selection.evaluators.values()):
            return Telemetry()
        return await self._ledger.telemetry_of(conversation.store, conversation.name)

    async def _ask(self, name: str, prompt: Prompt) -> Reply:
        conversation, model = self._conversation, self._selection.model
        assert model, "evaluators that call a model and have none are refused when they are chosen"
        self._asked.add(name)
        to_come = max(0, self._questions - len(self._asked))
        left = to_come / (to_come + 1)  # under one turn: a dialogue has its evaluators still to come
        turn = int(name.partition(":")[2] or len(conversation.turns))
        purpose = Purpose("judge", turn, evaluator_step(name), lambda: conversation.run.rank(left))
        return await conversation.call(model, prompt, purpose)

    async def _call_python(self, target: str, argument: Json) -> Any:
        try:
            return (await self._conversation.host.call(target, argument, self._conversation.scope()))["value"]
        except CodeFailed as error:
            raise CallFailed(f"{target} {error.summary}") from None


def _unscored_questions(found: Evaluations) -> Iterator[str]:
    for key, result in found.results.items():
        asked = {f"{key}:{turn}": each for turn, each in result.turns.items()} or {key: result}
        yield from (name for name, each in asked.items() if each.status == "unscored")
