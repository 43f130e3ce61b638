"""Finds a model's price, and computes what one call cost, with whatever its reply says changes the bill."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from tokenfloor.core.price import MILLION, Price, Tier
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.providers.parsing import as_object, as_objects, as_text
from tokenfloor.providers.usage import count_of
from tokenfloor.spec.config import Key, Model
from tokenfloor.vendors import bills_cache_writes

CACHE_WRITE_PREMIUM = Decimal("1.25")
_RELEASE_SUFFIX = re.compile(r"(?:[-@]20\d\d-?\d\d-?\d\d|-latest)$")
# An id on Bedrock: perhaps an ARN's start and a geography, then the maker and model, and perhaps a version.
_BEDROCK_ID = re.compile(r"(?:arn:.*/)?((?:us|us-gov|eu|apac|au|jp|ca|in)\.)?([a-z]+\..+?)(-v\d+)?(:\d+)?")

ONE_HOUR_WRITE, _TWELVE_HOUR_WRITE, _US_ONLY = Decimal(2), Decimal("2.5"), Decimal("1.1")
_PLAIN_TIERS = ("", "auto", "default", "standard", "on_demand")
_DEARER_TIERS = ("priority", "fast")
_TIER_FIELDS = {"service_tier": "", "speed": "", "serviceTier": "type", "performanceConfig": "latency"}
FAST_MODE, HOSTED_TOOLS, AUDIO = "fast mode", "the provider's own tools", "audio"  # what a cost may leave out
_UNBILLED_REFUSALS = ("", "cyber", "cryptanalysis", "general_harms")  # so a category that is new counts as billed
_TICKS_IN_A_DOLLAR = 10**10
_MAX_USD = 10_000  # no call costs this much, so such a figure is in some other unit
_HOSTED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")


def price_of(key: Key, model: Model) -> Price | None:
    """Return a model's price: the config's, or else the one in genai-prices. None when it is unknown."""
    price = _listed(key.base_url, model.name.lower().removeprefix("models/")) if model.price is None else model.price
    if price and price.cache_write is None and bills_cache_writes(key, model.name):
        return price.model_copy(update={"cache_write": price.input * CACHE_WRITE_PREMIUM})
    return price


def dearer_tier_field(fields: Json) -> str | None:
    """Return the name of the request's field that asks for a tier above the listed price, if one does."""
    for name, inner in _TIER_FIELDS.items():
        if as_object(fields.get(name)).get(inner, fields.get(name)) in (*_DEARER_TIERS, "optimized"):
            return name
    return None


def scaled(price: Price, factor: Decimal) -> Price:
    """Multiply every rate of a price, in its long-prompt tiers too."""
    rates = {name: usd * factor for name, usd in price if isinstance(usd, Decimal)}
    tiers = tuple(tier.model_copy(update={"price": scaled(tier.price, factor)}) for tier in price.tiers)
    return price.model_copy(update=rates | {"tiers": tiers})


@cache
def _listed(base_url: str, name: str) -> Price | None:
    """Look a price up by the address as well as the name, since a local server may give any model any name."""
    if not base_url.startswith("https://"):
        return None
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    sellers = get_snapshot().providers
    seller = next((s for s in sellers if _is_at(s.api_pattern, base_url)), None)
    listing = seller.find_model(name, all_providers=sellers) if seller else None
    names = {name, _RELEASE_SUFFIX.sub("", name)}
    if found := _BEDROCK_ID.fullmatch(name):
        geography, model, version, minor = found.groups("")
        names |= {start + model + end for start in ("", geography) for end in ("", version, version + minor)}
        names |= {_RELEASE_SUFFIX.sub("", each) for each in names}
    if listing is None or not (listing.id.lower() in names or _spells_out(listing.match, names)):
        return None
    # One price holds for a whole run, so where it moves with the hour, take the dearest.
    today = datetime.now(UTC)
    hourly = [_price(vars(listing.get_prices(today.replace(hour=hour)))) for hour in range(24)]
    return max(filter(None, hourly), key=lambda price: price.input, default=None)


def _is_at(pattern: str, base_url: str) -> bool:
    """Whether an address is the seller's. The library's patterns also match a host that only begins like it."""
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


@dataclass(frozen=True)
class Bill:
    """What one call cost, in USD."""

    cost: Decimal | None  # None when it is unknown
    uncached_cost: Decimal | None
    unpriced: tuple[str, ...] = ()  # what the cost takes no account of


