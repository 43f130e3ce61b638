"""The adapter for a request that an agent's own code wrote, on any API, and the relay of its stream."""

import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tokenfloor.core.errors import CallFailed, TokenfloorError
from tokenfloor.core.prompt import Api, Request
from tokenfloor.core.record import Json, Record
from tokenfloor.core.redaction import HIDDEN
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.metering.adapter import CallAdapter, Receipt
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.network import Exchange, NoAnswer
from tokenfloor.metering.streams import ChunkHandler
from tokenfloor.providers.errors import ErrorDecision, is_malformed_output, read_provider_error
from tokenfloor.providers.events import Event
from tokenfloor.providers.formats import WireFormat, format_of
from tokenfloor.providers.parsing import serialise
from tokenfloor.providers.prices import dearer_tier_field
from tokenfloor.providers.wire import UnreadableReply, raw_request, read_output
from tokenfloor.providers.workarounds import NO_STREAM_USAGE
from tokenfloor.ratelimit.route import Route
from tokenfloor.vendors import vendor_of

_MIN_SECRET_PREFIX = 4  # fewer of a secret's first characters than this are in ordinary words, and tell nothing


class Rejected(CallFailed):
    """The request itself is at fault. The status and the body are for its sender."""

    def __init__(self, reason: str, status: int, body: bytes) -> None:
        super().__init__(reason)
        self.status, self.body = status, body

    @classmethod
    def by_us(cls, api: Api, reason: str, status: int = 400) -> "Rejected":
        document = format_of(api).error_document(f"tokenfloor: {reason}", "invalid_request_error")
        error = cls(reason, status, serialise(document))
        error.cause = "a call that the gateway refused"
        return error


@dataclass(frozen=True)
class ProxiedReply:
    """A provider's reply to an agent: the bytes to pass on, and the messages in them."""

    body: bytes  # of a stream, only what has not been passed on yet
    streamed: bool
    messages: tuple[Message, ...]  # the assistant's, with the results of hosted tools among them
    seconds: float
    cut: str = ""  # why the stream ended early
    finish: Finish | None = None
    unknown: str = ""  # what the reply holds that cannot be read
    model_error: bytes = b""  # the provider's error, when it ended the stream over the model's own malformed output

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(call for message in self.messages for call in message.tool_calls)


class _Journalled(Record):
    packed: str  # a stream repeats its envelope for every token
    streamed: bool
    seconds: float


