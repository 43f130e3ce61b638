"""The size of text, by kind of content."""

import json
import string
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add, mul

from tokenfloor.core.transcript import Message
from tokenfloor.providers.tool_calls import arguments_to_send

Rates = tuple[float, ...]  # tokens for one of each kind

# A run of symbols is mostly one token. A wide character is any outside ASCII. The last three are
# what a provider wraps text in.
USUAL_RATES = {
    "prose_byte": 0.21,
    "capital": 0.45,
    "digit": 0.55,
    "symbol": 0.15,
    "symbol_run": 0.8,
    "line_break": 0.9,
    "indent_byte": 0.1,
    "wide_character": 1.0,
    "message": 4.0,
    "tool_call": 12.0,
    "request": 3.0,
}
KINDS = tuple(USUAL_RATES)
USUAL: Rates = tuple(USUAL_RATES.values())

_CLASSES = {
    b"a": string.ascii_lowercase.encode(),
    b" ": b" ",
    b"A": string.ascii_uppercase.encode(),
    b"0": string.digits.encode(),
    b"\n": b"\n",
    b"\t": b"\r\t",
    b"w": bytes(range(0xC0, 0x100)),
    b"-": bytes(range(0x80, 0xC0)),  # the rest of a wide character
}
_CLASS_OF = b"".join(next((c for c, members in _CLASSES.items() if n in members), b".") for n in range(256))
_SYMBOL_OR_NOT = bytes(n if n == ord(".") else ord(" ") for n in range(256))


@dataclass(slots=True)
class Amount:
    tokens: float = 0
    text_bytes: float = 0  # of message text, which some limiters go by

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.text_bytes + other.text_bytes)

    def __mul__(self, factor: float) -> "Amount":
        return Amount(self.tokens * factor, self.text_bytes * factor)

    def __sub__(self, other: "Amount") -> "Amount":
        return self + other * -1


@dataclass(slots=True)
class Bulk:
    """Text, before any tokenizer has been assumed."""

    counts: tuple[float, ...] = (0,) * len(KINDS)
    text_bytes: float = 0

    def __add__(self, other: "Bulk") -> "Bulk":
        return Bulk(tuple(map(add, self.counts, other.counts)), self.text_bytes + other.text_bytes)

    def __mul__(self, factor: float) -> "Bulk":
        return Bulk(tuple([count * factor for count in self.counts]), self.text_bytes * factor)

    def __sub__(self, other: "Bulk") -> "Bulk":
        return self + other * -1

    def at(self, rates: Rates) -> Amount:
        return Amount(sum(map(mul, self.counts, rates)), self.text_bytes)


NOTHING = Bulk()
REQUEST = Bulk(tuple(float(kind == "request") for kind in KINDS))


def bulk_of(text: str, messages: int = 0, tool_calls: int = 0) -> Bulk:
    classes = text.encode(errors="replace").translate(_CLASS_OF)
    count, indent = classes.count, 2 * classes.count(b"  ")
    prose, runs = count(b"a") + count(b" ") - indent, (b" " + classes.translate(_SYMBOL_OR_NOT)).count(b" .")
    marks = count(b"."), runs, count(b"\n"), count(b"\t") + indent
    return Bulk((prose, count(b"A"), count(b"0"), *marks, count(b"w"), messages, tool_calls, 0), len(classes))


def mean_of(bulks: Sequence[Bulk]) -> Bulk:
    return sum(bulks, NOTHING) * (1 / max(1, len(bulks)))


def prose_of(tokens: float, rates: Rates) -> Bulk:
    """Stands for text that nobody has written yet."""
    return bulk_of("a") * (tokens / rates[0])


def messages_bulk(messages: Sequence[Message]) -> Bulk:
    calls = [call for message in messages for call in message.tool_calls]
    bulk = bulk_of("".join([message.text for message in messages]), len(messages), len(calls))
    if not calls:
        return bulk
    written = "".join(call.name + json.dumps(arguments_to_send(call), ensure_ascii=False) for call in calls)
    return bulk + Bulk(bulk_of(written).counts)
