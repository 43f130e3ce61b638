"""Measured figures in words, as reports and comparisons both give them."""

from tokenfloor.analysis import Estimate, Rate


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
