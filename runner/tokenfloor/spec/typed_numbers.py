"""Reads numbers as people type them: 400,000, 450k, 2M and $3."""

import re
from decimal import Decimal
from typing import Any

import yaml

from tokenfloor.spec.values import whole_number

_SCALES = {"": 1, "k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9, "billion": 10**9}
_GROUPED = r"[1-9][0-9]{0,2}(?:[, '\u00a0\u202f][0-9]{3}){1,5}"
_TYPED = re.compile(rf"(?P<digits>(?:{_GROUPED}|[0-9]{{0,20}})(?:\.[0-9]{{1,20}})?) ?(?P<scale>[a-z]*)")
_WITH_COMMAS = re.compile(r"\$?[0-9]+(?:,[0-9]+)+(?:\.[0-9]+)?[kKmM]?(?=\s*[,}])")


def typed_number(value: Any) -> Any:
    """Return a typed number as plain digits. Anything else is returned as it is, for the field's own check."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if (found := _TYPED.fullmatch(text)) and found["digits"] and found["scale"] in _SCALES:
        digits = re.sub(r"[^0-9.]", "", found["digits"])
        return f"{(Decimal(digits) * _SCALES[found['scale']]).normalize():f}" if found["scale"] else digits
    if re.fullmatch(r"[0-9.]+,[0-9,.]*[km]?", text):
        raise ValueError("has a comma that could mean two things; write 1.5 for a fraction, and 1,500 for thousands")
    return value


def refuse_dotted_thousands(value: Any) -> None:
    """Raise ValueError for a count such as 400.000, which could be 400 or 400,000."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,3}(\.[0-9]{3})+", value.strip()):
        thousands = value.strip().replace(".", ",")
        raise ValueError(f"must be a whole number, and its dot could mean two things; for thousands, write {thousands}")


def typed_count(value: Any) -> Any:
    """Read a typed whole number."""
    refuse_dotted_thousands(value)
    if isinstance(value := typed_number(value), str) and re.search("[A-Za-z]", value):
        raise ValueError("must be a whole number with no unit, such as 8, 400,000 or 450k")
    return whole_number(value)


def typed_dollars(value: Any) -> Any:
    if isinstance(value, str):
        if re.search("[€£¥]", value):
            raise ValueError("must be in US dollars")
        value = re.sub(r"(?i)^\s*(US)?\$ ?| ?(\$|USD)\s*$", "", value)
    return typed_number(value)


def typed_duration(value: Any) -> Any:
    """Read a typed number of seconds or minutes, where 2m is not two million."""
    if isinstance(value, str) and re.fullmatch(r"[0-9., ]+[a-zA-Z]+", value):
        raise ValueError("must be a number with no unit; the field's name has the unit")
    return typed_number(value)


def with_quoted_thousands(text: str) -> str:
    """Quote each number like the one in `{limit: 450,000}`, where YAML would start a new entry at the comma."""
    spans, is_value = [], False
    try:
        for token in yaml.scan(text, Loader=yaml.CBaseLoader) if _WITH_COMMAS.search(text) else ():
            if is_value and isinstance(token, yaml.ScalarToken) and token.plain and token.start_mark and token.end_mark:
                found = _WITH_COMMAS.match(text, token.start_mark.index)
                if found and found.end() > token.end_mark.index:
                    spans.append(found.span())
            is_value = isinstance(token, yaml.ValueToken)
    except yaml.YAMLError:
        return text  # the reader reports it, with its line
    for start, end in reversed(spans):
        text = f'{text[:start]}"{text[start:end]}"{text[end:]}'
    return text
