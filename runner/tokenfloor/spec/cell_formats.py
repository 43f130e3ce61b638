"""Writes a workbook's numbers, dates and times as their cell formats show them."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal

from tokenfloor.spec.values import FormattedNumber

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_DIGITS = ("0", "#", "?")
# Excel shows these in the way of the reader's own country, which the file does not record.
_LOCAL_DATE = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(F800|F400|x-sys)", re.IGNORECASE)
_DATE_PARTS = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}


def displayed(value: float | date | time | timedelta, cell_format: str) -> str:
    """Return the text that a cell shows. Raises ValueError if that cannot be known."""
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number(value, cell_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if "s" in cell_format.lower() else "")
    if isinstance(value, time):
        value = datetime.combine(date(1899, 12, 31), value)
    return _date(value if isinstance(value, datetime) else datetime.combine(value, time()), cell_format)


def _literal(token: str) -> str:
    if token[0] == "[":  # a currency, as in [$€-407], or else a colour
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    return "" if token[0] in "_*" else token.strip('"') if token[0] == '"' else token.removeprefix("\\")


def _number(value: float, cell_format: str) -> str:
    if abs(value) >= 10**15:
        raise ValueError("has a number of more than 15 digits, and Excel keeps only the first 15")
    number, sections = Decimal(f"{value:.15g}"), cell_format.split(";")
    plain = f"{number:f}"
    has_own_sign = number < 0 and len(sections) > 1
    tokens = _TOKEN.findall(sections[1 if has_own_sign else 0])
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places or re.search(r"[0#?][eE][-+]|[?#]/[?#0-9]", cell_format):  # General, scientific or a fraction
        return plain
    if re.search(r"\[[<>=]|[0#],(?![0#])", cell_format):
        raise ValueError(f"has a number format that cannot be read ({cell_format})")
    point = tokens.index(".") if "." in tokens[max(0, places[0] - 1) : places[-1]] else len(tokens)
    decimals = [tokens[index] for index in places if index > point]
    scaled = abs(number) * (100 if "%" in tokens else 1)
    whole, _, fraction = f"{scaled.quantize(Decimal(10) ** -min(len(decimals), 10), ROUND_HALF_UP):f}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    whole = whole.lstrip("0").zfill(tokens[:point].count("0")) or ("" if fraction else "0")
    if grouped := "," in tokens[places[0] : places[-1]]:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    parts = ["" if token in _DIGITS or (grouped and token == ",") else _literal(token) for token in tokens]
    for index in reversed([index for index in places[1:] if index < point]):  # digit by digit, as in 000-0000
        parts[index], whole = whole[-1:], whole[:-1]
    if point < len(tokens):
        parts[point] = f".{fraction}" if fraction else ""
    parts[min(places[0], point)] = whole + parts[min(places[0], point)]
    text = ("-" if number < 0 and not has_own_sign else "") + "".join(parts).strip()
    return text if text == plain or "%" in tokens else FormattedNumber(text, plain)


def _date(value: datetime, cell_format: str) -> str:
    if _LOCAL_DATE.match(cell_format) or cell_format == "General":
        return f"{value:%Y-%m-%d %H:%M}" if "h" in cell_format else f"{value:%Y-%m-%d}"
    tokens = _TOKEN.findall(cell_format.partition(";")[0])
    codes = [token.lower() for token in tokens]
    units = [code[0] for code in codes if code[0] in "ymdhs"]
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    text, seen = "", 0
    for token, code in zip(tokens, codes, strict=True):
        if code in _DATE_PARTS:
            text += value.strftime(_DATE_PARTS[code])
        elif code[0] in "ymdhs":
            is_minute = units[seen - 1 : seen] == ["h"] or units[seen + 1 : seen + 2] == ["s"]
            numbers = {"y": value.year, "m": value.minute if is_minute else value.month, "d": value.day}
            text += str((numbers | {"h": hour, "s": value.second})[code[0]]).zfill(len(code))
        else:
            text += _literal(token)
        seen += code[0] in "ymdhs"
    return text.strip()
