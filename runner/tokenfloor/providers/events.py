"""Server-sent events, cut from a stream wherever its chunks happen to end."""

import re
from dataclasses import dataclass

from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import as_object, as_objects, parse, serialise

_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)
_TEXT_FIELDS = ("content", "text", "partial_json", "arguments", "thinking", "reasoning_content", "reasoning", "refusal")


@dataclass(slots=True)
class Event:
    """One server-sent event."""

    raw: bytes
    payload: bytes  # empty for a comment
    data: Json
    text_at: tuple[Json, str] | None  # where in `data` the model's next words are
    text: str

    @classmethod
    def read(cls, raw: bytes) -> "Event":
        one_line = raw.startswith(b"data: ") and raw.find(b"\n") == len(raw) - 2
        payload = raw[6:-2] if one_line else b"\n".join(_DATA.findall(raw))
        data = as_object(parse(payload))
        at = _text_at(data)
        return cls(raw, payload, data, at, at[0][at[1]] if at else "")

    def rewrite(self, text: str) -> None:
        if self.text_at:
            self.text_at[0][self.text_at[1]] = self.text = text
            self.payload = serialise(self.data)
            name = b"".join(line for line in self.raw.splitlines(keepends=True) if line.startswith(b"event:"))
            self.raw = name + b"data: " + self.payload + b"\n\n"


def _text_at(data: Json) -> tuple[Json, str] | None:
    if isinstance(data.get("delta"), str):
        return data, "delta"
    choices = as_objects(data.get("choices"))
    delta = as_object((choices[0] if choices else data).get("delta"))
    if "tool_calls" in delta and (calls := as_objects(delta["tool_calls"])):
        delta = as_object(calls[0].get("function"))
    for name in _TEXT_FIELDS:
        if (text := delta.get(name)) and isinstance(text, str):
            return delta, name
    return None


class Splitter:
    """Cuts a stream into events. A format with another framing brings a subclass."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def read(self, raw: bytes) -> Event:
        return Event.read(raw)

    def end(self) -> list[bytes]:
        """Return the last event, whose blank line some servers leave out. Half an event is dropped."""
        last = self.read(bytes(self.rest))
        return self.feed(b"\n\n") if last.data or last.payload == b"[DONE]" else []

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self.rest and b"\r" not in chunk and 0 <= chunk.find(b"\n\n") == len(chunk) - 2:
            return [chunk]  # the usual case: one whole event
        searched, start, events = max(0, len(self.rest) - 3), 0, []
        self.rest += chunk
        while found := _BLANK_LINE.search(self.rest, max(start, searched)):
            events.append(bytes(self.rest[start : found.end()]))
            start = found.end()
        del self.rest[:start]
        return events
