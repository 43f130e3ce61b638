"""Reads people's scores for turns, and their verdicts on conversations, from rating sheets in CSV, TSV or .xlsx."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import Location, Row
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.tables import read_table

CONTEXT_COLUMNS = ("scenario", "earlier turns", "user", "agent", "rubric")
COLUMNS = ("id", *CONTEXT_COLUMNS, "score", "notes")
VERDICT_COLUMNS = ("id", "scenario", "conversation", "rubric", "verdict", "notes")
MAX_RATERS = 50

_PREFIX, _VERDICT_PREFIX = "turn-", "chat-"
_LETTERS = "bcdfghjklmnpqrstvwxz"  # no digit for a spreadsheet to take for a number, and no word for it to correct
_SCORE = re.compile(r"'?\+?0*([1-5])(?:[.,]0*)?(?:[eE]\+?0+)?(?:\s*/\s*5)?")
_VERDICTS = dict.fromkeys(("pass", "passed", "p", "yes", "y", "true", "1", "1.0", "1,0"), 1)
_VERDICTS |= dict.fromkeys(("fail", "failed", "f", "no", "n", "false", "0", "0.0", "0,0"), 0)
_SKIPPED = ("", "-", "\u2013", "\u2014", "?", "n/a", "na", "#n/a", "skip", "null", "nan")
_NO_RATER_NAMED = re.compile(
    r"(your |my )?((score|rating)s?\W*(1\W*(to)?\W*5\W*)?|verdicts?\W*(pass\W*(or)?\W*fail\W*)?)"
)
_NOTES = re.compile(r"\b(note|comment|remark|reason)s?\b")


@dataclass
class Ratings:
    scores: dict[str, dict[str, int]] = field(default_factory=dict)  # by a turn's id, and then by rater
    verdicts: dict[str, dict[str, int]] = field(default_factory=dict)  # likewise for conversations: 1 is a pass
    notices: list[str] = field(default_factory=list)  # about rows and columns that were skipped


def turn_id(digest: bytes) -> str:
    """Build a turn's id in a rating sheet, from letters that a spreadsheet will leave alone."""
    return _PREFIX + "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:12])


def verdict_id(digest: bytes) -> str:
    return _VERDICT_PREFIX + turn_id(digest).removeprefix(_PREFIX)


def _is_verdict(row_id: str) -> bool:
    return row_id.casefold().startswith(_VERDICT_PREFIX)


def _rating(row_id: str, cell: str) -> int | None:
    """Read a cell as a verdict or as a score, as its row asks. None if it is not one."""
    if _is_verdict(row_id):
        return _VERDICTS.get(cell.casefold().rstrip("."))
    return int(score[1]) if (score := _SCORE.fullmatch(cell)) else None


def read_ratings(paths: Sequence[Path], known_ids: Collection[str]) -> Ratings:
    """Read and combine sheets. A rater's name comes from a `rater` column, the scores' heading, or the file's name."""
    ratings, problems = Ratings(), Problems()
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(
            "A sheet is named twice, so its rater would count as two people who agree. Name each sheet once."
        )
    stems_differ = len({path.stem.casefold() for path in paths}) == len(paths)
    raters: dict[str, str] = {}  # as first spelt
    for path in paths:
        sheet = _Sheet(path, problems, ratings.notices)
        for place, turn, rater, score in sheet.ratings(path.stem if stems_differ else str(path)):
            rater = raters.setdefault(rater.casefold(), rater)
            if len(raters) > MAX_RATERS:
                raise InputError(f"{place}: there are more raters than the limit of {MAX_RATERS}")
            kind, kept = ("conversation", ratings.verdicts) if _is_verdict(turn) else ("turn", ratings.scores)
            if turn not in known_ids:
                problems.add(
                    place, f"{turn!r} is not a {kind} of this run; is the sheet from another run, arm or rubric?"
                )
            elif (first := kept.setdefault(turn, {}).setdefault(rater, score)) != score:
                problems.add(place, f"{rater!r} has scored {turn} both {first} and {score}; keep one")
    problems.raise_any()
    if not ratings.scores and not ratings.verdicts:
        empty = (
            "No turn has a score, and no conversation a verdict. Fill in `score` (1 to 5) or `verdict` (pass, fail)."
        )
        raise InputError("\n".join([*ratings.notices, empty]))
    return ratings


