"""Collects all the errors in a file, each with its line and a suggested fix, to report them together."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Fields, Location, OverLimit, location_of
from tokenfloor.spec.values import FieldError

MAX_SHOWN = 100

_WRITTEN_BY_HAND = (".yaml", ".yml", "suite")
# What differs from row to row in the messages about one mistake: the value that is quoted, or a column's number.
_ROW_DETAIL = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")( is already used at .*)?|at column [0-9]+""")

M = TypeVar("M", bound=BaseModel)

_MAPPING = "must be a mapping of `name: value` lines; check its indentation"
_WORDING = {
    "missing": "is missing",
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "list_type": "must be a list, such as [a, b] or lines that start with a dash",
    "too_short": "is empty",
    "string_type": "must be text; put it in quotes if it has a colon or starts with a bracket",
    "int_parsing": "must be a whole number, in digits alone",
    "float_parsing": "must be a number, such as 0.5, with no unit",
    "decimal_parsing": "must be a number, such as 0.5, with no unit or currency",
    "bool_parsing": "must be true or false",
    "timezone_aware": "needs a time zone, such as Z or +01:00",
}


def nearest(name: str, known: Collection[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that is most like `name`, if any is close."""
    folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name[:200].casefold(), folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def suggestion(name: str, known: Collection[str]) -> str:
    """Return an ending for an error message: "; did you mean …?", the few choices, or nothing."""
    if close := nearest(name, known):
        return f"; did you mean {close!r}?"
    return f"; choose from {', '.join(sorted(known))}" if 0 < len(known) <= 20 else ""


class Problems:
    """The errors found so far. `raise_any` raises them as one InputError."""

    def __init__(self) -> None:
        # By file and kind of mistake. A fault in the defaults is found once for each scenario.
        self._found: dict[tuple[str, str], dict[tuple[Location, str], None]] = {}
        self.count = 0

    def add(self, place: Location, message: str) -> None:
        self.count += 1
        is_about_a_row = message.startswith("scenario ") or not place.file.lower().endswith(_WRITTEN_BY_HAND)
        kind = _ROW_DETAIL.sub("", message, count=1) if is_about_a_row else message
        self._found.setdefault((place.file, kind), {})[place, message] = None
        if len(self._found) > MAX_SHOWN:
            self.raise_any()

    @contextmanager
    def reading(self, place: Location) -> Iterator[None]:
        """Record an InputError from the block, such as for an included file, and carry on."""
        try:
            yield
        except OverLimit:
            raise
        except InputError as error:
            located = re.match(r"(.+?):([0-9]+): (.*)", str(error), re.DOTALL)
            if located:
                self.add(Location(located[1], int(located[2])), located[3])
            else:
                self.add(place, str(error))

    def validate(self, model: type[M], fields: Fields, *prefix: str) -> M | None:
        """Build `model` from `fields`, or record pydantic's errors in plain words and return None."""
        try:
            return model.model_validate(fields)
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False)
        misspelt = set()
        for error in sorted(errors, key=lambda error: error["type"] == "missing"):
            path = [step for step in error["loc"] if step != "[key]"]
            if isinstance(cause := error.get("ctx", {}).get("error"), FieldError):
                path += cause.path
            if error["type"] == "extra_forbidden":
                name, known = str(path[-1]), _names_at(model, path[:-1])
                misspelt.add((*path[:-1], nearest(name, known)))
                message = f"is not a known key{_likely_fix(name, error['input'], known, model, path)}"
            elif error["type"] == "missing" and tuple(path) in misspelt:
                continue
            else:
                message = _in_words(error)
            label = ".".join(step for step in (*prefix, *path) if isinstance(step, str))
            self.add(location_of(fields, *path), f"{label or model.__name__.lower()} {message}")
        return None

    def raise_any(self) -> None:
        if not self._found:
            return
        found = sorted(
            (each for alike in self._found.values() for each in _merged(list(alike))), key=lambda problem: problem[0]
        )
        lines = [_printable(f"{place}: {message}") for place, message in found[:MAX_SHOWN]]
        if len(found) > MAX_SHOWN:
            lines.append(f"Stopped after {MAX_SHOWN} problems.")
        raise (OverLimit if len(found) > MAX_SHOWN else InputError)("\n".join(lines))


def _merged(alike: list[tuple[Location, str]]) -> list[tuple[Location, str]]:
    """Report a mistake that is repeated once, with where else it is. Two that differ in a value are both shown."""
    (place, message), *others = sorted(alike, key=lambda problem: problem[0])
    if not others or (len(others) == 1 and others[0][1] != message):
        return alike
    lines = list(dict.fromkeys(other.line for other, _ in others if other != place))
    if not lines:
        return [(place, f"{message} (and {len(others):,} more like this)")]
    listed = ", ".join(map(str, lines[:5])) + (f" and {len(lines) - 5:,} more" if lines[5:] else "")
    return [(place, f"{message} (also on line{'s' * (len(lines) > 1)} {listed})")]


def _printable(line: str) -> str:
    shown = line if len(line) <= 1_000 else f"{line[:600]} … {line[-300:]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)


def _in_words(error: ErrorDetails) -> str:
    if error["input"] is None and error["type"].endswith("_type"):
        return "has no value; give it one or remove it"
    return _WORDING.get(error["type"]) or re.sub(r"^(Value error, |Input |String |Decimal input )", "", error["msg"])


def _likely_fix(name: str, value: Any, known: list[str], model: type[BaseModel], path: Sequence[str | int]) -> str:
    if any(name in _names_at(model, path[:depth]) for depth in range(len(path) - 1)):
        return " here; it is probably indented too far"
    for field in known:
        if name in _names_at(model, [*path[:-1], field]) or name in _names_at(model, [*path[:-1], field, 0]):
            return (
                f" here; did you mean {close!r}?"
                if (close := nearest(name, known, 0.8))
                else f" here; it goes under `{field}`"
            )
    if value is None and " " in name:
        return "; inside {…}, text with a comma needs quotes"
    if name in ("vars", "variables", "metadata") and "data" in known:
        return "; a scenario's own values go under `data`, and its `checks` beside that"
    return suggestion(name, known)


def _names_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    """Return the keys that are allowed at `path`, by any member of a union."""
    kinds: list[Any] = [model]
    for step in path:
        inner = [kind.model_fields[step].annotation for kind in kinds if step in getattr(kind, "model_fields", ())]
        inner += [get_args(kind)[-1] for kind in kinds if get_origin(kind) in (list, dict)]
        kinds = [member for kind in inner for member in _members(kind)]
    fields = {name: field for kind in kinds for name, field in getattr(kind, "model_fields", {}).items()}
    return [name for name, field in fields.items() if not field.exclude]


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _members(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for each in get_args(kind) for member in _members(each)]
    return [kind]
