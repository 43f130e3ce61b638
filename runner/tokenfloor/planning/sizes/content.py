"""What kind of text a run or a scenario is mostly made of."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from tokenfloor.core.results import Transcript
from tokenfloor.core.transcript import history

Content = Literal["English", "CJK", "other language", "JSON", "code", "mixed"]

PIECE_CHARACTERS = 2_000  # one message may hold a question and then a file

_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef]")
_FOREIGN_LETTER = re.compile(r"[^\W\d_a-zA-Z]")
_JSON_MARK = re.compile(r'":|", ?"|\d, ?\d+, ?\d')
_CODE_MARK = re.compile(r"[=_{}]|\w[(\[]|;$", re.MULTILINE)


def content_of(transcripts: Iterable[Transcript], instructions: str = "") -> Content:
    """The kind that has more than half of the bytes. The agent's instructions count once for each conversation."""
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
