"""Figures and other people's text, made fit to print."""

import re
from decimal import Decimal

from tokenfloor.analysis import Estimate, Rate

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


def code_span(text: str) -> str:
    """Only in a code span does GitHub leave alone links, mentions and markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {inert(text)} {fence}" if "`" in text else f"`{inert(text)}`"


def share(value: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{min(0.999, max(0.001, value)):.1%}" if 0 < value < 1 else f"{value:.0%}"


def share_between(found: Estimate) -> str:
    return f"{share(found.low)} to {share(found.high)}"


def share_with_interval(found: Estimate | None) -> str:
    return f"{share(found.value)} ({share_between(found)})" if found else "-"


def figure_with_interval(found: Estimate | None, form: str = ".2f") -> str:
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})" if found else "-"


def interval_of(rate: Rate) -> Estimate | None:
    if rate.value is None or rate.low is None or rate.high is None:
        return None
    return Estimate(value=rate.value, low=rate.low, high=rate.high, scenarios=rate.scenarios)


def rate_in_words(rate: Rate) -> str:
    found = interval_of(rate)
    return share_with_interval(found) if found else "none graded"


def counts_in_words(rate: Rate) -> str:
    words = f"{rate.passed:,} passed, {rate.failed:,} failed, {rate.errored:,} errored, {rate.unscored:,} unscored"
    return words + (f", {rate.ungraded:,} ungraded" if rate.ungraded else "")


def latency_in_words(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
