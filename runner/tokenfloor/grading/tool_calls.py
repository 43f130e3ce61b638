"""Pairs a conversation's tool calls with their results, and holds the one rule for when a result is a failure."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.text import contains_text, normalize
from tokenfloor.providers.parsing import as_object, as_text, parse
from tokenfloor.spec.checks import ToolErrors

# "looks_failed" is our own guess from the text. "failed" is what a flag or the suite says.
CallStatus = Literal["succeeded", "failed", "looks_failed", "unseen"]

_USUAL_ERROR = re.compile(
    r"""\s*(
        (?i:error|exception)\s?:
        | [\w.]{1,80}(Error|Exception):
        | Traceback\ \(most\ recent
        | Error\ (executing|calling)\ tool\b                # MCP servers
        | An\ error\ occurred\ while\ running\ the\ tool\b  # the OpenAI Agents SDK
    )""",
    re.VERBOSE,
)


class Step(NamedTuple):
    """One tool call, with its result if that was seen."""

    turn: int
    call: ToolCall
    result: Message | None = None
    status: CallStatus = "unseen"
    number: int = 1  # among the turn's calls

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "looks_failed")


def steps_in(turns: Sequence[Turn], tool_errors: ToolErrors | None) -> list[Step]:
    """List every tool call in order. Some models use an id again, so a call takes the next result with its id."""
    steps: list[Step] = []
    for turn in turns:
        waiting: dict[str | None, deque[int]] = defaultdict(deque)
        earlier = len(steps)
        for message in turn.messages:
            for call in message.tool_calls:
                waiting.pop(call.id, None)
            for call in message.tool_calls:
                waiting[call.id].append(len(steps))
                steps.append(Step(turn.number, call, number=len(steps) - earlier + 1))
            if message.role == "tool" and waiting[message.tool_call_id]:
                index = waiting[message.tool_call_id].popleft()
                status = result_status(message, steps[index].call.name, tool_errors)
                steps[index] = steps[index]._replace(result=message, status=status)
    return steps


def with_failures_flagged(turns: Sequence[Turn], tool_errors: ToolErrors | None) -> list[Turn]:
    """For showing to a person: `is_error` is set on each result that the graders take for a failure."""

    def flagged(turn: Turn) -> Turn:
        failed = {id(step.result) for step in steps_in([turn], tool_errors) if step.failed}
        messages = tuple(m.model_copy(update={"is_error": True}) if id(m) in failed else m for m in turn.messages)
        return turn.model_copy(update={"messages": messages}) if failed else turn

    return [flagged(turn) for turn in turns]


def result_status(result: Message, tool: str, tool_errors: ToolErrors | None) -> CallStatus:
    """Decide whether a tool's result is a failure: by a flag, by the suite's `tool_errors`, or by its usual wording."""
    rule = tool_errors or ToolErrors()
    if result.is_error:
        return "failed"
    if tool in rule.ignore:
        return "succeeded"
    value = parse(result.text)
    fields, text = as_object(value), as_text(value) or result.text  # a tool loop may have encoded its text as JSON
    flags = [flag for name in ("is_error", "isError") if isinstance(flag := fields.get(name), bool)]
    # These outrank a flag of success on the message, which a framework sets whenever the tool did not raise.
    if any(flags) or as_text(fields.get("status")).lower() == "error" or _has_stated_text(text, rule):
        return "failed"
    if result.is_error is False or flags or rule.starts_with is not None:
        return "succeeded"
    reports_error = fields.get("error") or fields.get("success") is False or fields.get("ok") is False
    return "looks_failed" if reports_error or _USUAL_ERROR.match(text) else "succeeded"


def _has_stated_text(text: str, rule: ToolErrors) -> bool:
    if rule.starts_with and normalize(text).startswith(tuple(map(normalize, rule.starts_with))):
        return True
    return any(contains_text(text, part) for part in rule.contains)
