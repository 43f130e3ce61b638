"""The things that a provider rate limits, and what it says about them in a reply."""

from dataclasses import dataclass
from typing import Literal

Dimension = Literal["requests", "tokens", "input_tokens", "output_tokens"]
Period = Literal["minute", "day"]


@dataclass(frozen=True)
class LimitReading:
    """What a reply's headers, or an error's text, say of one rate limit."""

    dimension: Dimension
    period: Period = "minute"
    limit: int | None = None  # for each period
    remaining: int | None = None
    coarseness: int = 0  # how far `remaining` may be from the truth, by rounding
    window_ends_in_seconds: float | None = None  # only when the reset header shows a fixed window
    refills: bool = False  # only when the reset header shows a bucket that refills continuously
    holds: int | None = None  # only when the reset header shows a bucket of under half the size that was assumed
    for_key: bool = False  # a project's or a workspace's own limit, inside the organisation's


@dataclass(frozen=True)
class LimitReport:
    """All that one reply says of the rate limits."""

    organisation: str | None = None
    readings: tuple[LimitReading, ...] = ()
