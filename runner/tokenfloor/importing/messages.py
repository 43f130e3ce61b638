"""Chat Completions or Messages, turned into turns. Their shapes do not clash, so nothing has to tell them apart."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.providers.documents import as_object, as_objects, as_text
from tokenfloor.providers.tool_calls import read_tool_calls
from tokenfloor.spec.documents import Budget, Place

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TEXTS = ("text", "input_text", "output_text", "refusal")


@dataclass
class _Exchange:
    said: list[str] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)


def read_turns(written: list[Any], place: Place) -> list[Turn]:
    """Messages that the user sent in a row are one turn. A greeting that came before them joins the first reply."""
    exchanges, answered = [_Exchange()], False
    for number, raw in enumerate(written, 1):
        for message in _read(_checked(raw, number, place), number, place):
            if message.role != "user":
                exchanges[-1].messages.append(message)
                answered = bool(exchanges[-1].said)
            elif answered:
                exchanges.append(_Exchange([message.text]))
                answered = False
            else:
                exchanges[-1].said.append(message.text)
    return [
        Turn(number=number, user="\n\n".join(exchange.said), scripted=False, messages=tuple(exchange.messages))
        for number, exchange in enumerate(exchanges, 1)
        if exchange.said or exchange.messages
    ]


def system_prompt(record: Json, written: list[Json]) -> str:
    parts = [record.get("system"), *(m.get("content") for m in written if m["role"] in ("system", "developer"))]
    return "\n\n".join(filter(None, (_text(_blocks(part)) for part in parts)))


def _checked(message: Any, number: int, place: Place) -> Json:
    role = as_object(message).get("role")
    if role not in _ROLES:
        found = "no `role`" if role is None else f"the role {str(role)[:40]!r}"
        raise InputError(f"{place}: message {number} has {found}; it must be one of {', '.join(_ROLES)}")
    if message.keys().isdisjoint(("content", "tool_calls", "function_call", "refusal")):
        raise InputError(f"{place}: message {number} has no `content`")
    if role not in ("tool", "function") and not isinstance(message.get("content"), str | list | None):
        raise InputError(f"{place}: the `content` of message {number} is neither text nor a list of parts")
    if not isinstance(message.get("tool_calls"), list | None):
        raise InputError(f"{place}: the `tool_calls` of message {number} is not a list")
    return as_object(message)


def _read(message: Json, number: int, place: Place) -> Iterator[Message]:
    role, blocks = message["role"], _blocks(message.get("content"))
    if role == "assistant":
        text = _text([block for block in blocks if block.get("type") in _TEXTS]) or as_text(message.get("refusal"))
        yield Message(role="assistant", text=text, tool_calls=_calls(message, blocks, number, place))
    elif role in ("tool", "function"):
        yield _result(message, message.get("tool_call_id") or message.get("name"))
    elif role == "user":
        results = [block for block in blocks if block.get("type") == "tool_result"]
        yield from (_result(block, block.get("tool_use_id")) for block in results)
        if (text := _text([block for block in blocks if block.get("type") != "tool_result"])) or not results:
            yield Message(role="user", text=text)


def _calls(message: Json, blocks: list[Json], number: int, place: Place) -> tuple[ToolCall, ...]:
    written = [(b.get("id"), b.get("name"), b.get("input")) for b in blocks if b.get("type") == "tool_use"]
    for call in as_objects(message.get("tool_calls")):
        function = as_object(call.get("function") or call.get("custom"))
        written.append((call.get("id"), function.get("name"), function.get("arguments", function.get("input"))))
    if function := as_object(message.get("function_call")):
        written.append((function.get("name"), function.get("name"), function.get("arguments")))
    if not all(as_text(name) for _, name, _ in written):
        raise InputError(f"{place}: message {number} has a tool call without its function's `name`")
    calls = read_tool_calls(written, str(number).encode())
    for made in calls:
        Budget().spend_on(place, made.arguments)  # refuses what is nested too deeply to be read back
    return calls


def _result(holder: Json, call_id: object) -> Message:
    content = holder.get("content")
    is_parts = isinstance(content, list) and all(as_object(part).get("type") in (*_TEXTS, "image") for part in content)
    as_written = is_parts or isinstance(content, str | None)
    text = _text(_blocks(content)) if as_written else json.dumps(content, ensure_ascii=False)
    return Message(role="tool", text=text, tool_call_id=as_text(call_id), is_error=holder.get("is_error") is True)


def _blocks(content: object) -> list[Json]:
    parts = content if isinstance(content, list) else [content]
    return as_objects([{"type": "text", "text": part} if isinstance(part, str) else part for part in parts])


def _text(blocks: list[Json]) -> str:
    """A picture or a file leaves only its kind, in brackets."""
    return "\n\n".join(
        as_text(block.get("text") or block.get("refusal")) if block.get("type") in _TEXTS else f"[{block.get('type')}]"
        for block in blocks
    )
