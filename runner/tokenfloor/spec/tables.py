"""Reads a CSV file, a TSV file or an Excel workbook as a header and rows of text."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import MAX_COLUMNS, MAX_FILE_BYTES, Location, Row, read_text
from tokenfloor.spec.problems import suggestion

WORKBOOKS = (".xlsx", ".xlsm")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_ROWS_ABOVE_HEADER = 20

IsKnown = Callable[[str], bool]  # says whether a cell is a heading that the caller expects


class Table(NamedTuple):
    place: Location  # of the header
    header: list[str]
    rows: list[Row]  # without empty rows and repeats of the header


def read_table(path: Path, is_known: IsKnown, no_header: str, sheet: str | None = None) -> Table:
    """Read a table. Its header is the row with the most known headings, so titles may come before it.

    `no_header` is the error's text if no row has one. `sheet` names one sheet of a workbook.
    """
    if (kind := path.suffix.casefold()) in OTHER_SPREADSHEETS:
        raise InputError(f"{path}: {kind} files cannot be read; save it as .xlsx, or as CSV in UTF-8")
    rows = _workbook_rows(path, is_known, sheet) if kind in WORKBOOKS else _csv_rows(path, is_known)
    if not rows:
        raise InputError(f"{path}:1: {no_header}")
    place, header = rows[0]
    if any(header[MAX_COLUMNS:]):
        raise InputError(f"{place}: has more than the limit of {MAX_COLUMNS:,} columns")
    body = [row for row in rows[1:] if any(row[1]) and not _repeats_header(row, header, is_known)]
    if not header[0] and all(cells[0].isdecimal() for _, cells in body):  # the row numbers that pandas writes
        header, body = header[1:], [(at, cells[1:]) for at, cells in body if any(cells[1:])]
    return Table(place, header[:MAX_COLUMNS], body)


def _repeats_header(row: Row, header: list[str], is_known: IsKnown) -> bool:
    """Say whether a row is the header again. Raises InputError if it starts a table with other columns."""
    place, cells = row
    if all(cell.casefold() == heading.casefold() for cell, heading in zip_longest(cells, header, fillvalue="")):
        return True
    if all(is_known(cell) for cell in cells if cell) and len({cell.casefold() for cell in cells if cell}) > 1:
        raise InputError(f"{place}: looks like the header of a second table; put each table in a file of its own")
    return False


def _header_among(candidates: Iterable[list[str]], is_known: IsKnown) -> int | None:
    """Return the index of the likeliest header, or None if no candidate has a known heading."""
    ranks = []
    for index, cells in enumerate(candidates):
        filled = [cell.casefold() for cell in cells[:MAX_COLUMNS] if cell]
        if known := sum(map(is_known, set(filled))):
            ranks.append((known, filled[0] == "id", len(filled), -index))
    return -max(ranks)[-1] if ranks else None


def _csv_rows(path: Path, is_known: IsKnown) -> list[Row]:
    text = read_text(path)
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = text.split("\n", _ROWS_ABOVE_HEADER)[:_ROWS_ABOVE_HEADER]
    delimiters = "\t,;|" if path.suffix.casefold() == ".tsv" else ",;\t|"
    starts = [(number, delimiter) for number in range(len(lines)) for delimiter in delimiters]
    split = (next(csv.reader([lines[n]], delimiter=d, skipinitialspace=True)) for n, d in starts)
    if (found := _header_among(([cell.strip() for cell in cells] for cells in split), is_known)) is None:
        return []
    return list(_parse_csv(text, str(path), *starts[found]))


def _parse_csv(text: str, file: str, skipped: int, delimiter: str) -> Iterator[Row]:
    lines = io.StringIO(text.split("\n", skipped)[-1])
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    place = Location(file, skipped + 1)
    try:
        for cells in reader:
            yield place, [cell.strip() for cell in cells]
            place = Location(file, skipped + 1 + reader.line_num)
    except csv.Error:
        raise InputError(f'{place}: a quote is not closed at the end of its cell; write "" for one in text') from None


def _workbook_rows(path: Path, is_known: IsKnown, sheet: str | None) -> list[Row]:
    from tokenfloor.spec.workbooks import open_workbook  # openpyxl is slow to import

    tables = {}
    with open_workbook(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path}: has no sheet named {sheet!r}{suggestion(sheet, book.sheet_names)}")
        for name in book.visible_sheet_names if sheet is None else [sheet]:
            rows = book.rows(name)
            if (start := _header_among((cells for _, cells in islice(rows, _ROWS_ABOVE_HEADER)), is_known)) is not None:
                tables[name] = rows[start:]
    filled = {name: rows for name, rows in tables.items() if rows[1:]} or dict(islice(tables.items(), 1))
    if len(filled) > 1:
        raise InputError(
            f"{path}: more than one sheet could be meant ({', '.join(map(repr, filled))}); "
            "hide the others, or in a suite put `sheet: NAME` beside `file`"
        )
    return next(iter(filled.values()), [])