class StreamRedactor:
    """Hides secrets that are split across events. It holds events back only while they read like the start of one."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets
        self._starts = (
            re.compile("|".join(re.escape(secret[:_MIN_SECRET_PREFIX]) for secret in secrets)) if secrets else None
        )
        self._held: list[Event] = []
        self._passed = ""  # the last few characters that have gone out

    def feed(self, event: Event) -> list[Event]:
        text = self._passed + event.text
        if not self._held and not (self._starts and self._starts.search(text)):
            self._passed = text[1 - _MIN_SECRET_PREFIX :]
            return [event]
        self._held.append(event)
        if len(self._held) > 1 and not event.text:
            return []
        words = "".join(held.text for held in self._held)
        for secret in self._secrets:
            if secret in self._passed + words:
                for gone in range(_MIN_SECRET_PREFIX):
                    words = words.replace(secret[gone:], HIDDEN)
                for place, held in enumerate([held for held in self._held if held.text]):
                    held.rewrite("" if place else words)
        text = self._passed + words
        if any(_ends_in_start_of(secret, text) for secret in self._secrets):
            return []
        self._passed = text[1 - _MIN_SECRET_PREFIX :]
        return self.flush()

    def flush(self) -> list[Event]:
        held, self._held = self._held, []
        return held


def _ends_in_start_of(secret: str, text: str) -> bool:
    at = text.find(secret[:_MIN_SECRET_PREFIX], max(0, len(text) - len(secret)))
    while at >= 0 and not secret.startswith(text[at:]):
        at = text.find(secret[:_MIN_SECRET_PREFIX], at + 1)
    return at >= 0


class StreamRelay:
    """Passes one attempt's stream on to the agent, event by event.

    The opening events wait for the first content, so that an early error can be retried unseen. The closing event
    waits in `unsent` until the reply is journalled, so that no agent acts on a reply that could be lost.
    """

    def __init__(
        self, wire: WireFormat, request: Json, send: Callable[[bytes], None], credentials: Credentials | None
    ) -> None:
        self._wire, self._request, self._send, self._credentials = wire, request, send, credentials
        self._splitter = wire.splitter()
        self._redactor = StreamRedactor(credentials.long_secrets if credentials else [])
        self.assembly = wire.assembly()
        self.whole = bytearray()
        self.unsent = bytearray()
        self.streaming_began = False

    def feed(self, chunk: bytes) -> bool:
        """Take a chunk, and return whether the stream is over."""
        self._take(self._redacted(self._splitter.feed(chunk)))
        return self.assembly.closed or self.assembly.error is not None

    def end(self) -> None:
        self._take(self._redacted(self._splitter.end()) + self._redactor.flush())

    def _redacted(self, raw_events: list[bytes]) -> list[Event]:
        events = []
        for raw in raw_events:
            scrubbed = self._credentials.scrub_body(raw) if self._credentials else raw
            events += self._redactor.feed(self._splitter.read(scrubbed))
        return events

    def _take(self, events: list[Event]) -> None:
        """Pass events on. Those that came together leave in one write, which helps a gateway that falls behind."""
        assembly, ready = self.assembly, 0
        for event in events:
            if assembly.error is not None:
                break
            assembly.feed(event)
            if assembly.error is not None:
                break
            self.whole += event.raw
            if not self._wire.is_unasked(self._request, event):
                self.unsent += event.raw
            if assembly.begun and not assembly.closed:
                ready = len(self.unsent)
        if ready:
            self.streaming_began = True
            self._send(bytes(self.unsent[:ready]))
            del self.unsent[:ready]


class ProxiedCall(CallAdapter[ProxiedReply]):
    """A call that the gateway forwards for an agent."""

    def __init__(
        self, api: Api, body: bytes, document: Json, headers: Mapping[str, str], send: Callable[[bytes], None]
    ) -> None:
        """`send` is given a stream's events as they come."""
        super().__init__()
        self._wire = format_of(api)
        self._body, self._document, self._headers, self._send = body, document, headers, send
        self._relay: StreamRelay | None = None
        self.journalled = True  # False saves packing a reply that will not be kept

    @property
    def streaming_began(self) -> bool:
        return bool(self._relay and self._relay.streaming_began)

    @property
    def asks_for_dearer_tier(self) -> bool:
        return bool(dearer_tier_field(self._document))

    @property
    def model_finished(self) -> bool:
        return bool(self._relay and self._relay.assembly.model_finished)

    def request(self, route: Route, workarounds: frozenset[str]) -> Request:
        if self._wire.api not in vendor_of(route.key).apis:
            raise Rejected.by_us(
                self._wire.api,
                f"model {route.model_name!r} is on key {route.key_name!r}, whose provider ({route.key.provider}) does "
                f"not support the {self._wire.title} API; use that provider's SDK, or another model",
            )
        return raw_request(self._wire, self._body, self._document, route.model.name, workarounds)

    def headers(self, ours: Mapping[str, str]) -> Mapping[str, str]:
        betas = {name: f"{ours[name]},{v}" for name, v in self._headers.items() if name in ours and "beta" in name}
        return {**ours, **self._headers, **betas}

    def chunk_handler(self, request: Request, credentials: Credentials) -> ChunkHandler | None:
        self._relay = StreamRelay(self._wire, self._document, self._send, credentials) if request.streamed else None
        return self._relay.feed if self._relay else None

    def from_journal(self, request: Request, journalled: str) -> ProxiedReply:
        kept = _Journalled.model_validate_json(journalled)
        body = zlib.decompress(b64decode(kept.packed))
        if not kept.streamed:
            return self._reply(self._wire.document(body), body, False, kept.seconds)
        relay = StreamRelay(self._wire, self._document, self._send, None)
        relay.feed(body)
        return self._reply(relay.assembly.document, bytes(relay.unsent), True, kept.seconds)

    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[ProxiedReply]:
        if self._relay and exchange.streamed:
            return self._read_stream(self._relay, exchange, credentials)
        body = credentials.scrub_body(exchange.body)
        document = self._wire.document(body)
        output = self._wire.output(document)
        if output is None:
            raise UnreadableReply(self._wire.usage(document))
        result = self._reply(document, body, False, exchange.seconds)
        return self._receipt(result, body, document, len(serialise(output.items)) if output.items else 0)

    def _read_stream(self, relay: StreamRelay, exchange: Exchange, credentials: Credentials) -> Receipt[ProxiedReply]:
        relay.end()
        assembly, cut = relay.assembly, ""
        if assembly.error is not None:
            if not relay.streaming_began:
                exchange.body = assembly.error
                raise UnreadableReply
            cut = read_provider_error(assembly.error).message or "the provider sent an error"
        elif not assembly.closed and (exchange.broken or not assembly.model_finished or assembly.needs_closing_event):
            cut = exchange.broken or "the provider closed it early"
            if not relay.streaming_began:
                raise NoAnswer(cut, exchange.sent_at, timed_out=False)
        document = assembly.document
        result = self._reply(document, bytes(relay.unsent), True, exchange.seconds, credentials.scrub(cut))
        if cut and not assembly.model_finished:
            result = replace(result, messages=tuple(map(_unfinished, result.messages)), finish=None)
        if assembly.error is not None and is_malformed_output(read_provider_error(assembly.error)):
            result = replace(result, model_error=credentials.scrub_error(assembly.error))
        return self._receipt(result, bytes(relay.whole), document, assembly.written_bytes)

    def _reply(self, document: Json, body: bytes, streamed: bool, seconds: float, cut: str = "") -> ProxiedReply:
        try:
            parsed = read_output(self._wire, document, self._wire.outline(self._document).cap)
        except UnreadableReply:  # it has been passed on, or paid for
            return ProxiedReply(
                body, streamed, (), seconds, cut, unknown="the provider did not finish the model's reply"
            )
        return ProxiedReply(body, streamed, parsed.messages, seconds, cut, parsed.finish, parsed.unknown)

    def _receipt(self, result: ProxiedReply, whole: bytes, document: Json, written: int) -> Receipt[ProxiedReply]:
        usage, modifiers, journal = self._wire.usage(document), self._wire.price_modifiers(document), None
        if self.journalled and not result.cut:
            packed = b64encode(zlib.compress(whole, 1)).decode()
            kept = _Journalled(packed=packed, streamed=result.streamed, seconds=round(result.seconds, 4))
            journal = kept.compact_json()
        return Receipt(result, journal, usage, written, modifiers, result.cut)

    def workaround(self, exchange: Exchange) -> str | None:
        """Return a workaround only if it takes out something that we added."""
        with_it, without = (self._wire.forwarded(self._document, "", frozenset(w)) for w in ((), (NO_STREAM_USAGE,)))
        we_asked = with_it != without
        return NO_STREAM_USAGE if we_asked and super().workaround(exchange) == NO_STREAM_USAGE else None

    def failure(
        self, decision: ErrorDecision, reason: str, exchange: Exchange, credentials: Credentials
    ) -> TokenfloorError:
        status = exchange.status
        providers_fault = status == 429 or decision.reading or (status >= 500 and "x-should-retry" in exchange.headers)
        malformed = decision.action == "fail" and not providers_fault
        if malformed or (status in (404, 405) and self._names_what_is_missing(exchange.body)):
            return Rejected(reason, status if 400 <= status < 500 else 400, credentials.scrub_error(exchange.body))
        return super().failure(decision, reason, exchange, credentials)

    def _names_what_is_missing(self, body: bytes) -> bool:
        """Whether a 404 is about a stored response, a file or an optional API, which is no reason to stop the run."""
        error = read_provider_error(body)
        if error.labelled("model_not_found", "deploymentnotfound"):
            return False
        return self._wire.optional or error.says("file_", "container")


def _unfinished(message: Message) -> Message:
    """Drop the tool calls whose arguments were lost when a stream was cut, since the agent cannot have made them."""
    whole_calls = tuple(call for call in message.tool_calls if call.arguments)
    return message.model_copy(update={"tool_calls": whole_calls, "finish": None})
