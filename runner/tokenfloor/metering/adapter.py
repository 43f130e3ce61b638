"""The interface between a metered call and the kind of request that it carries, and the adapter for our own prompts."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from tokenfloor.core.errors import CallFailed, TokenfloorError
from tokenfloor.core.prompt import Prompt, Reply, Request
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.network import Exchange
from tokenfloor.metering.streams import ChunkHandler
from tokenfloor.providers.errors import ErrorDecision, read_provider_error
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.prices import PriceModifiers
from tokenfloor.providers.wire import build_request, read_reply
from tokenfloor.providers.workarounds import NO_CACHE_MARKS, USE_CHAT, workaround_for
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import KeyUnusable
from tokenfloor.store.manifest import ApiChoice
from tokenfloor.vendors import vendor_of

HUNG_UP = "the client hung up"

Result = TypeVar("Result")


class Abandoned(TokenfloorError):
    """Nobody wants this call's reply any more."""


class CancelScope:
    """Lets a caller give up on a call while it waits or is in flight, and records how long it waited."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._waited_until: float | None = None
        self._scope: asyncio.Timeout | None = None
        self._sending = False
        self.may_send = True

    @property
    def wait(self) -> tuple[float, float]:
        """When the wait began and ended: from the call's start to its last attempt's, or to now."""
        return self._started, self._waited_until or time.monotonic()

    def end_wait(self) -> None:
        self._waited_until = self._waited_until or time.monotonic()

    def send_no_more(self) -> None:
        """Allow no further attempt. One in flight may finish."""
        self.may_send = False
        if not self._sending:
            self._interrupt()

    def abandon(self) -> None:
        """Give up at once, even on an attempt in flight."""
        self.may_send = False
        self._interrupt()

    @asynccontextmanager
    async def stage(self, sending: bool) -> AsyncIterator[None]:
        """Run a wait or a send that can be given up, in which case it raises Abandoned."""
        if not self.may_send:
            raise Abandoned(HUNG_UP)
        self._sending, self._waited_until = sending, time.monotonic() if sending else None
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scope = scope
                yield
        except TimeoutError:
            if scope.expired():
                raise Abandoned(HUNG_UP) from None
            raise
        finally:
            self._scope = None

    def _interrupt(self) -> None:
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)


class MalformedOutput(CallFailed):
    """The provider could not parse what its model wrote, such as a tool call. That is the model's failure."""


@dataclass(frozen=True)
class Purpose:
    """Who makes a call, and in which turn and step."""

    role: Role
    turn: int
    step: str  # the checkpoint that this call's reply goes into
    rank: Callable[[], float] = lambda: 0  # its place in the run's queue, asked for each attempt; lowest goes first


@dataclass(frozen=True)
class Receipt(Generic[Result]):
    """An answered call: its result, and what is needed to bill it and to journal it."""

    result: Result
    journal: str | None  # None for a reply that must not be replayed
    usage: Usage | None  # as far as the provider reported it
    written_bytes: int  # to guess the output from, where the usage is missing or cut short
    modifiers: PriceModifiers
    cut: str = ""  # why a stream ended early


class CallAdapter(ABC, Generic[Result]):
    """Writes the request of one call and reads its reply. MeteredClient does everything in between."""

    def __init__(self) -> None:
        self.cancel_scope = CancelScope()

    @abstractmethod
    def request(self, route: Route, workarounds: frozenset[str]) -> Request: ...

    @abstractmethod
    def from_journal(self, request: Request, journalled: str) -> Result: ...

    @abstractmethod
    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[Result]:
        """Parse a reply with status 200. Raises UnreadableReply or NoAnswer when it holds no answer."""

    def headers(self, ours: Mapping[str, str]) -> Mapping[str, str]:
        return ours

    def chunk_handler(self, request: Request, credentials: Credentials) -> ChunkHandler | None:
        """Return what receives one attempt's stream, or None if the reply is not streamed."""
        return None

    @property
    def streaming_began(self) -> bool:
        """Whether part of a reply has been passed on, after which there can be no other attempt."""
        return False

    @property
    def asks_for_dearer_tier(self) -> bool:
        """Whether an agent's own request asks for a tier above the listed price. A suite's are checked at its start."""
        return False

    def workaround(self, exchange: Exchange) -> str | None:
        """Return the workaround that would get a rejected request accepted, if there is one."""
        return workaround_for(exchange.status, exchange.body)

    def failure(
        self, decision: ErrorDecision, reason: str, exchange: Exchange, credentials: Credentials
    ) -> TokenfloorError:
        """Return the error to raise when there will be no further attempt."""
        if decision.malformed_output:
            return MalformedOutput(reason)
        return KeyUnusable(reason) if decision.action == "stop" else CallFailed(reason)


class PromptCall(CallAdapter[Reply]):
    """A call with one of our own prompts: the built-in agent's, the simulated user's or the judge's."""

    def __init__(self, prompt: Prompt, api: ApiChoice | None) -> None:
        """`api` is the run's own, whatever the config says by now."""
        super().__init__()
        self._prompt, self._api = prompt, api
        self._latest: tuple[Callable[[frozenset[str]], Request], frozenset[str]] | None = None

    def request(self, route: Route, workarounds: frozenset[str]) -> Request:
        if self._api is None:  # format 1 knew neither Responses nor `cache_control` on Chat, and bytes key its journal
            workarounds |= {USE_CHAT, NO_CACHE_MARKS} if vendor_of(route.key).passes_cache_control else {USE_CHAT}
        model = route.model.model_copy(update={"api": None if self._api == "auto" else self._api})
        build = partial(build_request, route.key, model, self._prompt)
        self._latest = build, workarounds
        return build(workarounds)

    def from_journal(self, request: Request, journalled: str) -> Reply:
        return Reply.model_validate_json(journalled)

    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[Reply]:
        wire = format_of(request.api)
        document = wire.document(credentials.scrub_body(exchange.body))
        reply = read_reply(request.api, document, self._prompt)
        reply = reply.model_copy(update={"seconds": round(exchange.seconds, 4)})
        written = "" if reply.usage else reply.message.model_dump_json(include={"text", "reasoning", "tool_calls"})
        return Receipt(reply, reply.compact_json(), reply.usage, len(written.encode()), wire.price_modifiers(document))

    def workaround(self, exchange: Exchange) -> str | None:
        """Return only a workaround that changes this request: none overrules an `api` that the config states."""
        assert self._latest
        build, adopted = self._latest
        refused = build(adopted)
        own = format_of(refused.api).workaround_for(exchange.status, read_provider_error(exchange.body))
        found = filter(None, (super().workaround(exchange), own))
        return next((workaround for workaround in found if build(adopted | {workaround}).body != refused.body), None)
