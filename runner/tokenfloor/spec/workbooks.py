"""Reads the sheets of an Excel workbook (.xlsx) with openpyxl, as the text that a person sees in each cell."""

import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from tokenfloor.core.errors import InputError
from tokenfloor.spec.cell_formats import displayed
from tokenfloor.spec.documents import MAX_COLUMNS, MAX_FILE_BYTES, MAX_VALUES, Location, Row, read_bytes
from tokenfloor.spec.values import UnreadableCell

MAX_UNZIPPED_BYTES = 2 * MAX_FILE_BYTES
MAX_CELLS_WITH_GAPS = 10 * MAX_VALUES  # openpyxl yields a cell for each gap in a row
_MERGED = re.compile(rb"<(?:\w{1,20}:)?mergeCell\s{1,20}ref=[\"']([A-Z0-9:$]{1,30})")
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
            yield Workbook(content, archive, str(path))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"{path}: cannot be read as an Excel workbook ({error}); save it again as .xlsx, with no password"
        ) from None


class Workbook:
    """An open workbook."""

    def __init__(self, content: BytesIO, archive: ZipFile, file: str) -> None:
        # Streaming keeps memory small, but gives either a cell's value or its formula, and no merged cells.
        reader = ExcelReader(content, read_only=True, data_only=True, keep_links=False)
        reader.read()
        self._values, self._formulas = reader.wb, load_workbook(content, read_only=True, keep_links=False)
        self._parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
        self._archive, self._file, self._cells = archive, file, 0
        # A program that leaves its formulas for Excel to calculate says so.
        self._is_calculated = b'fullCalcOnLoad="1"' not in archive.read(reader.parser.workbook_part_name)
        sheets = self._values.worksheets
        self.sheet_names: list[str] = [sheet.title for sheet in sheets]
        self.visible_sheet_names: list[str] = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]

    def rows(self, name: str) -> list[Row]:
        """Return the rows of a sheet that are not empty.

        A cell that is merged downwards counts in each of its rows. One merged across every column is a title.
        """
        rows = dict[int, list[str]]()
        for number, column, text in self._cells_in(name):
            self._put(rows.setdefault(number, []), number, column, text)
        merges = [CellRange(cells.decode()) for cells in _MERGED.findall(self._archive.read(self._parts[name]))]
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

    def _cells_in(self, name: str) -> Iterator[tuple[int, int, str]]:
        """Yield the row, column and text of each cell that is not empty."""
        sheets: list[Any] = [self._values[name], self._formulas[name]]
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state too small a size, and openpyxl would stop there
        seen = 0
        for number, (cells, formulas) in enumerate(zip(sheets[0].rows, sheets[1].rows, strict=True), 1):
            if (seen := seen + len(cells) + 1) > MAX_CELLS_WITH_GAPS:
                raise InputError(f"{self._file}:{number}: has too many empty cells; delete the unused rows and columns")
            for cell, written in zip(cells, formulas, strict=True):
                if written.value is not None and (text := self._text(cell, written)):
                    yield number, cell.column, text

    def _put(self, row: list[str], number: int, column: int, text: str) -> None:
        if column > MAX_COLUMNS:
            raise InputError(f"{self._file}:{number}: has more than the limit of {MAX_COLUMNS:,} columns")
        self._cells += max(1, column - len(row))
        if self._cells > MAX_VALUES:
            raise InputError(f"{self._file}:{number}: has more than the limit of {MAX_VALUES:,} cells; split it")
        row += [""] * (column - len(row))
        row[column - 1] = text

    def _text(self, cell: Any, written: Any) -> str:
        value = cell.value
        if cell.data_type == "str":  # a formula whose result is empty text
            return ""
        # For a formula that they cannot calculate, libraries store nothing, or 0.
        if written.data_type == "f" and (value is None or (value == 0 and not self._is_calculated)):
            return UnreadableCell(written.value if isinstance(written.value, str) else "=", _NOT_CALCULATED)
        if cell.data_type == "e":
            return UnreadableCell(value, f"shows the error {value}; correct it, or empty the cell")
        if isinstance(value, str):
            text = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[1], 16)), value)
            return re.sub(r"\r\n?", "\n", text).strip()
        try:
            return displayed(value, cell.number_format or "General")
        except ValueError as error:
            return UnreadableCell(str(value), f"{error}; format column {cell.column_letter} as text")
