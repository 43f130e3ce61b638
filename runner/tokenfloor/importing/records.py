"""The conversations in JSON or JSON Lines files, one at a time, so that no file is ever held whole."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Place

MAX_TOTAL_BYTES = 1_000_000_000
MAX_CONVERSATION_CHARACTERS = 20_000_000
SUFFIXES = (".json", ".jsonl", ".ndjson")

_CHUNK = 1 << 18
_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes NaN for what it does not know


def files_in(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.glob("[!.]*") if p.suffix.lower() in SUFFIXES and p.is_file())
            if not found:
                raise InputError(f"{path}: holds no {', '.join(SUFFIXES)} file")
        elif not path.is_file():
            raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        files |= {file.resolve(): file for file in found}
    if sum(file.stat().st_size for file in files) > MAX_TOTAL_BYTES:
        raise InputError(f"That is more than the limit of {MAX_TOTAL_BYTES // 10**6:,} MB for an import; split it.")
    return list(files.values())


def records_in(path: Path) -> Iterator[tuple[Place, Any]]:
    """Each value at the top of the file, or in a list there. A list of messages is one conversation."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            reader = _Reader(file, str(path))
            while sign := reader.peek():
                yield from _in_list(reader) if sign == "[" else [(reader.place, reader.value())]
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value and "messages" not in value


def _in_list(reader: "_Reader") -> Iterator[tuple[Place, Any]]:
    place, start = reader.place, reader.taken
    items = reader.items()
    if (first := next(items, None)) is None:
        return
    if not is_message(first[1]):
        yield first
        yield from items
        return
    messages = [first[1]]
    for _, message in items:
        if reader.taken - start > MAX_CONVERSATION_CHARACTERS:
            raise _too_long(place)
        messages.append(message)
    yield place, messages


def _too_long(place: Place) -> InputError:
    return InputError(f"{place}: this conversation is over the limit of {MAX_CONVERSATION_CHARACTERS:,} characters")


class _Reader:
    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._text, self._at = file, "", 0
        self.place, self.taken = Place(name, 1), 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def items(self) -> Iterator[tuple[Place, Any]]:
        self._move_to(self._at + 1)
        more = self.peek() != "]"
        while more:
            yield self.place, self.value()
            if (sign := self.peek()) not in (",", "]"):
                raise InputError(f"{self.place}: is not JSON: {'expected , or ]' if sign else 'the list never ends'}")
            if more := sign == ",":
                self._move_to(self._at + 1)
                self.peek()
        self._move_to(self._at + 1)

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (cut_short and self._read_more()):
                    line = self.place.line + self._text.count("\n", self._at, error.pos)
                    raise InputError(f"{self.place.file}:{line}: is not JSON: {error.msg}") from None
            except (RecursionError, ValueError):
                raise InputError(f"{self.place}: is nested too deeply, or holds too long a number") from None
        if end - self._at > MAX_CONVERSATION_CHARACTERS:
            raise _too_long(self.place)
        if _SURROGATE.search(self._text, self._at, end):  # a log that cut an emoji in half could not be stored
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        self._move_to(end)
        return value

    def _read_more(self) -> bool:
        """As much again as is held, so that a long value is not parsed over and over."""
        if (held := len(self._text) - self._at) > MAX_CONVERSATION_CHARACTERS:
            raise _too_long(self.place)
        if more := self._file.read(max(_CHUNK, held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move_to(self, end: int) -> None:
        self.place = Place(self.place.file, self.place.line + self._text.count("\n", self._at, end))
        self.taken += end - self._at
        self._at = end
