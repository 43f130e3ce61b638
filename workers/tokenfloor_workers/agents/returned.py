"""What an own agent returns: text, or the messages that it added, as any of the providers' APIs writes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers.documents import as_object, as_objects, as_text, serialise
from tokenfloor.providers.tool_calls import read_tool_calls

_SHOWN_CHARACTERS = 200
_USAGE_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_MOST_TOKENS = 10**9


class Rubbish(Exception):
    def __init__(self, value: Any, wanted: str) -> None:
        text = serialise(value).decode()
        shown = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
        super().__init__(f"returned {shown}, where {wanted}")


@dataclass(frozen=True)
class Returned:
    written: list[Json]  # as the agent gave them, and as it gets them back in later turns
    messages: list[Message]
    state: Json
    usage: Usage | None


def read_returned(value: Any, state: Any) -> Returned:
    """`state` stands unless the value has one. Raises Rubbish."""
    whole = value if isinstance(value, dict) and "reply" in value else {"reply": value}
    if unknown := whole.keys() - {"reply", "state", "usage"}:
        raise Rubbish(sorted(unknown), "only `state` and `usage` may stand beside `reply`")
    reply, state = whole["reply"], whole.get("state", state)
    if not isinstance(state, dict):
        raise Rubbish(state, "the state must be a JSON object")
    if isinstance(reply, str):
        reply = {"role": "assistant", "content": reply}
    written = reply if isinstance(reply, list) else [reply]
    messages = [message for item in written for message in _messages(item)]
    if not any(message.role == "assistant" for message in messages):
        raise Rubbish(reply, "text or an assistant's message was expected")
    return Returned(written, messages, state, _usage(whole.get("usage")))


def _messages(item: Any) -> Iterator[Message]:
    fields = as_object(item)
    role, kind, content = fields.get("role"), as_text(fields.get("type")), fields.get("content")
    blocks = as_objects(content)
    if role == "assistant" and isinstance(content, str | list | None):
        functions = [(call.get("id"), as_object(call.get("function"))) for call in as_objects(fields.get("tool_calls"))]
        calls = [(call_id, function.get("name"), function.get("arguments")) for call_id, function in functions]
        calls += [(use.get("id"), use.get("name"), use.get("input")) for use in blocks if use.get("type") == "tool_use"]
        if not all(as_text(name) for _, name, _ in calls):
            raise Rubbish(item, "each tool call needs a function's name")
        text = _text(content) or as_text(fields.get("refusal"))
        yield Message(role="assistant", text=text, tool_calls=read_tool_calls(calls, serialise(item)))
    elif role == "tool":
        yield _result(fields.get("tool_call_id"), content, fields)
    elif role == "user" and blocks and all(block.get("type") == "tool_result" for block in blocks):
        yield from (_result(block.get("tool_use_id"), block.get("content"), block) for block in blocks)
    elif kind == "function_call":
        call = (fields.get("call_id"), fields.get("name"), fields.get("arguments"))
        yield Message(role="assistant", tool_calls=read_tool_calls([call], serialise(item)))
    elif kind == "function_call_output":
        yield _result(fields.get("call_id"), fields.get("output"), fields)
    elif role or not (kind == "reasoning" or kind.endswith("_call")):  # the provider's own tools say nothing to a user
        raise Rubbish(item, "text, or only the messages that the agent added, was expected")


def _result(call_id: object, content: object, fields: Json) -> Message:
    text = _text(content) or (serialise(content).decode() if content else "")
    return Message(role="tool", tool_call_id=as_text(call_id), text=text, is_error=fields.get("is_error") is True)


def _text(content: object) -> str:
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def _usage(stated: Any) -> Usage | None:
    if stated is None:
        return None
    counts = {_USAGE_NAMES.get(name, name): count for name, count in as_object(stated).items()}
    wanted = "usage needs `input_tokens` and `output_tokens`, as whole numbers"
    try:
        usage = Usage.model_validate(counts, strict=True)
    except ValidationError:
        raise Rubbish(stated, wanted) from None
    if not {"input_tokens", "output_tokens"} <= counts.keys() or not all(0 <= n <= _MOST_TOKENS for _, n in usage):
        raise Rubbish(stated, wanted)
    return usage
