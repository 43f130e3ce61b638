"""A model's price: the config's, or else the one that ships in genai-prices."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from tokenfloor.core.price import Price, Tier
from tokenfloor.spec.config import Key, Model
from tokenfloor.vendors import bills_cache_writes

CACHE_WRITE_PREMIUM = Decimal("1.25")
_RELEASE_SUFFIX = re.compile(r"(?:[-@]20\d\d-?\d\d-?\d\d|-latest)$")


def price_of(key: Key, model: Model) -> Price | None:
    """None when it is unknown."""
    price = _listed(key.base_url, model.name.lower()) if model.price is None else model.price
    if price and price.cache_write is None and bills_cache_writes(key, model.name):
        return price.model_copy(update={"cache_write": price.input * CACHE_WRITE_PREMIUM})
    return price


@cache
def _listed(base_url: str, name: str) -> Price | None:
    """The seller is known by its address: a local server may give any model any name."""
    if not base_url.startswith("https://"):
        return None
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    sellers = get_snapshot().providers
    seller = next((s for s in sellers if _is_at(s.api_pattern, base_url)), None)
    listing = seller.find_model(name, all_providers=sellers) if seller else None
    names = {name, _RELEASE_SUFFIX.sub("", name)}
    if listing is None or not (listing.id.lower() in names or _spells_out(listing.match, names)):
        return None
    # One price holds for a whole run, so where it moves with the hour, take the dearest.
    today = datetime.now(UTC)
    hourly = [_price(vars(listing.get_prices(today.replace(hour=hour)))) for hour in range(24)]
    return max(filter(None, hourly), key=lambda price: price.input, default=None)


def _is_at(pattern: str, base_url: str) -> bool:
    """The library's patterns match the start of an address, and so a host that merely begins like the seller's."""
    found = re.match(pattern, base_url)
    return found is not None and (found[0][-1] in "/.:" or base_url[found.end() :][:1] in ("", "/", ":"))


def _spells_out(rule: Any, names: set[str]) -> bool:
    """Whether a match rule has one of the names in full. The library also takes any name that only starts so."""
    ((kind, value),) = vars(rule).items()
    if kind in ("or_", "and_"):
        return any(_spells_out(part, names) for part in value)
    if kind == "regex":
        return ".*" not in value and any(re.fullmatch(value, name) for name in names)
    return value.lower() in names


def _price(listed: dict[str, Any]) -> Price | None:
    rates = {kind: listed.get(f"{kind}_mtok") for kind in ("input", "output", "cache_read", "cache_write")}
    if rates["input"] is None or rates["output"] is None:
        return None

    def above(tokens: int) -> dict[str, Any]:
        return {kind: _rate_above(rate, tokens) for kind, rate in rates.items()}

    starts = sorted({tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())})
    tiers = tuple(Tier(above_input_tokens=start, price=Price(**above(start))) for start in starts)
    return Price(**above(-1), tiers=tiers)


def _rate_above(rate: Any, tokens: int) -> Decimal | None:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
    found: Decimal | None = reached[-1] if reached else getattr(rate, "base", rate)
    return found
