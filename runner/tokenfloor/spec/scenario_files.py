"""Scenarios from a spreadsheet that was saved as CSV or TSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.spec.checks import CHECK_FIELDS
from tokenfloor.spec.documents import MAX_FILE_BYTES, Fields, Items, Location, SizeBudget, too_deep
from tokenfloor.spec.problems import Problems, nearest
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.values import Unquoted
from tokenfloor.spec.yaml_reader import read_yaml


def read_json_lines(text: str, file: str, problems: Problems, budget: SizeBudget) -> Iterator[Fields]:
    def to_fields(pairs: list[tuple[str, Any]]) -> Fields:
        fields = Fields(place)
        for name, value in pairs:
            if name in fields:
                problems.add(place, f"{name!r} is repeated; keep one")
            fields.put(name, Unquoted(json.dumps(value)) if isinstance(value, bool) else value, place)
        return fields

    decoder = json.JSONDecoder(object_pairs_hook=to_fields, parse_int=Unquoted, parse_float=Unquoted)
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = Location(file, number)
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError as error:
            problems.add(place, f"is not JSON at column {error.colno} ({error.msg}); write one whole object a line")
            continue
        except RecursionError:
            raise too_deep(place) from None
        budget.spend_on(place, value)
        if isinstance(value, Fields):
            yield value
        else:
            problems.add(place, "is not a JSON object; write one scenario a line")


MAX_COLUMNS = 2_000

_CHECK_COLUMNS = ("contains", "lacks", "matches", "called", "never_called")
_COLUMNS = frozenset((*Scenario.model_fields, *_CHECK_COLUMNS, "opening")) - {"tool_errors"}
_CHECK_PARTS = CHECK_FIELDS - {*_CHECK_COLUMNS, "tool", "before"}
_ROWS_ABOVE_HEADER = 20
_DATA = "data."


def read_sheet(text: str, file: str, problems: Problems, budget: SizeBudget) -> Iterator[Fields]:
    delimiter, rows = sheet_rows(text, file, "id,opening,checks")
    place, header = next(rows)
    columns = _columns(header, place, problems)
    for place, cells in rows:
        budget.spend(place, len(cells), sum(map(len, cells)) + sum(map(len, header[: len(cells)])))
        if any(cell and (n >= len(columns) or not columns[n]) for n, cell in enumerate(cells)):
            problems.add(place, f"a cell has no heading; name its column, or put text that has {delimiter!r} in quotes")
        elif cells != header:  # repeated, where sheets were joined
            filled = {column: cell for column, cell in zip(columns, cells, strict=False) if cell}
            with problems.reading(place):
                yield _scenario(filled, place, problems, budget)


def sheet_rows(text: str, file: str, example: str) -> tuple[str, Iterator[tuple[Location, list[str]]]]:
    """The delimiter, and the rows that are not empty, from the header on. `example` is a header, for the error."""
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiter, first_line = _find_header(text, file, example)
    return delimiter, (row for row in _rows(text, file, delimiter, first_line) if any(row[1]))


def _find_header(text: str, file: str, example: str) -> tuple[str, int]:
    """The delimiter and the line of the first row with an `id` cell. Titles may come before it."""
    for number, line in enumerate(text.split("\n", _ROWS_ABOVE_HEADER)[:_ROWS_ABOVE_HEADER], 1):
        for delimiter in ",;\t|":
            if "id" in (cell.strip().strip('"').strip().casefold() for cell in line.split(delimiter, MAX_COLUMNS)):
                return delimiter, number
    raise InputError(f"{file}:1: has no `id` column; the first row names the columns, such as {example}")


def _rows(text: str, file: str, delimiter: str, first_line: int) -> Iterator[tuple[Location, list[str]]]:
    lines = io.StringIO(text.split("\n", first_line - 1)[-1])
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    place = Location(file, first_line)
    try:
        for cells in reader:
            yield place, [cell.strip() for cell in cells]
            place = Location(file, first_line + reader.line_num)
    except csv.Error:
        raise InputError(f'{place}: a quote is not closed at the end of its cell; write "" for one in text') from None


def _columns(header: list[str], place: Location, problems: Problems) -> list[str]:
    if any(header[MAX_COLUMNS:]):
        raise InputError(f"{place}: has more than the limit of {MAX_COLUMNS:,} columns")
    columns = [heading and _column(heading, place, problems) for heading in header[:MAX_COLUMNS]]
    seen = set()
    for heading, column in zip(header, columns, strict=False):
        if column and column in seen:
            problems.add(place, f"the column {heading!r} repeats an earlier one; keep one")
        seen.add(column)
    return columns


def _column(heading: str, place: Location, problems: Problems) -> str:
    if heading.casefold().startswith(_DATA):
        return _DATA + heading[len(_DATA) :]
    name = re.sub(r"[\s_-]+", "_", heading.casefold())
    if turn := re.fullmatch(r"turn_?0*([1-9][0-9]*)", name):
        return "opening" if turn[1] == "1" else f"turn_{turn[1]}"
    if name in _COLUMNS:
        return name
    if meant := _near_miss(name):
        problems.add(
            place,
            f"the column {heading!r} is not known; did you mean {meant!r}? If it is data, name it {_DATA + heading!r}",
        )
    return _DATA + heading


def _near_miss(name: str) -> str | None:
    if name in _CHECK_PARTS or name in ("calls", "never_calls"):
        return "checks"
    stem = re.sub(r"[\W\d_]+$", "", name[:100].partition("(")[0])  # "checks (one a line)", "check 2", "goal*"
    number = re.search(r"\d+", name)
    if number and (stem.startswith("turn_") or nearest(stem, ["turn"], 0.75)):
        return f"turn_{number[0]}"
    return nearest(stem, _COLUMNS - {"data"}, 0.75)


def _scenario(cells: dict[str, str], place: Location, problems: Problems, budget: SizeBudget) -> Fields:
    def structured(cell: str) -> Any:
        return read_yaml(cell, place, problems, budget)

    fields, data, checks = Fields(place), Fields(place), Items()
    for column, cell in cells.items():
        if column.startswith(_DATA):
            data.put(column.removeprefix(_DATA), cell, place)
        elif column in _CHECK_COLUMNS:
            for line in _lines(cell):
                checks.put({column: line}, place)
        elif column == "checks":
            is_yaml = cell.startswith(("[", "- "))
            for check in structured(cell) if is_yaml else [structured(c) if c[0] == "{" else c for c in _lines(cell)]:
                checks.put(check, place)
        elif column in ("tags", "end_on_tool", "tool_path"):
            names = structured(cell) if cell.startswith("[") else _lines(re.sub("[,;]", "\n", cell))
            fields.put(column, names, place)
        else:
            fields.put(column, structured(cell) if column in ("script", "data") else cell, place)
    if checks:
        fields.put("checks", checks, place)
    if data and isinstance(stated := fields.get("data", Fields(place)), Fields):
        fields.put("data", stated.overlaid(data), place)
    return fields


def _lines(cell: str) -> list[str]:
    return [line.strip() for line in cell.split("\n") if line.strip()]
