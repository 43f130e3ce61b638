"""What the metered call is given to do: the parts that differ between our own prompts and an agent's requests."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from tokenfloor.core.errors import CallFailed, TokenfloorError
from tokenfloor.core.request import Request
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.transport import Exchange, Tap
from tokenfloor.metering.watch import Watch
from tokenfloor.providers.refusals import Refusal
from tokenfloor.providers.terms import Terms
from tokenfloor.providers.workarounds import workaround_for
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import KeyUnusable

Result = TypeVar("Result")


class MalformedOutput(CallFailed):
    """The provider could not parse what its model wrote, such as a tool call. That is the model's failure."""


@dataclass(frozen=True)
class Purpose:
    role: Role
    turn: int
    step: str  # the checkpoint that this call's reply goes into
    rank: Callable[[], float] = float  # asked anew for each attempt


@dataclass(frozen=True)
class Receipt(Generic[Result]):
    result: Result
    journal: str | None  # None for a reply that must not be replayed
    usage: Usage | None  # as far as the provider reported it
    written_bytes: int
    terms: Terms
    cut: str = ""  # why a stream ended early


class Errand(ABC, Generic[Result]):
    def __init__(self) -> None:
        self.watch = Watch()

    @abstractmethod
    def request(self, route: Route, workarounds: frozenset[str]) -> Request: ...

    @abstractmethod
    def recall(self, request: Request, journalled: str) -> Result: ...

    @abstractmethod
    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[Result]:
        """Of a 200. Raises UnreadableReply or NoAnswer when it holds no reply."""

    def headers(self, ours: Mapping[str, str]) -> Mapping[str, str]:
        return ours

    def tap(self, request: Request, credentials: Credentials) -> Tap | None:
        """For one attempt's stream."""
        return None

    @property
    def under_way(self) -> bool:
        """Whether part of a reply has been passed on, after which there can be no other attempt."""
        return False

    def cure(self, exchange: Exchange) -> str | None:
        """The workaround that would get the request accepted."""
        return workaround_for(exchange.status, exchange.body)

    def failure(self, refusal: Refusal, reason: str, exchange: Exchange, credentials: Credentials) -> TokenfloorError:
        if refusal.malformed_output:
            return MalformedOutput(reason)
        return KeyUnusable(reason) if refusal.action == "stop" else CallFailed(reason)
