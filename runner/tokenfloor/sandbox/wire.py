"""What the sandbox's APIs share: the `Wire` protocol, the values that pass through it, and the token bucket."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from aiolimiter import AsyncLimiter

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.request import Request

# Output is charged after the fact and may overdraw the bucket. AsyncLimiter knows no debt, so it is given this much
# more room than the bucket has, and the last of that room counts as below zero.
OVERDRAFT = 10_000_000


class TokenBucket:
    """One rate limit of one account."""

    def __init__(self, per_minute: int, burst_seconds: float) -> None:
        self.per_minute = per_minute
        self._per_second = per_minute / 60
        self.capacity = max(1.0, self._per_second * burst_seconds)
        room = self.capacity + OVERDRAFT
        self._limiter = AsyncLimiter(room, room / self._per_second)

    def remaining(self) -> float:
        """Return what is left, negative when overdrawn. It bisects: the limiter says only whether an amount fits."""
        fits, too_much = 0.0, self._limiter.max_rate
        if self._limiter.has_capacity(too_much):
            return self.capacity
        while too_much - fits > 1e-4:
            middle = (fits + too_much) / 2
            if self._limiter.has_capacity(middle):
                fits = middle
            else:
                too_much = middle
        return too_much - OVERDRAFT

    def seconds_until(self, amount: float) -> float:
        return max(0.0, (amount - self.remaining()) / self._per_second)

    async def take(self, amount: int) -> None:
        """Take from the bucket. This never yields to the event loop, so a check and the take after it are atomic."""
        if amount:
            await self._limiter.acquire(amount)


Buckets = Mapping[Dimension, TokenBucket]


@dataclass(frozen=True)
class Answer:
    """What the model says. Each tool call is a name and its arguments."""

    text: str = ""
    tool_calls: Sequence[tuple[str, Json]] = ()


@dataclass(frozen=True)
class RawResponse:
    """A whole HTTP response."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Json | str = ""


@dataclass(frozen=True)
class Completion:
    """An answer, cut to the request's `max_tokens`, with its usage."""

    number: int
    model: str
    text: str
    tool_calls: tuple[ToolCall, ...]
    cut_off: bool
    usage: Usage
    body: Json  # of the request

    @property
    def words(self) -> list[str]:
        """The text in the pieces in which it is streamed."""
        return re.findall(r"\S+\s*|\s+", self.text)


@dataclass(frozen=True)
class ExceededLimit:
    """The rate limit that a request did not fit in, for its 429."""

    account: str
    model: str
    dimension: Dimension
    bucket: TokenBucket
    requested: int
    wait_seconds: float | None  # None when it can never fit


class Wire(Protocol):
    """The server's side of one API: its replies, errors, rate limit headers and charging rule."""

    explicit_cache: bool
    cache_reads_count: bool
    has_output: bool  # whether a reply has output tokens

    def read(self, body: Json) -> Request:
        """Parse a request. Raises as `read_request` does, and ValueError for what this provider would not accept."""

    def tokens_charged(self, request: Request, input_tokens: int, output_tokens: int) -> tuple[int, int]:
        """Return what counts against the combined token limit at admission, and at the end."""

    def limit_headers(self, account: str, buckets: Buckets) -> dict[str, str]: ...

    def wrong_secret(self, secret: str) -> RawResponse: ...

    def bad_request(self, reason: str) -> RawResponse: ...

    def rate_limit_error(self, exceeded: ExceededLimit) -> RawResponse: ...

    def response_body(self, completion: Completion) -> Json: ...

    def events(self, completion: Completion, body: Json) -> Iterator[str]: ...
