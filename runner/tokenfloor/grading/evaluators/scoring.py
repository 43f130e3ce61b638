"""Scores one conversation with the chosen evaluators. The caller supplies the calls to a model and to users' code."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from statistics import fmean
from typing import Any

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.results import Evaluation, Evaluations, not_applicable, scored, unscored, weighted_mean
from tokenfloor.core.transcript import Turn
from tokenfloor.grading.evaluators.code_evaluators import CODE_EVALUATORS
from tokenfloor.grading.evaluators.conversation import EvaluatedConversation
from tokenfloor.grading.evaluators.prompts import Question, plan_questions, read_evaluation
from tokenfloor.grading.evaluators.selection import Selection
from tokenfloor.grading.judge import ask_again
from tokenfloor.grading.tool_calls import steps_in
from tokenfloor.spec.checks import ToolErrors, quoted
from tokenfloor.spec.evaluators import Definition

Ask = Callable[[str, Prompt], Awaitable[Reply]]  # is given the question's name: `key`, or `key:turn`
CallPython = Callable[[str, Json], Awaitable[Any]]  # is given module:function, and returns what that returned

_MAX_REASON_LENGTH = 2_000


async def evaluate(
    selection: Selection,
    conversation: EvaluatedConversation,
    ask: Ask,
    call_python: CallPython,
    known: Mapping[str, Evaluation] | None = None,
) -> Evaluations:
    """Run every evaluator of the selection, without asking the model what `known` already answers.

    CallFailed from `ask` or `call_python`, or AgentFailed from the latter, leaves only that evaluator unscored.
    """
    plan = plan_questions(selection, conversation)
    results = dict(plan.without_a_call)
    by_turn: dict[str, dict[int, Evaluation]] = defaultdict(dict)
    for question in plan.questions:  # one after another, so that each finds the last one's cache
        found = question.earlier_answer(known or {}) or await answer(question, ask)
        if question.turn is None:
            results[question.rubric.key] = found
        else:
            by_turn[question.rubric.key][question.turn] = found
    results |= {key: _mean_over_turns(turns) for key, turns in by_turn.items()}
    for key, evaluator in selection.evaluators.items():
        if evaluator.kind == "code" and evaluator.per != "run":
            results[key] = CODE_EVALUATORS[key](conversation, selection.targets)
        elif evaluator.kind == "python" and evaluator.definition:
            results[key] = await _run_python_evaluator(evaluator.definition, conversation, call_python)
        elif evaluator.kind == "composite":
            results[key] = combine(evaluator.parts, results)
    whole = combine({key: weight for key, weight in selection.weights.items() if key in results}, results)
    return Evaluations(
        fingerprint=selection.fingerprint,
        results={key: results[key] for key in selection.evaluators if key in results},
        score=whole.score,
        passed=_passes(whole, selection.pass_score),
    )


def _passes(whole: Evaluation, pass_score: float | None) -> bool | None:
    """Whether the score reaches `pass_score`. None if unscored turns, often the long and late ones, could fail it."""
    if pass_score is None or whole.score is None or whole.assured is None:
        return None
    return None if whole.assured < pass_score <= whole.score else whole.score >= pass_score


async def answer(question: Question, ask: Ask) -> Evaluation:
    """Ask the model one question, and once more if its reply cannot be read."""
    found, shown = None, question.prompt.messages
    try:
        found = read_evaluation(await ask(question.name, question.prompt), question.rubric, shown)
        if found.status == "unscored":
            found = read_evaluation(await ask(question.name, ask_again(question.prompt)), question.rubric, shown)
    except CallFailed as error:
        return unscored(str(error), "model", found.raw if found else None, error.kind)
    return found


def combine(weights: Mapping[str, float], results: Mapping[str, Evaluation]) -> Evaluation:
    """Compute the weighted score of those that apply. If one of them is unscored, so is the whole."""
    if unread := [key for key in weights if results[key].status == "unscored"]:
        return unscored(f"no score for {', '.join(unread)}", "parts")
    score = weighted_mean((weight, results[key].score) for key, weight in weights.items())
    if score is None:
        return not_applicable("; ".join(dict.fromkeys(results[key].reason for key in weights)), "parts")
    parts = [f"{key} {results[key].score:.2f}" for key in weights if results[key].score is not None]
    partly = any(results[key].least is not None for key in weights)
    least = weighted_mean((weight, results[key].assured) for key, weight in weights.items()) if partly else None
    return Evaluation(status="scored", score=score, least=least, reason=", ".join(parts), by="parts")


def _mean_over_turns(turns: dict[int, Evaluation]) -> Evaluation:
    scores = {number: found.score for number, found in turns.items() if found.score is not None}
    unread = [found for found in turns.values() if found.status == "unscored"]
    if not scores:
        return (unread or [*turns.values()])[0].model_copy(update={"turns": turns, "raw": None})
    worst = min(scores, key=scores.__getitem__)
    reason = f"lowest at turn {worst}: {turns[worst].reason}"
    reason += f" ({len(unread)} of {len(turns)} turns unscored)" if unread else ""
    least = fmean([*scores.values(), *[0] * len(unread)]) if unread else None
    score = fmean(scores.values())
    return Evaluation(status="scored", score=score, least=least, reason=reason, by="model", turns=turns)


async def _run_python_evaluator(
    own: Definition, conversation: EvaluatedConversation, call_python: CallPython
) -> Evaluation:
    if why := conversation.lacks(own.needs, conversation.turns):
        return not_applicable(why)
    try:
        returned = await call_python(own.python or "", _function_argument(conversation))
    except (CallFailed, AgentFailed) as error:
        return unscored(str(error), "python")
    fields = returned if isinstance(returned, dict) and "score" in returned else {"score": returned}
    score, reason = fields["score"], str(fields.get("reason") or "")[:_MAX_REASON_LENGTH]
    if score is None:
        return not_applicable(reason or f"{own.python} gave no score", "python")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        return unscored(f"{own.python} returned {quoted(score)}, and not a score from 0 to 1", "python")
    return scored(float(score), reason, by="python")


def _function_argument(conversation: EvaluatedConversation) -> Json:
    """Build what a user's evaluator function is given; docs/reference/evaluators.md lists the fields."""
    fields = conversation.scenario.model_dump(
        mode="json", include={"id", "goal", "reference", "context", "tags", "data"}
    )
    return fields | {
        "turns": [_turn_argument(turn, conversation.scenario.tool_errors) for turn in conversation.turns],
        "passed": conversation.passed,
        "usage": conversation.usage and conversation.usage.model_dump(),
        "cost_usd": None if conversation.cost_usd is None else float(conversation.cost_usd),
    }


def _turn_argument(turn: Turn, tool_errors: ToolErrors | None) -> Json:
    calls = [
        {
            "name": step.call.name,
            "arguments": step.call.arguments,
            "result": step.result and step.result.text,
            "is_error": step.failed,
        }
        for step in steps_in([turn], tool_errors)
    ]
    return {"number": turn.number, "user": turn.user, "reply": turn.reply, "tool_calls": calls}
