"""Estimates a call's usage before it is sent: the likely one for the rate limiter, and the worst for spend caps."""

import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from tokenfloor.core.price import MILLION, Price
from tokenfloor.core.prompt import Request, Size
from tokenfloor.core.record import Json
from tokenfloor.core.tokens import BYTES_PER_TOKEN, HIGH_TOKENS_PER_BYTE
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import format_of
from tokenfloor.ratelimit.route import Route
from tokenfloor.store import keys
from tokenfloor.store.totals import pico

FIRST_OUTPUT_TOKENS = 500
TINY_CAP_TOKENS = 16  # the lowest output cap that every API accepts
CACHE_WARM_SECONDS = 270
_DECAY = 0.9  # the weight that a running average keeps when a new reply is added

# No token is shorter than a byte. On top come what a provider adds, such as its instructions for tool use, and media.
FRAMING_TOKENS = 1_000
MEDIA_FACTOR = 4


def weight(size: Size) -> int:
    """Return a request's size, as the bytes of English that have about as many tokens."""
    return size.prompt_bytes + size.script_bytes + BYTES_PER_TOKEN * size.media_tokens


@dataclass(frozen=True)
class PreviousCall:
    """The last call of the same role in the same conversation, which this one most likely extends."""

    weight: int
    usage: Usage
    sent_at: float

    def cached_for(self, size: Size) -> int:
        warm = time.monotonic() - self.sent_at < CACHE_WARM_SECONDS and weight(size) >= self.weight
        return self.usage.cache_read_tokens + self.usage.cache_write_tokens if warm else 0


class UsageEstimator:
    """Estimates the usage of one role's calls to one model, from their size and from what earlier replies reported."""

    def __init__(self) -> None:
        self._tokens = self._weight = 0.0
        self._output: float | None = None
        self._cache_hit_rate = 0.5  # how much of what should have been cached was

    @property
    def _ratio(self) -> float | None:
        return self._tokens / self._weight if self._weight else None

    def likely(self, size: Size, previous: PreviousCall | None) -> Usage:
        """Estimate the usage to reserve. It is a little high, so that settling is mostly a refund."""
        ratio = self._ratio * 1.03 if self._ratio else HIGH_TOKENS_PER_BYTE
        # Until a reply shows the tokenizer, allow for an older one, which makes more tokens of other scripts.
        tokens = ratio * (weight(size) if self._ratio else max(weight(size), size.prompt_bytes))
        if previous and size.continues:
            tokens += previous.usage.input_tokens + previous.usage.output_tokens
        elif previous and weight(size) >= previous.weight:
            tokens = previous.usage.input_tokens + ratio * (weight(size) - previous.weight)
        cached = previous.cached_for(size) * self._cache_hit_rate if previous else 0
        output = FIRST_OUTPUT_TOKENS if self._output is None else self._output * 1.1
        return Usage(
            input_tokens=math.ceil(tokens),
            cache_read_tokens=int(min(cached, tokens)),
            output_tokens=math.ceil(
                min(output * size.choices, math.inf if size.max_tokens is None else size.max_tokens)
            ),
        )

    def input_tokens(self, size: Size, previous: PreviousCall | None) -> int:
        """Estimate the input of a call whose usage was never reported."""
        carried = previous.usage.input_tokens + previous.usage.output_tokens if previous and size.continues else 0
        return carried + math.ceil((self._ratio or 1 / BYTES_PER_TOKEN) * weight(size))

    def least(self, size: Size, previous: PreviousCall | None) -> Usage:
        """Return the usage that is certain, by which a call is refused as too large. In doubt, the provider decides."""
        maybe_cached = previous.usage.input_tokens + previous.usage.output_tokens if previous else 0
        return Usage(input_tokens=size.least_tokens, cache_read_tokens=min(size.least_tokens, maybe_cached))

    def learn(self, size: Size, previous: PreviousCall | None, usage: Usage) -> None:
        if not size.media_tokens and not size.continues:  # their bytes say nothing of their tokens
            self._tokens = self._tokens * _DECAY + usage.input_tokens
            self._weight = self._weight * _DECAY + weight(size)
        if not 0 < (size.max_tokens or 0) <= TINY_CAP_TOKENS:  # or it says nothing of how long replies are
            output = usage.output_tokens / size.choices
            self._output = _blend(self._output or output, output)
        if previous and (expected := previous.cached_for(size)):
            self._cache_hit_rate = _blend(self._cache_hit_rate, min(1, usage.cache_read_tokens / expected))


def _blend(old: float, new: float) -> float:
    return old * _DECAY + new * (1 - _DECAY)


def worst_usage(request: Request, route: Route, earlier: Usage | None) -> Usage:
    """Return the most that a call can use."""
    size = request.size
    kept_by_provider = earlier.input_tokens + earlier.output_tokens if size.continues and earlier else 0
    max_output = size.max_tokens or route.model.max_output_tokens * size.choices
    return Usage(
        input_tokens=size.prompt_bytes + FRAMING_TOKENS + MEDIA_FACTOR * size.media_tokens + kept_by_provider,
        output_tokens=max_output if format_of(request.api).generates else 0,
    )


def cost_reservation(route: Route, price: Price | None, worst: Usage) -> Json:
    """Return the worst cost of a call, which store/lua/lib/spend.lua holds against the spend caps until it ends.

    Without a price there is no amount, and no cap lets the call through.
    """
    held: Json = {
        "month": keys.month_spend(route.own_credential, now := datetime.now(UTC)),
        "named_month": keys.month_spend(route.own_name, now),
    }
    if route.key.monthly_cap_usd is not None:
        held["month_cap"] = pico(route.key.monthly_cap_usd)
    return held if price is None else held | {"pico": pico(_highest_cost(price, worst)) + 1}


def _highest_cost(price: Price, worst: Usage) -> Decimal:
    tiers = [price, *(tier.price for tier in price.tiers if worst.input_tokens > tier.above_input_tokens)]
    input_rate = max(
        rate for tier in tiers for rate in (tier.input, tier.cache_read, tier.cache_write) if rate is not None
    )
    return (worst.input_tokens * input_rate + worst.output_tokens * max(tier.output for tier in tiers)) / MILLION
