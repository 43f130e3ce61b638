"""Reads the objects in a JSON array or a JSON Lines file, each with its line number."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Fields, Location, SizeBudget, too_deep
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.values import Unquoted

_ARRAY_START = re.compile(r'\s*(\{\s*"scenarios"\s*:\s*)?\[\s*')
_AFTER_ITEM = re.compile(r"\s*(,?)\s*")
_OBJECT_LINE = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")


class JsonReader:
    """Parses JSON into Fields. Numbers keep their spelling, and NaN, which pandas writes for an empty cell, is null."""

    def __init__(self, file: str, problems: Problems, budget: SizeBudget) -> None:
        self._problems, self._budget, self._place = problems, budget, Location(file, 1)
        self._decoder = json.JSONDecoder(
            object_pairs_hook=self._fields,
            parse_int=Unquoted,
            parse_float=Unquoted,
            parse_constant=lambda name: None if name == "NaN" else float(name),
        )

    def rows(self, text: str, one_a_line: bool) -> Iterator[Fields]:
        """Yield each object. `one_a_line` says that the file is named as JSON Lines."""
        start = _ARRAY_START.match(text)
        if not (start or one_a_line or _OBJECT_LINE.match(text)):
            raise InputError(
                f'{self._place}: must be an array with one object for each scenario, such as [{{"opening": "Hi"}}]; '
                'from pandas, use to_json(orient="records")'
            )
        for value in self._array(text, start) if start else self._lines(text):
            if isinstance(value, Fields):
                yield value
            else:
                self._problems.add(self._place, "is not a JSON object; write one object for each scenario")

    def value(self, text: str, place: Location) -> Any:
        """Parse a text that is one JSON value. Raises JSONDecodeError."""
        self._place = place
        value, end = self._decode(text, len(text) - len(text.lstrip()))
        if text[end:].strip():
            raise json.JSONDecodeError("Extra data", text, end)
        return value

    def _lines(self, text: str) -> Iterator[Any]:
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line.strip():
                    yield self.value(line, Location(self._place.file, number))
            except json.JSONDecodeError as error:
                fault = f"is not JSON at column {error.colno} ({error.msg}); write one whole object a line"
                self._problems.add(self._place, fault)

    def _array(self, text: str, start: re.Match[str]) -> Iterator[Any]:
        (file, line), counted, position = self._place, 0, start.end()
        try:
            while not text.startswith("]", position):
                line, counted = line + text.count("\n", counted, position), position
                self._place = Location(file, line)
                value, position = self._decode(text, position)
                yield value
                after = _AFTER_ITEM.match(text, position)
                assert after is not None
                position = after.end()
                if not after[1] and not text.startswith("]", position):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
            if text[position + 1 :].strip() != ("}" if start[1] else ""):
                raise json.JSONDecodeError("Extra data after the array", text, position + 1)
        except json.JSONDecodeError as error:
            raise InputError(f"{file}:{error.lineno}: is not JSON at column {error.colno} ({error.msg})") from None

    def _decode(self, text: str, position: int) -> tuple[Any, int]:
        try:
            value, end = self._decoder.raw_decode(text, position)
        except RecursionError:
            raise too_deep(self._place) from None
        self._budget.spend_on(self._place, value)
        return value, end

    def _fields(self, pairs: list[tuple[str, Any]]) -> Fields:
        fields = Fields(self._place)
        for name, value in pairs:
            if name in fields:
                self._problems.add(self._place, f"{name!r} is repeated; keep one")
            fields.put(name, Unquoted(json.dumps(value)) if isinstance(value, bool) else value, self._place)
        return fields
