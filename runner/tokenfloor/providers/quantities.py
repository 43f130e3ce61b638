"""Counts and durations as providers write them. What is not one is None."""

import re

_NUMBER = r"\d{1,15}(?:\.\d{1,12})?"
_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
DURATION = re.compile(rf"(?:{_NUMBER}(?:ms|[dhms])){{1,5}}")
_BARE = re.compile(_NUMBER)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def number(text: str | None) -> float | None:
    return float(text) if text and _BARE.fullmatch(text.strip()) else None


def count(text: str | None) -> int | None:
    value = number(text)
    return None if value is None else int(value)


def duration_seconds(text: str | None) -> float | None:
    """Of a duration with its units, such as `12ms` or `20m52.666s`."""
    if not text or not DURATION.fullmatch(text.strip()):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text))
