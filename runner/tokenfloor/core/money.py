"""Exact prices and costs."""

from decimal import Decimal

from tokenfloor.core.record import Record
from tokenfloor.core.usage import Usage

MILLION = 1_000_000


class Price(Record):
    """USD for a million tokens. A cache price that is not given is the input price."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    tiers: tuple["Tier", ...] = ()  # dearer prices for long prompts, lowest threshold first

    def cost(self, usage: Usage) -> Decimal:
        """Of one call, since the length of its own prompt decides the tier."""
        for tier in reversed(self.tiers):
            if usage.input_tokens > tier.above_input_tokens:
                return tier.price.cost(usage)
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        return (
            usage.fresh_tokens * self.input
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.output_tokens * self.output
        ) / MILLION


class Tier(Record):
    """The price of every token of a call whose prompt is longer than the threshold."""

    above_input_tokens: int
    price: Price


Price.model_rebuild()
