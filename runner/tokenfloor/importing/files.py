"""Reads JSON and JSON Lines files one record at a time, so that no file is held in memory whole."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, TextIO

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import has_written_float, read_float, text_as_written
from tokenfloor.spec.documents import Location

MAX_TOTAL_BYTES = 1_000_000_000
MAX_CONVERSATION_CHARACTERS = 20_000_000
SUFFIXES = (".json", ".jsonl", ".ndjson")

_LONG_LISTS = ("simulations", "samples", "reductions", "resourceSpans")  # of tau2-bench, Inspect and OTLP
_CHUNK = 1 << 18
_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder(parse_float=read_float, parse_constant=lambda _: None)  # Python writes NaN for unknown


def files_in(paths: Sequence[Path]) -> list[Path]:
    """List the files to import: those that are named, and the JSON files in the folders that are."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.glob("[!.]*") if p.suffix.lower() in SUFFIXES and p.is_file())
            if not found:
                raise InputError(f"{path}: contains no {', '.join(SUFFIXES)} file")
        elif not path.is_file():
            raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        elif path.suffix == ".eval":
            raise InputError(f"{path}: convert it first, with `inspect log convert --to json --output-dir FOLDER`")
        files |= {file.resolve(): file for file in found}
    if sum(file.stat().st_size for file in files) > MAX_TOTAL_BYTES:
        raise InputError(f"That is more than the limit of {MAX_TOTAL_BYTES // 10**6:,} MB for an import; split it.")
    return list(files.values())


def records_in(path: Path) -> Iterator[tuple[Location, Any]]:
    """Yield each value at the top of the file, or in a list there. A list of messages is one value."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            reader = _Reader(file, str(path))
            while sign := reader.peek():
                yield from _in_list(reader) if sign == "[" else _record(reader)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


class SpooledList:
    """A long JSON list, kept in a temporary file. It can be read more than once, until the next record is read."""

    def __init__(self, file: IO[str], name: str) -> None:
        self._file, self._name = file, name

    def append(self, place: Location, value: Any) -> None:
        write = text_as_written if has_written_float(value) else json.dumps
        self._file.write(write([place.line, value]) + "\n")

    def __iter__(self) -> Iterator[tuple[Location, Any]]:
        self._file.seek(0)
        for line, value in map(_DECODER.decode, self._file):
            yield Location(self._name, line), value


def is_message(value: object) -> bool:
    """Whether this is one message, in any format, and not a whole conversation."""
    if not isinstance(value, dict) or not value.keys().isdisjoint(
        ("messages", "traj", "conversations", "items", "contents")
    ):
        return False
    return not value.keys().isdisjoint(("role", "type", "from"))


def _record(reader: "_Reader") -> Iterator[tuple[Location, Any]]:
    """Yield the next value. A whole run can be one object, so its long lists are not held in memory."""
    place = reader.place
    if reader.peek() != "{":
        yield place, reader.value()
        return
    record: Json = {}
    with ExitStack() as stack:
        start = reader.taken
        for key in reader.names():
            if key in _LONG_LISTS and reader.peek() == "[":
                file = stack.enter_context(TemporaryFile("w+", encoding="utf-8"))
                record[key], before = SpooledList(file, place.file), reader.taken
                for _ in reader.entries("]"):
                    record[key].append(reader.place, reader.value())
                start += reader.taken - before
            else:
                record[key] = reader.value()
            if reader.taken - start > MAX_CONVERSATION_CHARACTERS:
                raise _too_long(place)
        yield place, record


def _in_list(reader: "_Reader") -> Iterator[tuple[Location, Any]]:
    place, start = reader.place, reader.taken
    items = (record for _ in reader.entries("]") for record in _record(reader))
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


def _too_long(place: Location) -> InputError:
    return InputError(f"{place}: this conversation is over the limit of {MAX_CONVERSATION_CHARACTERS:,} characters")


class _Reader:
    """An incremental JSON parser that knows which line it is on."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file, self._text, self._at = file, "", 0
        self.place, self.taken = Location(name, 1), 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def entries(self, closing: str) -> Iterator[None]:
        """Stop at each entry of the list or object that begins here. The caller reads the entry."""
        self._move_to(self._at + 1)
        if self.peek() != closing:
            yield
            while self._expect(",", closing) == ",":
                yield
        else:
            self._move_to(self._at + 1)

    def names(self) -> Iterator[str]:
        """Yield each name of the object that begins here. The caller reads its value."""
        for _ in self.entries("}"):
            if self.peek() != '"':
                raise InputError(f"{self.place}: is not JSON: expected a name in double quotes")
            name = self.value()
            self._expect(":")
            yield name

    def _expect(self, *signs: str) -> str:
        if (sign := self.peek()) not in signs:
            fault = f"expected {' or '.join(signs)}" if sign else "a list or an object never ends"
            raise InputError(f"{self.place}: is not JSON: {fault}")
        self._move_to(self._at + 1)
        if sign in ",:":
            self.peek()
        return sign

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                may_go_on = isinstance(value, int | float) and len(self._text) - end <= len("e+")
                if not (may_go_on and self._read_more()):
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
        """Double the buffer, so that a long value is not parsed over and over."""
        if (held := len(self._text) - self._at) > MAX_CONVERSATION_CHARACTERS:
            raise _too_long(self.place)
        if more := self._file.read(max(_CHUNK, held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move_to(self, end: int) -> None:
        if lines := self._text.count("\n", self._at, end):
            self.place = Location(self.place.file, self.place.line + lines)
        self.taken += end - self._at
        self._at = end
