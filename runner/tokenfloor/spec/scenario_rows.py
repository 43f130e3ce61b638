"""Turns the rows of a spreadsheet or a JSON file into the fields of scenarios."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.spec.cell_lists import (
    cell_lines,
    check_values,
    is_bare_list,
    listed_values,
    python_literal,
    written_list,
)
from tokenfloor.spec.checks import CHECK_FIELDS, sentence_fields
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget, read_text
from tokenfloor.spec.json_rows import JsonReader
from tokenfloor.spec.problems import Problems, nearest, suggestion
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.tables import read_table
from tokenfloor.spec.values import Unquoted, UnreadableCell
from tokenfloor.spec.yaml_reader import read_yaml

_TEXT_CHECKS = ("contains", "lacks", "matches")
_CHECK_COLUMNS = (*_TEXT_CHECKS, "called", "never_called")
_COLUMNS = frozenset((*Scenario.model_fields, *_CHECK_COLUMNS, "opening")) - {"tool_errors"}
_CHECK_PARTS = CHECK_FIELDS - {*_CHECK_COLUMNS, "tool", "before", "pass_score"}
_NEVER_SUGGESTED = {"data", "persona", "history", "tool_results"}  # too like columns of data: person, story
_NAME_LISTS = ("tags", "end_on_tool", "tool_path")
_STRUCTURED = ("script", "data", "history", "tool_results")
_MAY_BE_BLANK = ("goal", "persona", "criteria", "reference")  # in JSON, "" clears the default of these
_NULLS = frozenset(("null", "NULL", "NaN", "nan"))
_DATA = "data."
_CHECK_LIKE = re.compile(  # must_not_contain, expected_tool, forbidden_words; without underscores
    r"(?:(?:must|should|shall|does|expect(?:ed|s)?|required?)(?P<negated>not|never|n'?t)?|(?P<banned>forbidden|banned))"
    r"(?:(?P<text>(?:contain|include|mention|say|keyword|substring|phrase|word)s?)"
    r"|(?P<tool>(?:call|tool|toolcall|toolname|calltool|usetool)s?)|match|regex|pattern)"
)
_NO_HEADER = (
    "has no column that tokenfloor knows, such as `id` or `opening`. Name the columns in the first row, "
    "or map the file's own names beside `file`, such as `columns: {question: opening}`"
)


class RowReader:
    """Reads one file of scenarios.

    `renamed` is the suite's `columns`, from the file's names to ours. `ids` counts the ids made from content so far.
    """

    def __init__(self, path: Path, renamed: Fields, ids: Counter[str], problems: Problems, budget: SizeBudget) -> None:
        self._path, self._renamed, self._ids, self._problems, self._budget = path, renamed, ids, problems, budget
        self._targets = {_normal(name): str(target) for name, target in renamed.items()}
        self._json = JsonReader(str(path), problems, budget)
        self._columns: dict[str, str] = {}  # our name for each of the file's headings
        self.check_like: dict[str, tuple[Location, str]] = {}  # data columns named like checks, and the fault if unused

    @property
    def data_columns(self) -> set[str]:
        return {column.removeprefix(_DATA) for column in self._columns.values() if column.startswith(_DATA)}

    def from_json(self, one_a_line: bool) -> Iterator[Fields]:
        rows = list(self._json.rows(read_text(self._path), one_a_line))
        for row in rows:
            for key in row:
                if key not in self._columns:
                    self._columns[key] = key if key == "tool_errors" else self._column(key, row.place)
        filled = []
        for row in rows:
            cells: dict[str, Any] = {}
            for key, value in row.items():
                column = self._columns[key]
                if value is None or (value == "" and column not in _MAY_BE_BLANK and not column.startswith(_DATA)):
                    continue
                if column in cells:
                    self._problems.add(row.place, f"the column {key!r} repeats an earlier one; keep one")
                cells[column] = value
            if cells:
                filled.append((row.place, cells))
        return self._scenarios(filled)

    def from_table(self, sheet: str | None, placeholders: Collection[str]) -> Iterator[Fields]:
        """`placeholders` are the names that the suite has in {{braces}}, which help to find the header."""
        expected = {*self._targets, *(_normal(name.removeprefix(_DATA)) for name in placeholders)}

        def is_known(heading: str) -> bool:
            return _normal(heading) in expected or _our_column(heading) is not None

        table = read_table(self._path, is_known, _NO_HEADER, sheet)
        columns: list[str] = []
        for heading in table.header:
            column = self._columns[heading] = heading and self._column(heading, table.place)
            if column and column in columns:
                self._problems.add(table.place, f"the column {heading!r} repeats an earlier one; keep one")
            columns.append(column)
        rows = []
        for place, cells in table.rows:
            self._budget.spend(place, len(cells), sum(map(len, cells)) + sum(map(len, table.header[: len(cells)])))
            unreadable = [(n, cell) for n, cell in enumerate(cells) if isinstance(cell, UnreadableCell)]
            if any(cell and (n >= len(columns) or not columns[n]) for n, cell in enumerate(cells)):
                self._problems.add(place, "a cell has no heading; name its column, or in CSV put its text in quotes")
            elif unreadable:
                for n, cell in unreadable:
                    self._problems.add(place, f"the cell under `{table.header[n]}` {cell.reason}")
            else:
                rows.append((place, {column: cell for column, cell in zip(columns, cells, strict=False) if cell}))
        return self._scenarios(self._without_nulls(rows))

    def _without_nulls(self, rows: list[tuple[Location, dict[str, str]]]) -> Iterator[tuple[Location, dict[str, str]]]:
        """Drop cells that say null or NaN. A check may mean the word itself, unless other columns use it too."""
        in_use = {c for _, cells in rows for column, c in cells.items() if c in _NULLS and column not in _TEXT_CHECKS}
        for place, cells in rows:
            if doubtful := [(column, cell) for column, cell in cells.items() if cell in _NULLS and cell not in in_use]:
                column, cell = doubtful[0]
                fix = f'empty the cell, or write ["{cell}"] to look for the word'
                self._problems.add(place, f"{cell} in `{column}` could be an empty cell or a word; {fix}")
            elif kept := {column: cell for column, cell in cells.items() if cell not in _NULLS}:
                yield place, kept

    def _column(self, heading: str, place: Location) -> str:
        target = self._targets.get(_normal(heading))
        if column := _our_column(target or heading):
            return column
        if target is None and (meant := _intended_column(_normal(heading))):
            fix = f"If it is data, name it {_DATA + heading!r}, in the file or under the suite's `columns`"
            self._problems.add(place, f"the column {heading!r} is not known; did you mean {meant!r}? {fix}")
        elif target is None and (meant := _intended_check(_normal(heading))):
            fault = (
                f"the column {heading!r} would check nothing, because it is read as data and no check uses it. To "
                f"check it, name it {meant!r}, or else {_DATA + heading!r} to keep it as data. Rename it in the file, "
                f"or beside `file`, as in `columns: {{{heading}: {meant}}}`"
            )
            self.check_like[heading] = place, fault
        return _DATA + heading

    def _check_renamed(self) -> None:
        headings, faults = {_normal(heading) for heading in self._columns}, []
        for name, target in self._renamed.items():
            if _normal(name) not in headings:
                swapped = f"; the file's name comes first, as in `{target}: {name}`"
                fix = swapped if _normal(target) in headings else suggestion(name, [*filter(None, self._columns)])
                faults.append((name, f"{self._path} has no column {name!r}{fix}"))
            elif _our_column(target) is None:
                fix = suggestion(target, _COLUMNS)
                faults.append((name, f"{target!r} is not a column of tokenfloor's, or data.NAME{fix}"))
        for name, fault in faults:
            self._problems.add(self._renamed.places[name], fault)
        if faults:  # every row would be wrong too
            self._problems.raise_any()

    def _scenarios(self, rows: Iterable[tuple[Location, dict[str, Any]]]) -> Iterator[Fields]:
        if self._columns:
            self._check_renamed()
        has_ids = "id" in self._columns.values()
        for place, cells in rows:
            with self._problems.reading(place):
                fields = self._scenario(cells, place)
                if not has_ids:
                    self._ids[name := _content_id(fields)] += 1
                    fields.put("id", name if self._ids[name] == 1 else f"{name}-{self._ids[name]}", place)
                yield fields

    def _scenario(self, cells: dict[str, Any], place: Location) -> Fields:
        fields, data, checks = Fields(place), Fields(place), Items()
        for column, cell in cells.items():
            if column == "turns" and (isinstance(cell, list) or str(cell).startswith("[")) and "script" not in cells:
                column = "script"
            try:
                if column.startswith(_DATA):
                    data.put(column.removeprefix(_DATA), cell, place)
                elif column == "checks" or column in _CHECK_COLUMNS:
                    for check in self._checks(column, cell, place):
                        checks.put(check, place)
                elif (value := self._value(column, cell, place)) != [] or isinstance(cell, list):
                    fields.put(column, value, place)
                    if column == "persona" and self._path.suffix.lower() in (".csv", ".tsv"):  # it was data in 0.1.0
                        data.put(column, cell, place)
            except ValueError as error:
                raise InputError(f"{place}: {error}") from None
        if checks:
            fields.put("checks", checks, place)
        if data and isinstance(stated := fields.get("data", Fields(place)), Fields):
            fields.put("data", stated.merged_with(data), place)
        return fields

    def _value(self, column: str, cell: Any, place: Location) -> Any:
        value = self._parsed(column, cell, place) if isinstance(cell, str) else cell
        if column == "script" and isinstance(value, list | Fields):
            script = Fields(place)
            for turn, words in value.items() if isinstance(value, Fields) else enumerate(value, 1):
                if words is not None:
                    script.put(str(turn), words, place)
            return script
        if not isinstance(value, list):
            return value
        if column == "reference":  # an answer's place in the list is its turn
            return ["" if item is None else item for item in value]
        if column in ("opening", "goal", "persona") or column.startswith("turn_"):
            raise ValueError(
                f"`{column}` takes one text, and this is a list; under the suite's `columns`, map it to "
                "`script` if it is the user's turns"
            )
        return [item for item in value if item is not None]

    def _parsed(self, column: str, cell: str, place: Location) -> Any:
        if column in _NAME_LISTS:
            is_list = cell.startswith(("[", "- ")) or written_list(cell) is not None
            return self._structured(cell, place) if is_list else cell_lines(re.sub("[,;]", "\n", cell))
        if column == "criteria" and is_bare_list(cell) and written_list(cell) is None:
            return self._structured(cell, place)
        if column in ("criteria", "context"):
            return cell if (values := listed_values(column, cell)) is None else values
        if column == "history" and not cell.startswith(("[", "- ")):
            raise ValueError("history must be a list of messages; if the column is data, name it 'data.history'")
        return self._structured(cell, place) if column in _STRUCTURED else cell

    def _structured(self, cell: str, place: Location) -> Any:
        """Parse a cell that holds JSON, a Python value or YAML."""
        if (items := written_list(cell)) is not None:
            return items
        with suppress(ValueError, TypeError):
            return self._json.value(cell if (value := python_literal(cell)) is None else json.dumps(value), place)
        return read_yaml(cell, place, self._problems, self._budget)

    def _checks(self, column: str, cell: Any, place: Location) -> list[Any]:
        if isinstance(cell, Unquoted):  # pandas writes 4471 as 4471.0 in a column that has empty cells
            values: Any = [cell.removesuffix(".0")]
        elif not isinstance(cell, str):
            values = cell if isinstance(cell, list) else [cell]
        elif column in _TEXT_CHECKS:
            values = check_values(column, cell)
        elif cell.startswith(("[", "- ")) or written_list(cell) is not None:
            values = self._structured(cell, place)
        else:
            values = [self._structured(line, place) if line[0] == "{" else line for line in cell_lines(cell)]
        if not isinstance(values, list):
            raise ValueError(f"`{column}` must be a list, or have one value a line")
        values = [value for value in values if value is not None]
        return [each for value in values for each in (split_check(value) if column == "checks" else [{column: value}])]


def split_check(check: Any) -> list[Any]:
    """Turn the sentence `lacks ["a", "b"]` into a check for each text. Raises ValueError for a list in doubt."""
    if not isinstance(check, str) or "[" not in check:
        return [check]
    try:
        fields = sentence_fields(check)
    except ValueError:  # reported when the check is validated
        return [check]
    for kind in ("contains", "lacks"):
        if isinstance(text := fields.get(kind), Unquoted):
            items = listed_values(kind, text) if text.startswith("[") and "," in text else written_list(text)
            if items and (len(items) > 1 or not isinstance(items[0], Unquoted)):
                return [fields | {kind: item} for item in items]
    return [check]


def _normal(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def _our_column(heading: str) -> str | None:
    if heading.casefold().startswith(_DATA):
        return _DATA + heading[len(_DATA) :]
    if turn := re.fullmatch(r"turn_?0*([1-9][0-9]*)", name := _normal(heading)):
        return "opening" if turn[1] == "1" else f"turn_{turn[1]}"
    return name if name in _COLUMNS else None


def _intended_column(name: str) -> str | None:
    if name in _CHECK_PARTS or name in ("calls", "never_calls", "assert"):
        return "checks"
    if re.fullmatch(r"(?:not|no|never|dont|doesnt)_?contains?", name):  # spelled most like its opposite
        return "lacks"
    stem = re.sub(r"[\W\d_]+$", "", name[:100].partition("(")[0])  # "checks (one a line)", "check 2", "goal*"
    number = re.search(r"\d+", name)
    if number and (stem.startswith("turn_") or nearest(stem, ["turn"], 0.75)):
        return f"turn_{number[0]}"
    return nearest(stem, _COLUMNS - _NEVER_SUGGESTED, 0.75)


def _intended_check(name: str) -> str | None:
    """Return our column for one that other tools use for a check, such as `lacks` for `must_not_contain`."""
    if not (found := _CHECK_LIKE.fullmatch(name.replace("_", ""))):
        return None
    if found["negated"] or found["banned"]:
        return "lacks" if found["text"] else "never_called" if found["tool"] else "checks"
    return "contains" if found["text"] else "called" if found["tool"] else "matches"


def _content_id(fields: Fields) -> str:
    """Build an id from a row's first words and a hash of its cells. Tags and the order of columns do not count."""
    content = {name: value for name, value in fields.items() if name != "tags"}
    content["checks"] = sorted(json.dumps(check, sort_keys=True) for check in fields.get("checks", ()))
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]
    script = fields.get("script")
    words = fields.get("opening") or (script.get("1") if isinstance(script, dict) else None) or fields.get("goal")
    start = "-".join(re.findall(r"[^\W_]+", words[:200].casefold())[:4])[:30] if isinstance(words, str) else ""
    return f"{start.rstrip('-') or 'row'}-{digest}"
