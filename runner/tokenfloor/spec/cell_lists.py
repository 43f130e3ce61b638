"""Reads a list that is written in one cell, as JSON, Python, pandas or a person writes it."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from tokenfloor.spec.values import FormattedNumber, Unquoted

_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[“„][^“”]*+[”“]|\u2018[^\u2019]*+\u2019"""
_ITEM = re.compile(rf"{_QUOTED}|-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|None|null|nan|NaN", re.DOTALL)
# numpy puts only spaces between items, and Python itself would join those into one text.
_ITEMS = re.compile(rf"\s*+(?:(?:{_ITEM.pattern})(?:\s*+[,;]\s*+|\s++|$))*+", re.DOTALL)
_QUOTE = "[\"'“„\u2018]"
_STARTS_A_LIST = re.compile(rf"(?:array\()?\[\s*{_QUOTE}|(?:{_QUOTED})\s*[,;]\s*{_QUOTE}")
_WORDS_WITH_COMMAS = re.compile(rf"\w(?:\w|{_QUOTE}), +{_QUOTE}?\w")
_BULLET = re.compile(r"[-•] +")


def python_literal(text: str) -> Any:
    """Return the value that Python's repr() writes as exactly this text, or None."""
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about escapes such as \d
        if repr(value := ast.literal_eval(text)) == text:
            return value
    return None


def written_list(cell: str) -> list[str | None] | None:
    """Return the items of a list of quoted texts or numbers, or None if the cell is anything else."""
    cell = cell.strip()
    is_tuple_or_set = cell[:1] + cell[-1:] in ("()", "{}") and re.match(rf".\s*{_QUOTE}", cell)
    if not (cell[:1] + cell[-1:] == "[]" or is_tuple_or_set) or not _ITEMS.fullmatch(cell[1:-1]):
        return None
    return [_item(text) for text in _ITEM.findall(cell[1:-1])]


def _item(text: str) -> str | None:
    if text[0] in "Nn":
        return None
    if text[-1].isdigit():
        return Unquoted(text)
    if "\\" not in text:
        return text[1:-1]
    if isinstance(value := python_literal(text), str):
        return value
    with suppress(ValueError):
        if "\b" not in (decoded := str(json.loads(text, strict=False))):  # in a pattern, \b is a word boundary
            return decoded
    return text[1:-1]


def is_bare_list(cell: str) -> bool:
    """Say whether a cell is like `[a, b]`: one pair of brackets, around all of it."""
    return bool(re.fullmatch(r"\[[^\[\]]*\]", cell))


def listed_values(column: str, cell: str) -> list[str] | None:
    """Return a cell's values if it is a list, or None if it is one text. Raises ValueError if it could be either."""
    if not isinstance(cell, FormattedNumber) and (digits := _whole_number(column, cell.strip())):
        return [digits]
    if column == "lacks" and not isinstance(cell, FormattedNumber):
        _refuse_unlikely_text(cell.strip())
    cell, items = cell.strip(), written_list(cell)
    if column == "matches":  # [123] and ["'] are patterns
        if items is None and not (is_bare_list(cell) and _WORDS_WITH_COMMAS.search(cell)):
            return None
        if items and all(isinstance(item, Unquoted) for item in items) and ", " not in cell:
            return None
    elif items is None:
        could_be_bare = is_bare_list(cell) and (column != "context" or "," in cell)
        if not could_be_bare and not (_STARTS_A_LIST.match(cell) and (column != "context" or cell[0] == "[")):
            return None
    if items is None or re.fullmatch(r"\[[0-9]{1,2}\]", cell):  # [1] is also how a source is cited
        raise ValueError(
            f"{cell[:60]!r} could be a list or one text, in `{column}`; "
            'write a list as ["a", "b"], and one text that has brackets as ["[a]"]'
        )
    texts = (item for item in items if item and item.strip())
    return [(isinstance(text, Unquoted) and _whole_number(column, text)) or text for text in texts]


def _whole_number(column: str, text: str) -> str | None:
    """Return 4471 for 4471.0, as pandas writes it in a column with empty cells. A short one may be a version."""
    if column not in ("contains", "lacks") or not re.fullmatch(r"[0-9]+\.0", text):
        return None
    if len(digits := text.removesuffix(".0")) > 2:
        return digits
    if column == "lacks":  # the wrong guess would pass unnoticed
        raise ValueError(f'{text} in `lacks` could mean {digits}; write {digits}, or ["{text}"] for that exact text')
    return None


def _refuse_unlikely_text(text: str) -> None:
    """Refuse a `lacks` text that is probably not what was meant, since the check would always pass."""
    if re.fullmatch(r"[0-9](?:[.,][0-9]+)?E\+[0-9]{2}", text):
        fault = "is how a spreadsheet shortens a long number; format the column as text and type the number again"
    elif re.fullmatch(r'["“][^"“”]+["”]', text):
        fault = "has quotes, which may not be part of the text; remove them"
    else:
        return
    raise ValueError(f"{text[:60]} in `lacks` {fault}, or write {json.dumps([text[:60]], ensure_ascii=False)}")


def check_values(column: str, cell: str) -> list[str]:
    """Return the values in a column such as `lacks`: a list, or one value a line. Raises ValueError if in doubt."""
    lines = cell_lines(cell)
    if len(lines) < 2 or written_list(cell) is not None or lines[0] == "[":
        return lines if (values := listed_values(column, cell)) is None else values
    if all(map(_BULLET.match, lines)):
        lines = [line[1:].strip() for line in lines]
    return [value for line in lines for value in check_values(column, line)]


def cell_lines(cell: str) -> list[str]:
    return [line.strip() for line in cell.split("\n") if line.strip()]
