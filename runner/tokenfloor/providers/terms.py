"""What a reply shows of its price, beyond the plain counts of tokens."""

from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.core.money import MILLION, Price
from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.providers.documents import as_object, as_objects, as_text
from tokenfloor.providers.usage import count_of

_ONE_HOUR_WRITE, _TWELVE_HOUR_WRITE, _US_ONLY = Decimal(2), Decimal("2.5"), Decimal("1.1")
_PLAIN_TIERS = ("", "auto", "default", "standard", "on_demand")
_HOSTED_TOOLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")


@dataclass(frozen=True)
class Terms:
    lasting_write_tokens: int = 0  # the cache writes that are kept for longer
    lasting_write_factor: Decimal = Decimal(1)  # times the input price
    factor: Decimal = Decimal(1)  # on the whole call
    unpriced: tuple[str, ...] = ()  # what changes the bill by an amount that we do not know

    def cost(self, price: Price, usage: Usage) -> Decimal:
        rates = price.at(usage.input_tokens)
        plain_write = rates.input if rates.cache_write is None else rates.cache_write
        lasting = min(self.lasting_write_tokens, usage.cache_write_tokens)
        extra = lasting * (rates.input * self.lasting_write_factor - plain_write) / MILLION if lasting else 0
        return (price.cost(usage) + extra) * self.factor


def read_terms(document: Json) -> Terms:
    counts = as_object(document.get("usage"))
    inward = as_object(counts.get("input_tokens_details") or counts.get("prompt_tokens_details"))
    outward = as_object(counts.get("output_tokens_details") or counts.get("completion_tokens_details"))
    hour = count_of(as_object(counts.get("cache_creation")), "ephemeral_1h_input_tokens")
    half_day = count_of(as_object(inward.get("cache_write_tokens_details")), "ttl_12h_tokens")
    tier = as_text(document.get("service_tier") or counts.get("service_tier"))
    hosted = any(as_object(counts.get("server_tool_use")).values())
    hosted = hosted or any(item.get("type") in _HOSTED_TOOLS for item in as_objects(document.get("output")))
    unpriced = {
        f"the service tier {tier[:20]!r}": tier not in _PLAIN_TIERS,
        "fast mode": counts.get("speed") == "fast",
        "the provider's own tools": hosted,
        "audio": count_of(inward, "audio_tokens") or count_of(outward, "audio_tokens"),
    }
    return Terms(
        lasting_write_tokens=hour or half_day,
        lasting_write_factor=_ONE_HOUR_WRITE if hour else _TWELVE_HOUR_WRITE,
        factor=_US_ONLY if counts.get("inference_geo") == "us" else Decimal(1),
        unpriced=tuple(what for what, applies in unpriced.items() if applies),
    )
