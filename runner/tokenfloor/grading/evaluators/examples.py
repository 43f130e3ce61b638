"""Each rubric's good and bad example, and whether a judge can tell them apart."""

import json
from collections.abc import Sequence

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.results import Evaluation
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.evaluators.catalogue import Evaluator
from tokenfloor.grading.evaluators.conversation import EvaluatedConversation
from tokenfloor.grading.evaluators.prompts import Question, plan_questions
from tokenfloor.grading.evaluators.scoring import Ask, answer
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.spec.evaluators import ExampleCall
from tokenfloor.spec.suite import Scenario


class ExampleCheck(Record):
    """How a judge scored one rubric's good and bad example."""

    key: str
    labelled_by: str
    good: Evaluation
    bad: Evaluation
    told_apart: bool  # both were scored, and the good one higher


def examples_of(evaluator: Evaluator) -> dict[str, EvaluatedConversation]:
    """Build an evaluator's example conversations, under "good" and "bad". Empty if it has none."""
    if not (examples := evaluator.definition and evaluator.definition.examples):
        return {}
    before = [_turn(number, turn.user, turn.calls, turn.agent) for number, turn in enumerate(examples.before, 1)]
    last = len(before) + 1
    scenario = Scenario(
        id=evaluator.key, turns=last, goal=examples.goal, reference=examples.reference, context=examples.context
    )
    return {
        label: EvaluatedConversation(
            scenario,
            [*before, _turn(last, examples.user, [*examples.calls, *ending.calls], ending.agent)],
            examples.instructions,
            examples.tools,
        )
        for label, ending in (("good", examples.good), ("bad", examples.bad))
    }


def example_questions(selection: Selection, evaluator: Evaluator) -> dict[str, Question]:
    """List what `check_examples` asks, so that it can be priced first. A hybrid's precheck is skipped."""
    alone = selection.model_copy(
        update={"evaluators": {evaluator.key: evaluator.model_copy(update={"kind": "rubric"})}}
    )
    questions = {}
    for label, conversation in examples_of(evaluator).items():
        plan = plan_questions(alone, conversation)
        if not plan.questions or plan.questions[-1].turn not in (None, len(conversation.turns)):
            raise InputError(
                f"the {label} example of {evaluator.key} lacks what it needs: {', '.join(evaluator.needs)}"
            )
        questions[label] = plan.questions[-1]
    return questions


async def check_examples(selection: Selection, evaluator: Evaluator, ask: Ask) -> ExampleCheck | None:
    """Have the selection's model score both examples. None for an evaluator that has no examples."""
    if not evaluator.definition or not (examples := evaluator.definition.examples):
        return None
    good, bad = [await answer(question, ask) for question in example_questions(selection, evaluator).values()]
    apart = good.score is not None and bad.score is not None and good.score > bad.score
    return ExampleCheck(key=evaluator.key, labelled_by=examples.labelled_by, good=good, bad=bad, told_apart=apart)


def _turn(number: int, user: str, calls: Sequence[ExampleCall], reply: str) -> Turn:
    messages = []
    for index, made in enumerate(calls):
        call = ToolCall(id=f"call_{index}", name=made.tool, arguments=made.arguments)
        result = made.result if isinstance(made.result, str) else json.dumps(made.result, ensure_ascii=False)
        messages += [
            Message(role="assistant", tool_calls=(call,)),
            Message(role="tool", text=made.error or result, tool_call_id=call.id, is_error=bool(made.error)),
        ]
    return Turn(number=number, user=user, scripted=True, messages=(*messages, Message(role="assistant", text=reply)))
