"""Measures text without a tokenizer, by counting kinds of character, and tells what kind of content it is."""

import json
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import add, mul
from typing import Literal

from tokenfloor.core.results import Transcript
from tokenfloor.core.tokens import TOKENS_PER_CHARACTER, TOKENS_PER_PROSE_BYTE, count_characters
from tokenfloor.core.transcript import Message, history
from tokenfloor.providers.tool_calls import arguments_to_send

Rates = tuple[float, ...]  # tokens for one of each kind

# A run of symbols is mostly one token. The last three are what a provider wraps text in.
_RATE_BY_KIND = {
    "prose_byte": TOKENS_PER_PROSE_BYTE,
    "capital": 0.45,
    "digit": 0.55,
    "symbol": 0.15,
    "symbol_run": 0.8,
    "line_break": 0.9,
    "indent_byte": 0.1,
    **TOKENS_PER_CHARACTER,
    "message": 4.0,
    "tool_call": 12.0,
    "request": 3.0,
}
KINDS = tuple(_RATE_BY_KIND)
DEFAULT_RATES: Rates = tuple(_RATE_BY_KIND.values())

_CLASSES = {
    b"a": string.ascii_lowercase.encode(),
    b" ": b" ",
    b"A": string.ascii_uppercase.encode(),
    b"0": string.digits.encode(),
    b"\n": b"\n",
    b"\t": b"\r\t",
    b"w": bytes(range(0x80, 0x100)),
}
_CLASS_OF = b"".join(next((c for c, members in _CLASSES.items() if n in members), b".") for n in range(256))
_SYMBOL_OR_NOT = bytes(n if n == ord(".") else ord(" ") for n in range(256))
Content = Literal["English", "CJK", "other language", "JSON", "code", "mixed"]

PIECE_CHARACTERS = 2_000  # one message may hold a question and then a file

_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef]")
_FOREIGN_LETTER = re.compile(r"[^\W\d_a-zA-Z]")
_JSON_MARK = re.compile(r'":|", ?"|\d, ?\d+, ?\d')
_CODE_MARK = re.compile(r"[=_{}]|\w[(\[]|;$", re.MULTILINE)


@dataclass(slots=True)
class TokenSize:
    """A size in tokens and in bytes."""

    tokens: float = 0
    text_bytes: float = 0  # of message text, which some limiters go by

    def __add__(self, other: "TokenSize") -> "TokenSize":
        return TokenSize(self.tokens + other.tokens, self.text_bytes + other.text_bytes)

    def __mul__(self, factor: float) -> "TokenSize":
        return TokenSize(self.tokens * factor, self.text_bytes * factor)

    def __sub__(self, other: "TokenSize") -> "TokenSize":
        return self + other * -1


@dataclass(slots=True)
class TextSize:
    """The size of text as a count of each of `KINDS`. `at` turns it into tokens at a tokenizer's rates."""

    counts: tuple[float, ...] = (0,) * len(KINDS)
    text_bytes: float = 0

    def __add__(self, other: "TextSize") -> "TextSize":
        return TextSize(tuple(map(add, self.counts, other.counts)), self.text_bytes + other.text_bytes)

    def __mul__(self, factor: float) -> "TextSize":
        return TextSize(tuple([count * factor for count in self.counts]), self.text_bytes * factor)

    def __sub__(self, other: "TextSize") -> "TextSize":
        return self + other * -1

    def at(self, rates: Rates) -> TokenSize:
        return TokenSize(sum(map(mul, self.counts, rates)), self.text_bytes)


NOTHING = TextSize()
REQUEST = TextSize(tuple(float(kind == "request") for kind in KINDS))


def size_of(text: str, messages: int = 0, tool_calls: int = 0) -> TextSize:
    utf8 = text.encode(errors="replace")
    classes, wide = utf8.translate(_CLASS_OF), count_characters(b"" if text.isascii() else utf8)
    count, indent = classes.count, 2 * classes.count(b"  ")
    prose, runs = count(b"a") + count(b" ") - indent, (b" " + classes.translate(_SYMBOL_OR_NOT)).count(b" .")
    marks = count(b"."), runs, count(b"\n"), count(b"\t") + indent
    return TextSize((prose, count(b"A"), count(b"0"), *marks, *wide, messages, tool_calls, 0), len(classes))


def mean_size(sizes: Sequence[TextSize]) -> TextSize:
    return sum(sizes, NOTHING) * (1 / max(1, len(sizes)))


def size_of_prose(tokens: float, rates: Rates) -> TextSize:
    """The size of `tokens` of prose that has not been written yet."""
    return size_of("a") * (tokens / rates[0])


def size_of_messages(messages: Sequence[Message]) -> TextSize:
    calls = [call for message in messages for call in message.tool_calls]
    size = size_of("".join([message.text for message in messages]), len(messages), len(calls))
    if not calls:
        return size
    written = "".join(call.name + json.dumps(arguments_to_send(call), ensure_ascii=False) for call in calls)
    return size + TextSize(size_of(written).counts)


def content_of(transcripts: Iterable[Transcript], instructions: str = "") -> Content:
    """The kind of content that has over half of the bytes. Instructions count once for each conversation."""
    sizes, instructed = Counter[Content](), _sizes([instructions])
    for transcript in transcripts:
        sizes.update(instructed + _sizes(message.text for message in history(transcript.turns)))
    return _most(sizes)


def content_of_texts(texts: Iterable[str]) -> Content:
    return _most(_sizes(texts))


def _most(sizes: Counter[Content]) -> Content:
    return next((content for content, size in sizes.items() if 2 * size > sizes.total()), "mixed")


def _sizes(texts: Iterable[str]) -> Counter[Content]:
    sizes = Counter[Content]()
    for piece in _pieces(texts):
        sizes[_kind(piece)] += len(piece.encode(errors="replace"))
    return sizes


def _pieces(texts: Iterable[str]) -> Iterator[str]:
    return (text[at : at + PIECE_CHARACTERS] for text in texts for at in range(0, len(text), PIECE_CHARACTERS))


def _kind(piece: str) -> Content:
    def share(pattern: re.Pattern[str]) -> float:
        return len(pattern.findall(piece)) / len(piece)

    if share(_CJK) > 0.25:  # at three bytes each, that is half of the piece
        return "CJK"
    if share(_JSON_MARK) > 0.01:
        return "JSON"
    if share(_CODE_MARK) > 0.015:
        return "code"
    return "other language" if share(_FOREIGN_LETTER) > 0.01 else "English"
