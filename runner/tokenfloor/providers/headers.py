"""What a reply's headers say of the limits."""

import re
from collections.abc import Mapping
from dataclasses import replace

from tokenfloor.core.limits import Dimension, LimitReport, Reading
from tokenfloor.providers.parsing import count, duration_seconds, number
from tokenfloor.spec.config import Key
from tokenfloor.vendors import HeaderDialect, Vendor, vendor_of

_DAY_SECONDS = 86400
_PER_PERIOD = re.compile(r"x-ratelimit-(?:limit|remaining)-(tokens|req|requests)-(minute|day)")
_ANTHROPIC_ROUNDING = 500
_OPENAI_DIMENSIONS: tuple[Dimension, ...] = ("requests", "tokens")
_ANTHROPIC_DIMENSIONS: tuple[Dimension, ...] = ("requests", "input_tokens", "output_tokens", "tokens")


def read_limits(key: Key, headers: Mapping[str, str], window_seconds: float) -> LimitReport:
    """`window_seconds` is the length of the provider's window, or the seconds of refill that its bucket holds."""
    named = {name.lower(): value for name, value in headers.items()}
    vendor = vendor_of(key)
    match vendor.header_dialect or _dialect_in(named):
        case "prefixed":
            readings = _prefixed(named)
        case "per_meter_with_windows":
            readings = _with_windows(named, window_seconds)
        case "per_period":
            readings = _per_period(named)
        case "per_meter":
            readings = _per_meter(named, vendor, window_seconds)
    organisation = named.get("anthropic-organization-id") or named.get("openai-organization") or ""
    plausible = 0 < len(organisation) <= 200 and organisation.isprintable()
    return LimitReport(organisation if plausible else None, tuple(readings))


def _dialect_in(named: Mapping[str, str]) -> HeaderDialect:
    """A proxy hides who is behind it, but may pass on their headers."""
    if any(name.startswith("anthropic-ratelimit-") for name in named):
        return "prefixed"
    if any(name.startswith("x-ratelimit-renewalperiod-") for name in named):
        return "per_meter_with_windows"
    return "per_period" if any(_PER_PERIOD.fullmatch(name) for name in named) else "per_meter"


def _reading(dimension: Dimension, limit: str | None, remaining: str | None, coarseness: int = 1) -> Reading | None:
    most, left = count(limit), count(remaining)
    if (limit is not None and not most) or (most is None and left is None):  # a level beside a bad limit is no better
        return None
    return Reading(dimension, limit=most, remaining=left, coarseness=coarseness)


def _openai_reading(named: Mapping[str, str], dimension: Dimension, scope: str = "") -> Reading | None:
    meter = scope + dimension
    return _reading(dimension, named.get(f"x-ratelimit-limit-{meter}"), named.get(f"x-ratelimit-remaining-{meter}"))


def _per_meter(named: Mapping[str, str], vendor: Vendor, window_seconds: float) -> list[Reading]:
    """OpenAI's headers, which most compatible servers copy."""
    readings = []
    for dimension in _OPENAI_DIMENSIONS:
        for scope in ("", "project-"):
            if reading := _openai_reading(named, dimension, scope):
                reset = duration_seconds(named.get(f"x-ratelimit-reset-{scope}{dimension}"))
                if _is_daily(reading, reset, vendor, window_seconds):
                    reading = replace(reading, period="day")
                elif reset and reading.limit and reading.remaining is not None:
                    holds = round(reading.remaining + reset * reading.limit / 60)
                    if 1 <= holds < reading.limit / 60 * window_seconds / 2:
                        reading = replace(reading, holds=holds)
                readings.append(replace(reading, for_key=True) if scope else reading)
    return readings


