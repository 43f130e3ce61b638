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

    def cost(self, usage: Usage) -> Decimal:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        return (
            usage.fresh_tokens * self.input
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.output_tokens * self.output
        ) / MILLION
