"""The things that a provider rate limits, what a reply says of them, and what `keys list --json` prints."""

from dataclasses import dataclass
from typing import Literal

from tokenfloor.core.record import Record
from tokenfloor.core.summary import Dollars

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
    reset_seconds: float | None = None  # until the whole limit is free again; only when the header is exact
    refills: bool = False  # only when the reset header shows a bucket that refills continuously
    holds: int | None = None  # only when the reset header shows a bucket of under half the size that was assumed
    for_key: bool = False  # a project's or a workspace's own limit, inside the organisation's


@dataclass(frozen=True)
class LimitReport:
    """All that one reply says of the rate limits."""

    organisation: str | None = None
    readings: tuple[LimitReading, ...] = ()


class ModelLimits(Record):
    """The rate limits of one model on a key."""

    model: str
    stated: dict[str, int]  # by the config's names, such as tokens_per_minute
    found: dict[str, int]  # from the provider, when the key was last used


class Probe(Record):
    """The result of one small call that tests a key."""

    model: str
    error: str | None = None
    cost_usd: Dollars | None = None


class KeyFacts(Record):
    key: str
    provider: str
    base_url: str
    secret: str  # where it comes from, and whether it is there; never the secret
    organisation: str | None = None
    shares_with: tuple[str, ...] = ()
    held_to: dict[str, int]
    models: tuple[ModelLimits, ...] = ()
    probe: Probe | None = None
