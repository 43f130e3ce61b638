"""Reads the files that a suite includes: long texts, and files of scenarios."""

import glob
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget, read_text
from tokenfloor.spec.problems import Problems, nearest
from tokenfloor.spec.scenario_rows import RowReader
from tokenfloor.spec.tables import OTHER_SPREADSHEETS, WORKBOOKS
from tokenfloor.spec.values import Name, Spec
from tokenfloor.spec.yaml_reader import read_yaml

LONG_TEXTS = ("system", "instructions", "rubric", "description", "goal", "criteria", "reference", "persona", "greeting")
_YAML = (".yaml", ".yml")
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", *WORKBOOKS, *OTHER_SPREADSHEETS)


class ScenarioFile(Spec):
    """A file of scenarios."""

    file: str
    """A path or a glob, from this file's folder."""
    columns: dict[str, Name] = Field(default={})
    """The file's own column names, each with tokenfloor's name for it, such as `question: opening`."""
    sheet: str | None = None
    """The sheet to read, if a workbook has several."""


class Includes:
    """Resolves each `{file: path}` in a suite. Without `reads_files`, naming a file is an error."""

    def __init__(self, problems: Problems, budget: SizeBudget, reads_files: bool = True) -> None:
        self._problems, self._budget, self._reads_files = problems, budget, reads_files
        self.columns: set[str] = set()  # the sheets' columns of data, even those with no value in any row
        self.check_like: dict[str, tuple[Location, str]] = {}  # see RowReader
        self._content_ids = Counter[str]()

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

    def scenarios(self, stated: Any, place: Location, placeholders: Collection[str]) -> Iterator[Fields]:
        """Yield the scenarios of a suite's list, reading each {file: path} in it.

        `placeholders` are the names that the suite has in {{braces}}.
        """
        for entry in self._entries(stated, place):
            if (name := self._file_in(entry, alone="id" in entry)) is None:
                yield entry
            elif source := self._problems.validate(ScenarioFile, entry, "scenarios"):
                renamed = entry.get("columns", Fields(entry.place))
                for path in self._matching_paths(name, entry.place):
                    with self._problems.reading(entry.place):
                        yield from self._scenarios_in(path, renamed, source.sheet, placeholders)

    def _file_in(self, value: Any, alone: bool = True) -> str | None:
        if (name := _file_named(value, alone)) is not None and not self._reads_files:
            raise InputError(
                f"{value.place}: a suite that is sent as text cannot refer to a file; paste in the file's contents "
                "instead"
            )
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
        found = [f for f in found if not Path(f).name.startswith("~$")]  # Excel keeps one beside an open workbook
        paths = [folder / f for f in found if (folder / f).is_file() and not (folder / f).samefile(place.file)]
        if not paths:
            self._problems.add(place, f"no file matches {name!r} in {folder}")
        return paths

    def _scenarios_in(
        self, path: Path, renamed: Fields, sheet: str | None, placeholders: Collection[str]
    ) -> Iterator[Fields]:
        kind, top, problems_before = path.suffix.lower(), Location(str(path), 1), self._problems.count
        if kind not in (*_YAML, *_JSON, *_TABLES):
            raise InputError(f"{path}: scenarios are read from .xlsx, .csv, .tsv, .json, .jsonl and .yaml files")
        if sheet is not None and kind not in WORKBOOKS:
            raise InputError(f"{path}: is not a workbook, so it has no sheets; remove `sheet`")
        reader = RowReader(_existing(path), renamed, self._content_ids, self._problems, self._budget)
        if kind in _TABLES:
            found = reader.from_table(sheet, placeholders)
        elif kind in _JSON:
            found = reader.from_json(one_a_line=kind != ".json")
        elif renamed:
            raise InputError(f"{path}: a YAML file has no columns; remove `columns`")
        else:
            stated = read_yaml(read_text(path), top, self._problems, self._budget)
            if isinstance(stated, Fields) and stated.keys() == {"scenarios"}:
                stated = stated["scenarios"]
            found = self._entries(stated, top)
        self.columns |= reader.data_columns
        self.check_like |= reader.check_like
        if (first := next(found, None)) is not None:
            yield first
            yield from found
        elif self._problems.count == problems_before:
            self._problems.add(top, "has no scenario that can be read")

    def _entries(self, stated: Any, place: Location) -> Iterator[Fields]:
        entries = zip(stated, stated.places, strict=True) if isinstance(stated, Items) else [(stated, place)]
        for entry, at in entries:
            if isinstance(entry, Fields):
                yield entry
            else:
                self._problems.add(at, "expected a scenario (`- id: …` and its fields) or {file: path}")


def _file_named(value: Any, alone: bool) -> str | None:
    named = isinstance(value, Fields) and isinstance(value.get("file"), str) and (len(value) == 1 or not alone)
    return str(value["file"]) if named and "\0" not in value["file"] else None


def _existing(path: Path) -> Path:
    if os.path.lexists(path):
        return path
    close = nearest(path.name, glob.glob("*", root_dir=path.parent))  # noqa: PTH207
    raise InputError(f"{path}: no such file" + (f"; did you mean {close!r}?" if close else ""))