@dataclass(frozen=True)
class PriceModifiers:
    """What a reply says that changes its cost: a stated cost, a service tier, longer caching or a region."""

    stated: Decimal | None = None  # the cost in USD, where the reply itself settles it
    tier: str = ""  # of service, unless it is the plain one
    lasting_write_tokens: int = 0  # the cache writes that are kept for longer
    lasting_write_factor: Decimal = Decimal(1)  # times the input price
    factor: Decimal = Decimal(1)  # on the whole call
    unpriced: tuple[str, ...] = ()  # what changes the bill by an amount that we do not know

    @property
    def on_dearer_tier(self) -> bool:
        """Whether the call cost more than the listed price, by an amount that its reply does not state."""
        return self.stated is None and (self.tier in _DEARER_TIERS or FAST_MODE in self.unpriced)

    def bill(self, price: Price | None, usage: Usage, flex_factor: Decimal | None = None) -> Bill:
        """Compute the cost of a call. `flex_factor` is what the flex tier does to this price, if that is known."""
        if self.stated == 0 or (self.stated is not None and usage == usage.uncached):
            return Bill(self.stated, self.stated)
        if price is None:
            return Bill(self.stated, None, self._unpriced(None))
        discount = flex_factor if self.tier == "flex" else None
        cost, uncached = (self.cost(price, counts) * (discount or 1) for counts in (usage, usage.uncached))
        if self.stated is not None:
            return Bill(self.stated, self.stated + uncached - cost)
        return Bill(cost, uncached, self._unpriced(discount))

    def cost(self, price: Price, usage: Usage) -> Decimal:
        rates = price.at(usage.input_tokens)
        plain_write = rates.input if rates.cache_write is None else rates.cache_write
        lasting = min(self.lasting_write_tokens, usage.cache_write_tokens)
        extra = lasting * (rates.input * self.lasting_write_factor - plain_write) / MILLION if lasting else 0
        return (price.cost(usage) + extra) * self.factor

    def _unpriced(self, discount: Decimal | None) -> tuple[str, ...]:
        if self.stated is not None:
            return ()
        return (f"the service tier {self.tier!r}", *self.unpriced) if self.tier and not discount else self.unpriced


def read_price_modifiers(document: Json) -> PriceModifiers:
    """Read a reply in one of OpenAI's or Anthropic's formats, whose fields proxies mix."""
    counts = as_object(document.get("usage"))
    inward = as_object(counts.get("input_tokens_details") or counts.get("prompt_tokens_details"))
    outward = as_object(counts.get("output_tokens_details") or counts.get("completion_tokens_details"))
    hour = count_of(as_object(counts.get("cache_creation")), "ephemeral_1h_input_tokens")
    half_day = count_of(as_object(inward.get("cache_write_tokens_details")), "ttl_12h_tokens")
    tier = as_text(document.get("service_tier") or counts.get("service_tier"))
    hosted = any(as_object(counts.get("server_tool_use")).values())
    hosted = hosted or any(item.get("type") in _HOSTED_CALLS for item in as_objects(document.get("output")))
    unpriced = {
        "another model's price, as advisor or fallback": any(
            part.get("model") not in (None, document.get("model")) for part in as_objects(counts.get("iterations"))
        ),
        FAST_MODE: counts.get("speed") == "fast",
        HOSTED_TOOLS: hosted,
        AUDIO: count_of(inward, "audio_tokens") or count_of(outward, "audio_tokens"),
    }
    return PriceModifiers(
        stated=Decimal(0) if _is_unbilled_refusal(document) else _stated_cost(counts),
        tier="" if tier in _PLAIN_TIERS else tier[:20],
        lasting_write_tokens=hour or half_day,
        lasting_write_factor=ONE_HOUR_WRITE if hour else _TWELVE_HOUR_WRITE,
        factor=_US_ONLY if counts.get("inference_geo") == "us" else Decimal(1),
        unpriced=tuple(what for what, applies in unpriced.items() if applies),
    )


def _is_unbilled_refusal(document: Json) -> bool:
    """Whether Anthropic refused before any output, in a category for which it reports tokens and bills none."""
    counts = as_object(document.get("usage"))
    wrote = count_of(counts, "output_tokens") or any(
        block.get("type") != "text" or block.get("text") for block in as_objects(document.get("content"))
    )
    category = as_text(as_object(document.get("stop_details")).get("category"))
    return document.get("stop_reason") == "refusal" and not wrote and category in _UNBILLED_REFUSALS


def _stated_cost(counts: Json) -> Decimal | None:
    """OpenRouter's `cost`, Perplexity's `cost.total_cost`, xAI's ticks or DeepInfra's `estimated_cost`."""
    cost = counts.get("cost", counts.get("estimated_cost"))
    usd = _amount(as_object(cost).get("total_cost", cost))
    if usd is None and (ticks := _amount(counts.get("cost_in_usd_ticks"))):
        usd = ticks / _TICKS_IN_A_DOLLAR
    if counts.get("is_byok") is True:  # `cost` is then only OpenRouter's fee, and the upstream provider bills the rest
        upstream = _amount(as_object(counts.get("cost_details")).get("upstream_inference_cost"))
        usd = upstream + (usd or 0) if upstream else None
    # Resellers write 0 where they do not know. OpenRouter, which shows itself by `is_byok`, means it.
    meant = bool(usd) or "is_byok" in counts
    return usd if usd is not None and meant and usd < _MAX_USD else None


def _amount(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
        return None
    return Decimal(str(value))
