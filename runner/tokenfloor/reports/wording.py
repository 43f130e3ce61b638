"""Figures and other people's text, made fit to print."""

import re
from decimal import Decimal

# Control codes, line separators, and the marks that turn the direction of writing.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """With whatever a terminal would obey spelt out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, most: int = 400) -> str:
    line = inert(" ".join(text.split()))
    return line if len(line) <= most else f"{line[: most - 3]}..."


def dollars(cost: Decimal | None) -> str:
    """Never fewer than two significant digits."""
    if cost is None:
        return "unknown"
    return f"${cost:,.{max(2, 1 - cost.adjusted()) if cost else 2}f}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes} min {whole:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def percent(part: int, whole: int) -> str:
    """Only all is 100%, and only none is 0%."""
    share = 100 * part / whole
    return f"{min(99.9, max(0.1, share)) if 0 < part < whole else share:.3g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
