"""Reads the rate limit headers of a reply, in each vendor's dialect."""

import re
from collections.abc import Mapping
from dataclasses import replace

from tokenfloor.core.limits import Dimension, LimitReading, LimitReport
from tokenfloor.providers.parsing import duration_seconds, number, parse_count
from tokenfloor.spec.config import Key
from tokenfloor.vendors import HeaderDialect, Vendor, vendor_of

_DAY_SECONDS = 86400
_PER_PERIOD = re.compile(r"x-ratelimit-(?:limit|remaining)-(tokens|req|requests)-(minute|day)")
_CALLS_AT_ONCE = re.compile(r"concurren|simultaneous|parallel (?:request|call)|(?:requests|calls) in.flight", re.I)
_REQUESTED = re.compile(r"\bRequested:? ~?(\d{1,12})\b")
_ANTHROPIC_ROUNDING = 500
_OPENAI_DIMENSIONS: tuple[Dimension, ...] = ("requests", "tokens")
_ANTHROPIC_DIMENSIONS: tuple[Dimension, ...] = ("requests", "input_tokens", "output_tokens", "tokens")


def read_limits(key: Key, headers: Mapping[str, str], window_seconds: float) -> LimitReport:
    """Read the rate limits. `window_seconds` is the provider's window, or the seconds of refill in its bucket."""
    lowered = {name.lower(): value for name, value in headers.items()}
    vendor = vendor_of(key)
    match vendor.header_dialect or _dialect_in(lowered):
        case "prefixed":
            readings = _prefixed(lowered)
        case "per_meter_with_windows":
            readings = _with_windows(lowered, window_seconds)
        case "per_period":
            readings = _per_period(lowered)
        case "per_meter":
            readings = _per_meter(lowered, vendor, window_seconds)
    organisation = lowered.get("anthropic-organization-id") or lowered.get("openai-organization") or ""
    plausible = 0 < len(organisation) <= 200 and organisation.isprintable()
    return LimitReport(organisation if plausible else None, tuple(readings))


def is_about_calls_at_once(message: str) -> bool:
    """Whether a 429's text speaks of a limit on concurrent calls, which no header shows."""
    return _CALLS_AT_ONCE.search(message) is not None


def requested_amount(message: str) -> int | None:
    """Return the call's charge from a 429's text, where it is given as OpenAI and Groq do: "Requested 89741"."""
    found = _REQUESTED.search(message)
    return int(found[1]) if found else None


def _dialect_in(lowered: Mapping[str, str]) -> HeaderDialect:
    """Guess the dialect from the header names, since a proxy hides who is behind it."""
    if any(name.startswith("anthropic-ratelimit-") for name in lowered):
        return "prefixed"
    if any(name.startswith("x-ratelimit-renewalperiod-") for name in lowered):
        return "per_meter_with_windows"
    return "per_period" if any(_PER_PERIOD.fullmatch(name) for name in lowered) else "per_meter"


def _reading(
    dimension: Dimension, limit: str | None, remaining: str | None, coarseness: int = 1
) -> LimitReading | None:
    most, left = parse_count(limit), parse_count(remaining)
    if (limit is not None and not most) or (most is None and left is None):  # a level beside a bad limit is no better
        return None
    return LimitReading(dimension, limit=most, remaining=left, coarseness=coarseness)


def _openai_reading(lowered: Mapping[str, str], dimension: Dimension, scope: str = "") -> LimitReading | None:
    meter = scope + dimension
    return _reading(dimension, lowered.get(f"x-ratelimit-limit-{meter}"), lowered.get(f"x-ratelimit-remaining-{meter}"))


def _per_meter(lowered: Mapping[str, str], vendor: Vendor, window_seconds: float) -> list[LimitReading]:
    """OpenAI's headers, which most compatible servers copy."""
    readings = []
    for dimension in _OPENAI_DIMENSIONS:
        for scope in ("", "project-"):
            if reading := _openai_reading(lowered, dimension, scope):
                reset = duration_seconds(lowered.get(f"x-ratelimit-reset-{scope}{dimension}"))
                if _is_daily(reading, reset, vendor, window_seconds):
                    reading = replace(reading, period="day")
                elif reset and reading.limit and reading.remaining is not None:
                    holds = round(reading.remaining + reset * reading.limit / 60)
                    is_small = 1 <= holds < reading.limit / 60 * window_seconds / 2
                    reading = replace(reading, reset_seconds=reset, holds=holds if is_small else None)
                readings.append(replace(reading, for_key=True) if scope else reading)
    return readings


