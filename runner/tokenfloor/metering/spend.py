"""The most that a call can cost, which is held against the spend caps until it is answered."""

from datetime import UTC, datetime
from decimal import Decimal

from tokenfloor.core.price import MILLION, Price
from tokenfloor.core.record import Json
from tokenfloor.core.request import Request
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import format_of
from tokenfloor.ratelimit.route import Route
from tokenfloor.store import keys
from tokenfloor.store.totals import pico

# No token is shorter than a byte. On top come what a provider adds, such as its instructions for tool use, and media.
FRAMING_TOKENS = 1_000
MEDIA_FACTOR = 4


def worst_usage(request: Request, route: Route, earlier: Usage | None) -> Usage:
    size = request.size
    kept_by_provider = earlier.input_tokens + earlier.output_tokens if size.continues and earlier else 0
    most_output = size.max_tokens or route.model.max_output_tokens * size.choices
    return Usage(
        input_tokens=size.prompt_bytes + FRAMING_TOKENS + MEDIA_FACTOR * size.media_tokens + kept_by_provider,
        output_tokens=most_output if format_of(request.api).generates else 0,
    )


def stake(route: Route, price: Price | None, worst: Usage) -> Json:
    """For store/lua/lib/spend.lua. Without a price there is no amount, and no cap lets it through."""
    held: Json = {"month": keys.month_spend(route.own_credential, datetime.now(UTC))}
    if route.key.monthly_cap_usd is not None:
        held["month_cap"] = pico(route.key.monthly_cap_usd)
    return held if price is None else held | {"pico": pico(_dearest(price, worst)) + 1}


def _dearest(price: Price, worst: Usage) -> Decimal:
    tiers = [price, *(tier.price for tier in price.tiers if worst.input_tokens > tier.above_input_tokens)]
    inward = max(rate for tier in tiers for rate in (tier.input, tier.cache_read, tier.cache_write) if rate is not None)
    return (worst.input_tokens * inward + worst.output_tokens * max(tier.output for tier in tiers)) / MILLION
