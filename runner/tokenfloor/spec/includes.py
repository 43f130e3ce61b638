"""Reads the files that a suite includes: long texts, and scenarios in YAML, JSON Lines, CSV or TSV."""

import csv
import glob
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.spec.checks import CHECK_FIELDS
from tokenfloor.spec.documents import MAX_FILE_BYTES, Fields, Items, Location, SizeBudget, read_text, too_deep
from tokenfloor.spec.problems import Problems, nearest
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.values import Unquoted
from tokenfloor.spec.yaml_reader import read_yaml

LONG_TEXTS = ("system", "instructions", "rubric", "description", "goal", "criteria", "reference", "persona", "greeting")
MAX_COLUMNS = 2_000
_CHECK_COLUMNS = ("contains", "lacks", "matches", "called", "never_called")
_COLUMNS = frozenset((*Scenario.model_fields, *_CHECK_COLUMNS, "opening")) - {"tool_errors"}
_CHECK_PARTS = CHECK_FIELDS - {*_CHECK_COLUMNS, "tool", "before", "pass_score"}
_NEVER_SUGGESTED = {"data", "persona", "history", "tool_results"}  # too like columns of data: person, story
_STRUCTURED = ("script", "data", "history", "tool_results")
_ROWS_ABOVE_HEADER = 20
_DATA = "data."


class Includes:
    """Resolves each `{file: path}` in a suite. Without `reads_files`, naming a file is an error."""

    def __init__(self, problems: Problems, budget: SizeBudget, reads_files: bool = True) -> None:
        self._problems, self._budget, self._reads_files = problems, budget, reads_files
        self.columns: set[str] = set()  # the sheets' columns of data, even those with no value in any row

    def read_texts(self, fields: Any) -> None:
        """Put the file's text in place of each {file: path} among these fields."""
        if not isinstance(fields, Fields):
            return
        for name in fields:
            if name in LONG_TEXTS or name == "opening" or name.startswith("turn_"):
                self._read_text(fields, name)
        if isinstance(script := fields.get("script"), Fields):
            for turn in script:
                self._read_text(script, turn)

    def scenarios(self, stated: Any, place: Location) -> Iterator[Fields]:
        """Yield the scenarios of a suite's list, reading each {file: path} in it."""
        for entry in self._entries(stated, place):
            if (name := self._file_in(entry)) is None:
                yield entry
                continue
            for path in self._matching_paths(name, entry.place):
                with self._problems.reading(entry.place):
                    yield from self._scenarios_in(path)

    def _file_in(self, value: Any) -> str | None:
        if (name := _file_named(value)) is not None and not self._reads_files:
            raise InputError(f"{value.place}: a suite that is sent as text can name no file; put in what it holds")
        return name

    def _read_text(self, fields: Fields, name: str) -> None:
        if (file := self._file_in(fields[name])) is None:
            return
        place = fields[name].place
        fields[name] = file  # a stand-in, so that a missing file is reported once
        with self._problems.reading(place):
            fields[name] = read_text(_existing(Path(place.file).parent / file)).rstrip("\n")
        self._budget.spend(place, 1, len(fields[name]))

    def _matching_paths(self, name: str, place: Location) -> list[Path]:
        folder = Path(place.file).parent
        if not glob.has_magic(name) or os.path.lexists(folder / name):
            return [folder / name]
        # Unlike Path.glob, this takes absolute patterns and leaves out hidden files.
        found = sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
        paths = [folder / f for f in found if (folder / f).is_file() and not (folder / f).samefile(place.file)]
        if not paths:
            self._problems.add(place, f"no file matches {name!r} in {folder}")
        return paths

    def _scenarios_in(self, path: Path) -> Iterator[Fields]:
        kind, top = path.suffix.lower(), Location(str(path), 1)
        if kind not in (".csv", ".tsv", ".jsonl", ".ndjson", ".yaml", ".yml"):
            raise InputError(f"{path}: scenarios are read from .csv, .tsv, .jsonl and .yaml; save it as one of those")
        text = read_text(_existing(path))
        if kind in (".csv", ".tsv"):
            found = read_sheet(text, top.file, self._problems, self._budget, self.columns)
        elif kind in (".jsonl", ".ndjson"):
            found = read_json_lines(text, top.file, self._problems, self._budget)
        else:
            stated = read_yaml(text, top, self._problems, self._budget)
            if isinstance(stated, Fields) and stated.keys() == {"scenarios"}:
                stated = stated["scenarios"]
            found = self._entries(stated, top)
        if (first := next(found, None)) is None:
            self._problems.add(top, "has no scenario that can be read")
        else:
            yield first
            yield from found

    def _entries(self, stated: Any, place: Location) -> Iterator[Fields]:
        entries = zip(stated, stated.places, strict=True) if isinstance(stated, Items) else [(stated, place)]
        for entry, at in entries:
            if isinstance(entry, Fields):
                yield entry
            else:
                self._problems.add(at, "expected a scenario (`- id: …` and its fields) or {file: path}")