def _is_daily(reading: LimitReading, reset: float | None, vendor: Vendor, window_seconds: float) -> bool:
    if vendor.request_headers_are_daily:
        return reading.dimension == "requests"
    if not reset or reading.limit is None or reading.remaining is None or reading.remaining >= reading.limit:
        return False
    # A minute's window can mimic a day's bucket while little is used.
    if not vendor.keeps_buckets and reset <= 2 * max(60, window_seconds):
        return False
    seconds_to_refill_all = reset * reading.limit / (reading.limit - reading.remaining)
    return 0.4 <= seconds_to_refill_all / _DAY_SECONDS <= 1.1


def _per_period(lowered: Mapping[str, str]) -> list[LimitReading]:
    """Mistral's and Cerebras's headers, which end with their period."""
    readings = []
    for what, period in sorted({found.groups() for name in lowered if (found := _PER_PERIOD.fullmatch(name))}):
        limit, remaining = (lowered.get(f"x-ratelimit-{figure}-{what}-{period}") for figure in ("limit", "remaining"))
        if reading := _reading("tokens" if what == "tokens" else "requests", limit, remaining):
            readings.append(replace(reading, period="day") if period == "day" else reading)
    return readings


def _prefixed(lowered: Mapping[str, str]) -> list[LimitReading]:
    """Anthropic's headers."""
    readings: dict[Dimension, LimitReading] = {}
    for dimension in _ANTHROPIC_DIMENSIONS:
        stem = f"anthropic-ratelimit-{dimension.replace('_', '-')}"
        coarseness = 1 if dimension == "requests" else _ANTHROPIC_ROUNDING
        if reading := _reading(dimension, lowered.get(f"{stem}-limit"), lowered.get(f"{stem}-remaining"), coarseness):
            readings[dimension] = reading
    parts = [reading for reading in readings.values() if reading.dimension in ("input_tokens", "output_tokens")]
    if parts and (both := readings.pop("tokens", None)):
        # It is the sum of the two or a copy of one, unless a workspace is held to less.
        copied = any((part.limit, part.remaining) == (both.limit, both.remaining) for part in parts)
        if both.limit and both.limit < sum(part.limit or 0 for part in parts) and not copied:
            readings["tokens"] = replace(both, for_key=True)
    return list(readings.values())


def _with_windows(lowered: Mapping[str, str], window_seconds: float) -> list[LimitReading]:
    """Azure's headers: OpenAI's names, for what may be a bucket or a fixed window."""
    readings = []
    for dimension in _OPENAI_DIMENSIONS:
        reading = _openai_reading(lowered, dimension)
        if reading is None or (dimension == "requests" and reading.limit is None):
            continue  # with no limit beside it, the count of requests may be that of a slice of the minute
        period = parse_count(lowered.get(f"x-ratelimit-renewalperiod-{dimension}")) or 60
        if period == 60:
            readings.append(_with_shape(reading, lowered.get(f"x-ratelimit-reset-{dimension}"), window_seconds))
        elif reading.limit and period < 60:
            readings.append(LimitReading(dimension, limit=reading.limit * 60 // period, coarseness=1))
    # A window passes for a bucket whenever the part used equals the part left, but not on two meters at once.
    if any(reading.window_ends_in_seconds is not None for reading in readings):
        return [replace(reading, refills=False) for reading in readings]
    return readings


def _with_shape(reading: LimitReading, reset: str | None, window_seconds: float) -> LimitReading:
    """Tell a bucket from a fixed window: a bucket's reset is the time to refill what was used."""
    if reading.limit is None or reading.remaining is None:
        return reading
    rate = reading.limit / 60
    used = rate * window_seconds - reading.remaining
    # Each meaning that the header may have, likeliest first, as (seconds, precision).
    if (exact := duration_seconds(reset)) is not None:
        meanings, reading = [(exact, 0.002)], replace(reading, reset_seconds=exact or None)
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
