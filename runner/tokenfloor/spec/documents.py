"""Lists and dicts that remember the line of each entry, and the size limits on the files that they come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tokenfloor.core.errors import InputError

MAX_FILE_BYTES = 50_000_000
MAX_VALUES = 5_000_000  # in a suite, with aliases, defaults and named files written out
MAX_CHARACTERS = 200_000_000  # likewise
MAX_NESTING = 64
MAX_COLUMNS = 2_000


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Row = tuple[Location, list[str]]  # the cells of a table's row


class Fields(dict[str, Any]):
    """A mapping from a file. `place` is where it starts, and `places` has the location of each key."""

    __slots__ = ("place", "places")

    def __init__(self, place: Location) -> None:
        self.place = place
        self.places: dict[str, Location] = {}

    def put(self, name: str, value: Any, place: Location) -> None:
        self[name] = value
        self.places[name] = place

    def merged_with(self, other: "Fields") -> "Fields":
        """Return a copy with `other`'s entries added, replacing those with the same key."""
        both = Fields(other.place)
        both.update(self | other)
        both.places = self.places | other.places
        return both


class Items(list[Any]):
    """A list from a file. `places` has the location of each item."""

    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: list[Location] = []

    def put(self, value: Any, place: Location) -> None:
        self.append(value)
        self.places.append(place)


def location_of(fields: Fields, *path: str | int) -> Location:
    """Return the location of the entry at `path`, or of its nearest parent that the file has."""
    place = fields.place
    node: Any = fields
    for step in path:
        if isinstance(node, Fields) and str(step) in node:
            place, node = node.places[str(step)], node[str(step)]
        elif isinstance(node, Items) and isinstance(step, int) and step < len(node):
            place, node = node.places[step], node[step]
        else:
            break
    return place


class OverLimit(InputError):
    """A file is over a size limit. Reading stops at once, without looking for further problems."""


class SizeBudget:
    """Counts values and characters as they are read, to limit how far aliases and defaults can expand a file."""

    def __init__(self) -> None:
        self.values = self.characters = 0

    def spend(self, place: Location, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise OverLimit(
                f"{place}: with aliases, defaults and files written out, this exceeds the limit of {MAX_VALUES:,} "
                f"values or {MAX_CHARACTERS:,} characters; split it"
            )

    def spend_on(self, place: Location, value: Any, times: int = 1, depth: int = 0) -> None:
        """Count a whole value, `times` over."""
        if depth > MAX_NESTING:
            raise too_deep(place)
        self.spend(place, times, times * len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict | list):
            for part in (*value, *value.values()) if isinstance(value, dict) else value:
                self.spend_on(place, part, times, depth + 1)


def too_deep(place: Location) -> InputError:
    return OverLimit(f"{place}: nested deeper than the limit of {MAX_NESTING} levels")


FILES_READ: set[Path] = set()  # the files that suites and configs were read from, and so not the data of users' code


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Raises InputError."""
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_bytes(path: Path) -> bytes:
    with _reading(path):
        return path.read_bytes()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if not path.is_file():
            raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        FILES_READ.add(path.resolve())
        yield
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8; save it as UTF-8 (in Excel, as CSV UTF-8)") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