def _is_daily(reading: Reading, reset: float | None, vendor: Vendor, window_seconds: float) -> bool:
    if vendor.request_headers_are_daily:
        return reading.dimension == "requests"
    if not reset or reading.limit is None or reading.remaining is None or reading.remaining >= reading.limit:
        return False
    # A minute's window can mimic a day's bucket while little is used.
    if not vendor.keeps_buckets and reset <= 2 * max(60, window_seconds):
        return False
    seconds_to_refill_all = reset * reading.limit / (reading.limit - reading.remaining)
    return 0.4 <= seconds_to_refill_all / _DAY_SECONDS <= 1.1


def _per_period(named: Mapping[str, str]) -> list[Reading]:
    """Mistral's and Cerebras's headers, which end with their period."""
    readings = []
    for what, period in sorted({found.groups() for name in named if (found := _PER_PERIOD.fullmatch(name))}):
        limit, remaining = (named.get(f"x-ratelimit-{figure}-{what}-{period}") for figure in ("limit", "remaining"))
        if reading := _reading("tokens" if what == "tokens" else "requests", limit, remaining):
            readings.append(replace(reading, period="day") if period == "day" else reading)
    return readings


def _prefixed(named: Mapping[str, str]) -> list[Reading]:
    """Anthropic's headers."""
    readings: dict[Dimension, Reading] = {}
    for dimension in _ANTHROPIC_DIMENSIONS:
        stem = f"anthropic-ratelimit-{dimension.replace('_', '-')}"
        coarseness = 1 if dimension == "requests" else _ANTHROPIC_ROUNDING
        if reading := _reading(dimension, named.get(f"{stem}-limit"), named.get(f"{stem}-remaining"), coarseness):
            readings[dimension] = reading
    parts = [reading for reading in readings.values() if reading.dimension in ("input_tokens", "output_tokens")]
    if parts and (both := readings.pop("tokens", None)):
        # It is the sum of the two or a copy of one, unless a workspace is held to less.
        copied = any((part.limit, part.remaining) == (both.limit, both.remaining) for part in parts)
        if both.limit and both.limit < sum(part.limit or 0 for part in parts) and not copied:
            readings["tokens"] = replace(both, for_key=True)
    return list(readings.values())


def _with_windows(named: Mapping[str, str], window_seconds: float) -> list[Reading]:
    """Azure's headers: OpenAI's names, for what may be a bucket or a fixed window."""
    readings = []
    for dimension in _OPENAI_DIMENSIONS:
        reading = _openai_reading(named, dimension)
        if reading is None or (dimension == "requests" and reading.limit is None):
            continue  # with no limit beside it, the count of requests may be that of a slice of the minute
        period = count(named.get(f"x-ratelimit-renewalperiod-{dimension}")) or 60
        if period == 60:
            readings.append(_with_shape(reading, named.get(f"x-ratelimit-reset-{dimension}"), window_seconds))
        elif reading.limit and period < 60:
            readings.append(Reading(dimension, limit=reading.limit * 60 // period, coarseness=1))
    # A window passes for a bucket whenever the part used equals the part left, but not on two meters at once.
    if any(reading.window_ends_in_seconds is not None for reading in readings):
        return [replace(reading, refills=False) for reading in readings]
    return readings


def _with_shape(reading: Reading, reset: str | None, window_seconds: float) -> Reading:
    """A bucket's reset is the time to refill what was used. Any other is the end of a window."""
    if reading.limit is None or reading.remaining is None:
        return reading
    rate = reading.limit / 60
    used = rate * window_seconds - reading.remaining
    # Each meaning that the header may have, likeliest first, as (seconds, precision).
    if (exact := duration_seconds(reset)) is not None:
        meanings = [(exact, 0.002)]
    elif (bare := number(reset)) is not None:
        meanings = [(bare, 1), (bare / 1000, 0.002)]
    else:
        return reading
    if used < 1:
        return reading
    if any(abs(seconds - used / rate) <= precision + 1 / rate for seconds, precision in meanings):
        return replace(reading, refills=True)
    ends = next((seconds for seconds, precision in meanings if seconds <= window_seconds + precision), None)
    return replace(reading, window_ends_in_seconds=ends)
