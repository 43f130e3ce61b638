"""The files that a suite names: long texts, and scenarios."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget, read_text
from tokenfloor.spec.problems import Problems, nearest
from tokenfloor.spec.scenario_files import read_json_lines, read_sheet
from tokenfloor.spec.yaml_reader import read_yaml

LONG_TEXTS = ("system", "instructions", "rubric", "description", "goal", "criteria", "reference")


class Includes:
    def __init__(self, problems: Problems, budget: SizeBudget, reads_files: bool = True) -> None:
        self._problems, self._budget, self._reads_files = problems, budget, reads_files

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
        """The scenarios of a suite's list, with each {file: path} in it read."""
        for entry in self._entries(stated, place):
            if (name := self._file_in(entry)) is None:
                yield entry
                continue
            for path in self._matches(name, entry.place):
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

    def _matches(self, name: str, place: Location) -> list[Path]:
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
            found = read_sheet(text, top.file, self._problems, self._budget)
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