class _Sheet:
    def __init__(self, path: Path, problems: Problems, notices: list[str]) -> None:
        self._problems, self._notices = problems, notices
        no_header = "has no `id` column; the first row names the columns, such as id,score"
        self._place, self._header, rows = read_table(path, lambda heading: heading == "id", no_header)
        self._names = [" ".join(heading.casefold().replace("_", " ").split()) for heading in self._header]
        self._rows = list(self._turn_rows(rows))

    def ratings(self, file_rater: str) -> Iterator[tuple[Location, str, str, int]]:
        columns = self._score_columns()
        if not columns:
            self._notices.append(f"{self._place.file}: has no scores")
        id_column = self._names.index("id")
        rater_column = self._names.index("rater") if "rater" in self._names else None
        for place, cells in self._rows:
            named = cells[rater_column] if rater_column is not None and rater_column < len(cells) else ""
            for column, cell in enumerate(cells):
                if column not in columns or cell.casefold() in _SKIPPED:
                    continue
                heading = self._header[column]
                plain = _NO_RATER_NAMED.fullmatch(self._names[column])
                if (score := _rating(cells[id_column], cell)) is None:
                    hint = "" if plain else ", or if this column is not a rater's scores, put `note` in its heading"
                    wanted = "pass or fail" if _is_verdict(cells[id_column]) else "a whole number from 1 to 5"
                    self._problems.add(place, f"{heading!r} is {cell[:40]!r}; give {wanted}{hint}")
                elif rater_column is not None and plain and not named:
                    self._problems.add(place, "the `rater` is empty; fill it in on every row, or remove the column")
                else:
                    yield place, cells[id_column].casefold(), (named or file_rater) if plain else heading, score

    def _turn_rows(self, rows: list[Row]) -> Iterator[Row]:
        column, skipped = self._names.index("id"), []
        for place, cells in rows:
            if column < len(cells) and cells[column].casefold().startswith((_PREFIX, _VERDICT_PREFIX)):
                if any(cell and (n >= len(self._names) or not self._names[n]) for n, cell in enumerate(cells)):
                    self._problems.add(place, "a cell has no heading; name its column")
                yield place, cells
            else:
                skipped.append(place.line)
        if skipped:
            lines = ", ".join(map(str, skipped[:10])) + (" and more" if skipped[10:] else "")
            self._notices.append(f"{self._place.file}: skipped rows that have no turn id, on line {lines}")

    def _score_columns(self) -> set[int]:
        filled, numeric, id_column = set(), set(), self._names.index("id")
        for _, cells in self._rows:
            filled |= {n for n, cell in enumerate(cells) if cell.casefold() not in _SKIPPED}
            numeric |= {n for n, cell in enumerate(cells) if _rating(cells[id_column], cell) is not None}
        columns: dict[str, int] = {}
        for column, name in enumerate(self._names):
            if (
                column not in filled
                or name in ("", "id", "rater", "conversation", *CONTEXT_COLUMNS)
                or _NOTES.search(name)
            ):
                continue
            plain = _NO_RATER_NAMED.fullmatch(name)
            if not plain and column not in numeric:
                self._notices.append(f"{self._place}: skipped the column {self._header[column]!r}: it has no score")
            elif columns.setdefault("" if plain else name, column) != column:
                self._problems.add(
                    self._place, f"{self._header[column]!r} repeats a column; use each rater's name as the heading"
                )
        return set(columns.values())
