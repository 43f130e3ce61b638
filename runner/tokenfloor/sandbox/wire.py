"""What the wire formats have in common."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.meter import Meter
from tokenfloor.sandbox.request import Request

Meters = Mapping[Dimension, Meter]


@dataclass(frozen=True)
class Answer:
    """What the model says. Each tool call is a name and its arguments."""

    text: str = ""
    tool_calls: Sequence[tuple[str, Json]] = ()


@dataclass(frozen=True)
class Raw:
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
class Shortfall:
    """The rate limit that a request did not fit in, for its 429."""

    account: str
    model: str
    dimension: Dimension
    meter: Meter
    requested: int
    wait_seconds: float | None  # None when it can never fit


class Wire(Protocol):
    """The server's side of one API: its replies, errors, rate limit headers and charging rule."""

    explicit_cache: bool
    cache_reads_count: bool
    writes: bool  # whether a reply has output tokens

    def check(self, request: Request) -> None:
        """Raises ValueError for what this provider would not accept."""

    def tokens_charged(self, request: Request, input_tokens: int, output_tokens: int) -> tuple[int, int]:
        """What the combined token limit loses at admission, and at the end."""

    def limit_headers(self, account: str, meters: Meters) -> dict[str, str]: ...

    def wrong_secret(self, secret: str) -> Raw: ...

    def bad_request(self, reason: str) -> Raw: ...

    def refusal(self, shortfall: Shortfall) -> Raw: ...

    def whole(self, completion: Completion) -> Json: ...

    def events(self, completion: Completion, body: Json) -> Iterator[str]: ...
