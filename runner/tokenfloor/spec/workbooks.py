"""Reads the sheets of an Excel workbook (.xlsx) with openpyxl, as the text that a person sees in each cell."""

import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from tokenfloor.core.errors import InputError
from tokenfloor.spec.cell_formats import displayed
from tokenfloor.spec.documents import MAX_COLUMNS, MAX_FILE_BYTES, MAX_VALUES, Location, Row, read_bytes
from tokenfloor.spec.values import UnreadableCell

MAX_UNZIPPED_BYTES = 2 * MAX_FILE_BYTES
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_NOT_CALCULATED = "has a formula with no stored value; open the workbook in a spreadsheet program and save it again"


@contextmanager
def open_workbook(path: Path) -> Iterator["Workbook"]:
    """Open a workbook. Any failure to read it, here or in the block, is raised as an InputError."""
    content = BytesIO(read_bytes(path))
    try:
        with ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):  # about features that we do not use
            if (
                sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
                > MAX_UNZIPPED_BYTES
            ):
                raise InputError(f"{path}: is larger than the limit of {MAX_UNZIPPED_BYTES // 10**6} MB when unzipped")
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
            with closing(load_workbook(content, read_only=True, data_only=True, keep_links=False)) as book:
                yield Workbook(book, str(path), is_calculated=b'fullCalcOnLoad="1"' not in settings)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"{path}: cannot be read as an Excel workbook ({error}); save it again as .xlsx, with no password"
        ) from None


class Workbook:
    """An open workbook. It is not `is_calculated` if the program that wrote it left its formulas to Excel."""

    def __init__(self, book: Any, file: str, is_calculated: bool) -> None:
        self._book, self._file, self._is_calculated = book, file, is_calculated
        self._cells = 0
        self.sheet_names: list[str] = [sheet.title for sheet in book.worksheets]
        self.visible_sheet_names: list[str] = [each.title for each in book.worksheets if each.sheet_state == "visible"]

    def rows(self, name: str) -> list[Row]:
        """Return the rows of a sheet that are not empty.

        A cell that is merged downwards counts in each of its rows. One merged across every column is a title.
        """
        sheet, rows = self._book[name], dict[int, list[str]]()
        with sheet._get_source() as source:
            parser = _Parser(source, sheet)
            for number, cells in parser.parse():
                for cell in cells:
                    if text := self._text(sheet, cell):
                        self._put(rows.setdefault(number, []), number, cell["column"], text)
        merges = parser.merged_cells.mergeCell if parser.merged_cells else ()
        width = max(map(len, rows.values()), default=0)
        left = min((next(n for n, text in enumerate(row, 1) if text) for row in rows.values()), default=0)
        for merged in merges:
            if merged.min_col <= left < width <= merged.max_col:
                rows.pop(merged.min_row, None)
        numbers = sorted(rows)
        for merged in merges:
            for text in rows.get(merged.min_row, [])[merged.min_col - 1 : merged.min_col]:
                for number in numbers[bisect_left(numbers, merged.min_row + 1) : bisect_right(numbers, merged.max_row)]:
                    self._put(rows[number], number, merged.min_col, text)
        return [(Location(self._file, number), rows[number]) for number in numbers]

    def _put(self, row: list[str], number: int, column: int, text: str) -> None:
        if column > MAX_COLUMNS:
            raise InputError(f"{self._file}:{number}: has more than the limit of {MAX_COLUMNS:,} columns")
        self._cells += max(1, column - len(row))
        if self._cells > MAX_VALUES:
            raise InputError(f"{self._file}:{number}: has more than the limit of {MAX_VALUES:,} cells; split it")
        row += [""] * (column - len(row))
        row[column - 1] = text

    def _text(self, sheet: Any, cell: dict[str, Any]) -> str:
        formula, value = cell.pop("formula"), cell["value"]
        # For a formula that they cannot calculate, libraries store nothing, or 0.
        if formula is not None and (value is None or (value == 0 and not self._is_calculated)):
            return UnreadableCell(f"={formula}", _NOT_CALCULATED)
        if value is None:
            return ""
        if cell["data_type"] == "e":
            return UnreadableCell(value, f"shows the error {value}; correct it, or empty the cell")
        if isinstance(value, str):
            text = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), value)
            return re.sub(r"\r\n?", "\n", text).strip()
        try:
            return displayed(value, ReadOnlyCell(sheet, **cell).number_format or "General")
        except ValueError as error:
            return UnreadableCell(str(value), f"{error}; format column {get_column_letter(cell['column'])} as text")


class _Parser(WorkSheetParser):
    """openpyxl's streaming parser. Its public readers give a formula or its value, and no merged cells if streaming."""

    def __init__(self, source: Any, sheet: Any) -> None:
        book = sheet.parent
        super().__init__(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell, formula = super().parse_cell(element), element.find(FORMULA_TAG)
        if cell["value"] is None and element.get("t") == "str":  # a formula whose result is empty text
            cell["value"] = ""
        return cell | {"formula": None if formula is None else formula.text or ""}
