"""Turns what an own agent returns into a turn's messages.

It returns text, or the messages that it added, as a provider's API or a framework writes them. Those are then merged
with the tool calls and finish reasons that the gateway saw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import UnknownPart, system_text
from tokenfloor.providers.frameworks import Translation
from tokenfloor.providers.parsing import as_object, serialise

_SHOWN_CHARACTERS = 200
_USAGE_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_MAX_TOKENS = 10**9


class InvalidAgentReply(Exception):
    """An own agent returned something other than text or messages. The message continues from "the agent"."""

    def __init__(self, value: Any, wanted: str) -> None:
        text = serialise(value).decode()
        shown = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
        super().__init__(f"returned {shown}, where {wanted}")


@dataclass(frozen=True)
class Returned:
    """What an own agent returned for one turn."""

    written: list[Json]  # as the agent gave them, and as it gets them back in later turns
    messages: list[Message]
    state: Json
    usage: Usage | None


def read_returned(value: Any, state: Any) -> Returned:
    """Parse an agent's return value, whose own `state` replaces the given one.

    Raises InvalidAgentReply, or CallFailed for a kind of content that tokenfloor does not know.
    """
    whole = value if isinstance(value, dict) and "reply" in value else {"reply": value}
    if unknown := whole.keys() - {"reply", "state", "usage"}:
        raise InvalidAgentReply(sorted(unknown), "only `state` and `usage` are allowed beside `reply`")
    reply, state = whole["reply"], whole.get("state", state)
    if not isinstance(state, dict):
        raise InvalidAgentReply(state, "the state must be a JSON object")
    if isinstance(reply, str):
        reply = {"role": "assistant", "content": reply}
    written = reply if isinstance(reply, list) else [reply]
    messages = _messages(written)
    if not any(message.role == "assistant" for message in messages):
        raise InvalidAgentReply(reply, "text or an assistant's message was expected")
    return Returned(written, messages, state, _usage(whole.get("usage")))


def _messages(written: list[Any]) -> list[Message]:
    wanted = "text, or only the messages that the agent added, was expected"
    try:
        translation = Translation(written)
        messages = translation.read()
    except UnknownPart as part:
        if not part.malformed:  # our limit, and no failure of the agent's
            raise CallFailed(f"what the agent returned cannot be read: {part}", "an unreadable answer") from None
        raise InvalidAgentReply(written[part.index], f"{wanted}; it has {part.what}") from None
    if any(message.role == "user" for message in messages) or system_text(translation.items):
        raise InvalidAgentReply(written, wanted)
    return messages


def _usage(stated: Any) -> Usage | None:
    if stated is None:
        return None
    counts = {_USAGE_NAMES.get(name, name): count for name, count in as_object(stated).items()}
    wanted = "usage needs `input_tokens` and `output_tokens`, as whole numbers"
    try:
        usage = Usage.model_validate(counts, strict=True)
    except ValidationError:
        raise InvalidAgentReply(stated, wanted) from None
    if not {"input_tokens", "output_tokens"} <= counts.keys() or not all(0 <= n <= _MAX_TOKENS for _, n in usage):
        raise InvalidAgentReply(stated, wanted)
    return usage


def merge(returned: Sequence[Message], seen: Sequence[Message]) -> list[Message]:
    """Add to the returned messages the tool calls and results that only the gateway has `seen`. Each counts once.

    One kind is left out: a call with no result, when the agent returns its calls and did not return that one.
    The model asked for it, but nothing shows that it was made.
    """
    unmatched = [call for message in returned for call in message.tool_calls]
    calls = [(call, _result_of(call, seen[n + 1 :])) for n, message in enumerate(seen) for call in message.tool_calls]
    matches = [_take_match(call, unmatched) for call, _ in calls]
    for n, (call, result) in enumerate(calls):  # an agent may have rewritten both the id and the arguments
        if result and not matches[n]:
            matches[n] = _take_same_result(call, result, unmatched, returned)
    own_tools = [
        *unmatched,
        *(match for (call, _), match in zip(calls, matches, strict=True) if match and not call.hosted),
    ]
    reports_its_calls = any(not call.hosted for call in own_tools)
    if not any(matches) and not reports_its_calls:
        return [*seen, *returned]

    merged = list(returned)
    place = len(merged) - (not merged[-1].tool_calls and merged[-1].role == "assistant")
    for (call, result), match in reversed([*zip(calls, matches, strict=True)]):  # each goes before the next one seen
        if match:
            place = next(n for n, message in enumerate(merged) if any(each is match for each in message.tool_calls))
            if result and not _result_of(match, merged[place + 1 :]):
                merged.insert(place + 1, result.model_copy(update={"tool_call_id": match.id}))
        elif call.hosted or result or not reports_its_calls:
            merged[place:place] = filter(None, [Message(role="assistant", tool_calls=(call,)), result])
    return merged


def with_finish(messages: list[Message], replies: Sequence[tuple[str, Finish | None]]) -> list[Message]:
    """Set the last assistant message's finish reason. `replies` are the model's texts and finish reasons.

    It is the last reply's, unless the answer was made from an earlier one, as when a guardrail is asked afterwards.
    """
    last = max(n for n, message in enumerate(messages) if message.role == "assistant")
    answer = messages[last].text.strip()
    sources = _sources_of(answer, [(text.strip(), finish) for text, finish in replies]) if answer else []
    finishes = sources or [finish for _, finish in replies]
    if not finishes or finishes[-1] is None:
        return messages
    return [*messages[:last], messages[last].model_copy(update={"finish": finishes[-1]}), *messages[last + 1 :]]


def _sources_of(answer: str, replies: list[tuple[str, Finish | None]]) -> list[Finish | None]:
    """Return the finish reasons of the replies that the answer was made from, in the order of the answer."""
    if same := [finish for text, finish in replies if text == answer]:
        return same
    if longer := [finish for text, finish in replies if answer in text]:  # the agent took a part, such as a field
        return longer
    parts = [(text, finish) for text, finish in replies if text and text in answer]  # it added to them, or joined them
    if 2 * sum(len(text) for text, _ in parts) < len(answer):  # a router's label may be in the answer by chance
        return []
    parts.sort(key=lambda part: (answer.rindex(part[0]) + len(part[0]), len(part[0])))
    return [finish for _, finish in parts]


def _take_match(call: ToolCall, returned: list[ToolCall]) -> ToolCall | None:
    """Remove and return the same call. An agent may have given it an id of its own."""
    by_id = (n for n, other in enumerate(returned) if other.id == call.id)
    alike = (n for n, other in enumerate(returned) if (other.name, other.arguments) == (call.name, call.arguments))
    index = next(by_id, next(alike, None))
    return None if index is None else returned.pop(index)


def _take_same_result(
    call: ToolCall, result: Message, unmatched: list[ToolCall], returned: Sequence[Message]
) -> ToolCall | None:
    """Remove and return a call of the same tool that had the same result."""
    for n, other in enumerate(unmatched):
        if other.name == call.name and (its := _result_of(other, returned)) and its.text == result.text:
            return unmatched.pop(n)
    return None


def _result_of(call: ToolCall, later: Sequence[Message]) -> Message | None:
    return next((message for message in later if message.tool_call_id == call.id), None)
