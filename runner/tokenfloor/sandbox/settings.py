"""How a sandbox behaves."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.sandbox.wire import Answer


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 0  # 0 takes any free one

    # The rate limits. None is no limit.
    tokens_per_minute: int | None = None
    input_tokens_per_minute: int | None = None
    output_tokens_per_minute: int | None = None
    requests_per_minute: int | None = None
    burst_seconds: float = 60  # a full bucket holds this much refill
    per_model: bool = False  # each model has the whole allowance to itself
    headers: bool = True  # the limit headers and the organisation's

    latency_seconds: float = 0
    seconds_per_output_token: float = 0
    bytes_per_token: float = 4

    caching: bool = True
    cache_reads_count: bool | None = None  # against the limit; None is yes on Chat Completions, no on Messages
    cache_minimum_tokens: int = 1024
    cache_seconds: float = 300

    respond: Callable[[Json], Answer | str | None] | None = None  # answers a request body; None gets a plain reply

    @property
    def limits(self) -> dict[Dimension, int]:
        stated: dict[Dimension, int | None] = {
            "requests": self.requests_per_minute,
            "tokens": self.tokens_per_minute,
            "input_tokens": self.input_tokens_per_minute,
            "output_tokens": self.output_tokens_per_minute,
        }
        return {dimension: limit for dimension, limit in stated.items() if limit is not None}
