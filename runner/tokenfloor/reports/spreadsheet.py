"""CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from tokenfloor.reports.wording import inert

Value = str | int | float | Decimal | None

MOST_CELL_CHARACTERS = 32_000  # Excel holds 32,767, counted in UTF-16
_FORMULA = r"""(?=[ "]*[-+=@\uff0d\uff0b\uff1d\uff20])"""


def csv_rows(rows: Iterable[Sequence[Value]], delimiter: str = ",") -> Iterator[str]:
    """Without line ends. None is an empty cell."""
    # A spreadsheet that expects the other delimiter starts a cell there, and at each line, whatever the quotes.
    formula_starts = re.compile(f"(?:^|(?<=[\n{',;'.replace(delimiter, '')}])){_FORMULA}")
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(_cell(value, formula_starts) for value in row)
        yield line.getvalue().removesuffix("\r\n")


def _cell(value: Value, formula_starts: re.Pattern[str]) -> Value:
    if not isinstance(value, str):
        return f"{value:f}" if isinstance(value, Decimal) else value
    text = formula_starts.sub("'", "\n".join(map(inert, value.expandtabs(4).splitlines())))
    units = text.encode("utf-16-le")
    if len(units) <= 2 * MOST_CELL_CHARACTERS:
        return text
    start, end = units[: MOST_CELL_CHARACTERS // 2], units[-3 * MOST_CELL_CHARACTERS // 2 :]
    return f"{start.decode('utf-16-le', 'ignore')}\n[cut to fit a cell] {end.decode('utf-16-le', 'ignore')}"
