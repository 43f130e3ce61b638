"""Prices, and the cost of a usage at a price. Money is exact, in Decimal."""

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

    def at(self, input_tokens: int) -> "Price":
        """Return the price for a prompt of this length."""
        return next((tier.price for tier in reversed(self.tiers) if input_tokens > tier.above_input_tokens), self)

    def cost(self, usage: Usage, calls: int = 1) -> Decimal:
        """Compute the cost in USD. A prompt's length decides the tier, so several calls are taken as equally long."""
        price = self.at(usage.input_tokens // calls)
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        return (
            usage.fresh_tokens * price.input
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.output_tokens * price.output
        ) / MILLION


class Tier(Record):
    """The price of every token of a call whose prompt is longer than the threshold."""

    above_input_tokens: int
    price: Price


Price.model_rebuild()
