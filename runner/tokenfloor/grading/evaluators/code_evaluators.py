"""The evaluators that score a conversation by code alone, without a model."""

from collections import Counter
from collections.abc import Callable

from tokenfloor.core.results import Evaluation, not_applicable, scored
from tokenfloor.grading.evaluators.conversation import NOT_APPLICABLE_REASONS, EvaluatedConversation
from tokenfloor.grading.text import words
from tokenfloor.spec.evaluators import Targets

_ARTICLES = ("a", "an", "the")
_NO_COST = "the agent's cost is not known"


def token_f1(answer: str, reference: str) -> float:
    """Compute SQuAD's F1: the overlap of two bags of words, without case, punctuation or English articles."""
    given, wanted = (Counter(word for word in words(text) if word not in _ARTICLES) for text in (answer, reference))
    if not given or not wanted:
        return float(given == wanted)
    return 2 * (given & wanted).total() / (given.total() + wanted.total())


def _f1_score(conversation: EvaluatedConversation, _: Targets) -> Evaluation:
    if why := conversation.lacks(["reference"], conversation.turns):
        return not_applicable(why)
    # What it said before its tool calls is no part of its answer.
    said = [message.text for message in conversation.turns[-1].messages if message.role == "assistant" and message.text]
    f1 = token_f1(said[-1] if said else "", conversation.scenario.last_reference)
    return scored(f1, f"the last reply has an F1 of {f1:.2f} against the reference", f1)


def _tool_failures(conversation: EvaluatedConversation) -> list[bool]:
    return [step.failed for step in conversation.steps if step.result]


def _tool_call_success(conversation: EvaluatedConversation, _: Targets) -> Evaluation:
    if not (failures := _tool_failures(conversation)):
        return not_applicable(NOT_APPLICABLE_REASONS["tool_results"])
    return _rate(sum(failures), len(failures), "tool calls failed")


def _error_rate(conversation: EvaluatedConversation, _: Targets) -> Evaluation:
    failures = (
        [turn.broken for turn in conversation.turns]
        + [not ok for ok in conversation.attempts]
        + _tool_failures(conversation)
    )
    if not failures:
        return not_applicable(NOT_APPLICABLE_REASONS["turn"])
    return _rate(sum(failures), len(failures), "turns, model calls and tool calls failed")


def _retry_rate(conversation: EvaluatedConversation, _: Targets) -> Evaluation:
    steps, retries = conversation.steps, conversation.model_retries
    if not steps and not conversation.attempts:
        return not_applicable("no model call or tool call is on record")
    last_failed: dict[tuple[int, str], bool] = {}
    for step in steps:
        retries += last_failed.get((step.turn, step.call.name), False)
        last_failed[step.turn, step.call.name] = step.failed
    return _rate(retries, len(steps) + len(conversation.attempts), "model and tool calls followed a failed try")


def _latency(conversation: EvaluatedConversation, targets: Targets) -> Evaluation:
    if not (slowest := max((turn.agent_seconds for turn in conversation.turns), default=0)):
        return not_applicable("the turns were not timed")
    return _against_target(slowest, targets.turn_seconds, "seconds for the slowest turn")


def _tool_latency(conversation: EvaluatedConversation, targets: Targets) -> Evaluation:
    if not conversation.tool_seconds:
        return not_applicable("no live tool call was timed")
    return _against_target(max(conversation.tool_seconds), targets.tool_seconds, "seconds for the slowest tool call")


def _token_usage(conversation: EvaluatedConversation, targets: Targets) -> Evaluation:
    if conversation.usage is None or not conversation.turns:
        return not_applicable("the agent's tokens are not known")
    tokens = conversation.usage.input_tokens + conversation.usage.output_tokens
    return _against_target(tokens / len(conversation.turns), targets.tokens_per_turn, "tokens a turn")


def _cost(conversation: EvaluatedConversation, targets: Targets) -> Evaluation:
    if conversation.cost_usd is None or not conversation.turns:
        return not_applicable(_NO_COST)
    return _against_target(float(conversation.cost_usd) / len(conversation.turns), targets.usd_per_turn, "USD a turn")


def _cost_quality_efficiency(conversation: EvaluatedConversation, targets: Targets) -> Evaluation:
    if (cost := _cost(conversation, targets)).score is None:
        return cost
    if conversation.passed is None:
        return not_applicable("the conversation has neither passed nor failed")
    reason = f"it {'passed' if conversation.passed else 'failed'} at {cost.reason}"
    return scored(cost.score * conversation.passed, reason, cost.value)


def _rate(count: int, total: int, what: str) -> Evaluation:
    """Score 1 less the share of bad events."""
    return scored(1 - count / total, f"{count:,} of {total:,} {what}", count / total)


def _against_target(value: float, target: float, what: str) -> Evaluation:
    """Score 1 within the target, and 0.5 at twice the target."""
    return scored(target / max(value, target), f"{value:,.6g} {what}, against a target of {target:,.6g}", value)


CODE_EVALUATORS: dict[str, Callable[[EvaluatedConversation, Targets], Evaluation]] = {
    "tool_call_success": _tool_call_success,
    "f1_score": _f1_score,
    "latency": _latency,
    "token_usage": _token_usage,
    "cost": _cost,
    "error_rate": _error_rate,
    "retry_rate": _retry_rate,
    "tool_latency": _tool_latency,
    "cost_quality_efficiency": _cost_quality_efficiency,
}
