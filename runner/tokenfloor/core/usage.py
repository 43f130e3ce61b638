"""Token counts, in one shape for every provider."""

from typing import Literal

from tokenfloor.core.record import Record

Role = Literal["agent", "user", "judge"]
ROLES: tuple[Role, ...] = ("agent", "user", "judge")


class Usage(Record):
    input_tokens: int = 0  # all input: cache reads and writes are part of it
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0  # reasoning is part of it

    @property
    def fresh_tokens(self) -> int:
        """Input that was neither read from a cache nor written to one."""
        return max(0, self.input_tokens - self.cache_read_tokens - self.cache_write_tokens)

    @property
    def uncached(self) -> "Usage":
        return Usage(input_tokens=self.input_tokens, output_tokens=self.output_tokens)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields})