def _file_named(value: Any) -> str | None:
    named = isinstance(value, Fields) and value.keys() == {"file"} and isinstance(value["file"], str)
    return str(value["file"]) if named and "\0" not in value["file"] else None


def _existing(path: Path) -> Path:
    if os.path.lexists(path):
        return path
    close = nearest(path.name, glob.glob("*", root_dir=path.parent))  # noqa: PTH207
    raise InputError(f"{path}: no such file" + (f"; did you mean {close!r}?" if close else ""))


def read_json_lines(text: str, file: str, problems: Problems, budget: SizeBudget) -> Iterator[Fields]:
    """Yield the fields of a scenario for each line."""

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


def read_sheet(
    text: str, file: str, problems: Problems, budget: SizeBudget, data_columns: set[str]
) -> Iterator[Fields]:
    """Yield the fields of a scenario for each row of a CSV or TSV file, and add to `data_columns`."""
    delimiter, rows = sheet_rows(text, file, "id,opening,checks")
    place, header = next(rows)
    columns = _columns(header, place, problems)
    data_columns.update(column.removeprefix(_DATA) for column in columns if column.startswith(_DATA))
    for place, cells in rows:
        budget.spend(place, len(cells), sum(map(len, cells)) + sum(map(len, header[: len(cells)])))
        if any(cell and (n >= len(columns) or not columns[n]) for n, cell in enumerate(cells)):
            problems.add(place, f"a cell has no heading; name its column, or put text that has {delimiter!r} in quotes")
        elif cells != header:  # repeated, where sheets were joined
            filled = {column: cell for column, cell in zip(columns, cells, strict=False) if cell}
            with problems.reading(place):
                yield _scenario(filled, place, problems, budget)


def sheet_rows(text: str, file: str, example: str) -> tuple[str, Iterator[tuple[Location, list[str]]]]:
    """Return the delimiter, and the non-empty rows from the header on. `example` is a header to show in errors."""
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiter, first_line = _find_header(text, file, example)
    return delimiter, (row for row in _rows(text, file, delimiter, first_line) if any(row[1]))


def _find_header(text: str, file: str, example: str) -> tuple[str, int]:
    """Return the delimiter and line number of the first row with an `id` cell. Titles may come before it."""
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
    if meant := _intended_column(name):
        problems.add(
            place,
            f"the column {heading!r} is not known; did you mean {meant!r}? If it is data, name it {_DATA + heading!r}",
        )
    return _DATA + heading


def _intended_column(name: str) -> str | None:
    if name in _CHECK_PARTS or name in ("calls", "never_calls"):
        return "checks"
    stem = re.sub(r"[\W\d_]+$", "", name[:100].partition("(")[0])  # "checks (one a line)", "check 2", "goal*"
    number = re.search(r"\d+", name)
    if number and (stem.startswith("turn_") or nearest(stem, ["turn"], 0.75)):
        return f"turn_{number[0]}"
    return nearest(stem, _COLUMNS - _NEVER_SUGGESTED, 0.75)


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
        elif column == "criteria" and cell.startswith("[") and cell.endswith("]"):
            fields.put(column, structured(cell), place)
        elif column == "history" and not cell.startswith(("[", "- ")):
            problems.add(place, "history must be a list of messages; if the column is data, name it 'data.history'")
        else:
            fields.put(column, structured(cell) if column in _STRUCTURED else cell, place)
            if column == "persona":  # it was a column of data in 0.1.0
                data.put(column, cell, place)
    if checks:
        fields.put("checks", checks, place)
    if data and isinstance(stated := fields.get("data", Fields(place)), Fields):
        fields.put("data", stated.merged_with(data), place)
    return fields


def _lines(cell: str) -> list[str]:
    return [line.strip() for line in cell.split("\n") if line.strip()]
