"""ShareGPT conversations, with tool calls as LLaMA-Factory and Hermes write them, and LLaMA-Factory's parts."""

import re
from collections import deque

from tokenfloor.core.record import Json
from tokenfloor.importing.exports.export import Export
from tokenfloor.providers.formats import split_reasoning
from tokenfloor.providers.formats.content import UnknownPart, attachment_part, kind_of, parts_of
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse
from tokenfloor.spec.documents import Location

_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "function"), "tool"),
}
_CALL_TAG = re.compile(r"<(?:tool_call|functioncall)>(.*?)(?:</(?:tool_call|functioncall)>|\Z)", re.DOTALL)
_RESULT_TAG = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)


def recognises(record: Json) -> bool:
    if "messages" not in record:
        return "conversations" in record
    return any(map(_is_sharegpt, as_objects(record["messages"])))


def _is_sharegpt(message: Json) -> bool:
    if message.keys() >= {"from", "value"} or message.get("role") in ("function_call", "observation"):
        return True
    parts = [] if message.get("role") == "tool" else as_objects(message.get("content"))
    return any(kind_of(part) == "text" and "value" in part for part in parts)


def read(record: Json, place: Location) -> Export:
    return Export(place, {"messages": record.get("conversations")} | record, _Translator().translate)


class _Translator:
    """Calls have no ids here, so results are paired with them in order."""

    def __init__(self) -> None:
        self._calls = 0
        self._unanswered: deque[str] = deque()

    def translate(self, message: Json) -> list[Json]:
        speaker = as_text(message.get("from", message.get("role")))
        if message.keys().isdisjoint(("value", "content")):
            raise UnknownPart("no `value`")
        role, content = _ROLES.get(speaker, speaker), message.get("value", message.get("content"))
        if role == "tool":
            call_id = message.get("tool_call_id")
            return [message | items.tool_result(call_id or self._next_id(), each) for each in self._results(content)]
        if role == "user":
            self._unanswered.clear()
        parts = []
        for part in parts_of(content):
            kind, value = kind_of(part), part.get("value", part.get("text"))
            if kind == "text" and role == "assistant" and isinstance(value, str):
                parts += self._reply(value, is_call=speaker == "function_call")
            elif kind == "tool_call":
                parts += self._tool_calls(as_text(value))
            else:
                parts.append(part | {"text": value})
        return [message | {"role": role, "content": parts}]

    def _reply(self, text: str, is_call: bool) -> list[Json]:
        speech, thought = split_reasoning(text)
        parts, pieces = [items.reasoning(thought)], _CALL_TAG.split(speech)
        if len(pieces) == 1:
            return parts + (self._tool_calls(speech) if is_call else [items.text(speech)])
        parts.append(items.text("\n\n".join(filter(None, map(str.strip, pieces[::2])))))
        return parts + [call for written in pieces[1::2] for call in self._tool_calls(written)]

    def _tool_calls(self, written: str) -> list[Json]:
        value = parse(written)
        if not isinstance(value, dict | list):
            raise UnknownPart("a tool call that is not a JSON object")
        calls = []
        for call in map(as_object, value if isinstance(value, list) else [value]):
            self._calls += 1
            self._unanswered.append(f"call_{self._calls}")
            arguments = call.get("arguments", call.get("parameters"))
            calls.append(items.tool_call(self._unanswered[-1], call.get("name"), arguments))
        return calls

    def _results(self, content: object) -> list[object]:
        """One message may hold the results of several calls."""
        if parts := [part for part in as_objects(content) if part.keys() >= {"type", "value"}]:
            if len(parts) == 1 and kind_of(parts[0]) == "text":
                return self._results(parts[0]["value"])
            read = [items.text(part["value"]) if kind_of(part) == "text" else _media(part) for part in parts]
            return [[part] for part in read] if len(read) == len(self._unanswered) else [read]
        if tagged := _RESULT_TAG.findall(as_text(content)):
            return [result.strip() for result in tagged]
        listed = parse(as_text(content))
        return listed if isinstance(listed, list) and len(listed) == len(self._unanswered) > 1 else [content]

    def _next_id(self) -> str:
        return self._unanswered.popleft() if self._unanswered else ""


def _media(part: Json) -> Json:
    kind = kind_of(part)
    return attachment_part(kind.removesuffix("_url")) if kind.endswith("_url") else part
