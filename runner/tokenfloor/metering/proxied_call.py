"""The errand of a request that an agent's own code wrote, streamed or not, on any API."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tokenfloor.core.errors import CallFailed, TokenfloorError
from tokenfloor.core.record import Json, Record
from tokenfloor.core.request import Api, Request
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.metering.adapter import CallAdapter, Receipt
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.streams import StreamRelay
from tokenfloor.metering.transport import Exchange, NoAnswer, Tap
from tokenfloor.providers.errors import read_provider_error
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.parsing import as_object, parse, serialise
from tokenfloor.providers.prices import read_price_modifiers
from tokenfloor.providers.raw_request import raw_request
from tokenfloor.providers.refusals import Refusal, is_malformed_output
from tokenfloor.providers.wire import UnreadableReply, read_output
from tokenfloor.providers.workarounds import NO_STREAM_USAGE
from tokenfloor.ratelimit.route import Route
from tokenfloor.vendors import vendor_of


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


class ProxiedCall(CallAdapter[ProxiedReply]):
    def __init__(
        self, api: Api, body: bytes, document: Json, headers: Mapping[str, str], send: Callable[[bytes], None]
    ) -> None:
        """`send` is given a stream's events as they come."""
        super().__init__()
        self._wire = format_of(api)
        self._body, self._document, self._headers, self._send = body, document, headers, send
        self._relay: StreamRelay | None = None

    @property
    def under_way(self) -> bool:
        return bool(self._relay and self._relay.under_way)

    @property
    def said_all(self) -> bool:
        return bool(self._relay and self._relay.assembly.said_all)

    def request(self, route: Route, workarounds: frozenset[str]) -> Request:
        if self._wire.api not in vendor_of(route.key).apis:
            raise Rejected.by_us(
                self._wire.api,
                f"model {route.model_name!r} is on key {route.key_name!r}, whose provider ({route.key.provider}) does "
                f"not speak the {self._wire.title} API; use that provider's SDK, or another model",
            )
        return raw_request(self._wire, self._body, self._document, route.model.name, workarounds)

    def headers(self, ours: Mapping[str, str]) -> Mapping[str, str]:
        betas = {name: f"{ours[name]},{v}" for name, v in self._headers.items() if name in ours and "beta" in name}
        return {**ours, **self._headers, **betas}

    def tap(self, request: Request, credentials: Credentials) -> Tap | None:
        self._relay = StreamRelay(self._wire, self._document, self._send, credentials) if request.streamed else None
        return self._relay.feed if self._relay else None

    def recall(self, request: Request, journalled: str) -> ProxiedReply:
        kept = _Journalled.model_validate_json(journalled)
        body = zlib.decompress(b64decode(kept.packed))
        if not kept.streamed:
            return self._forwarded(as_object(parse(body)), body, False, kept.seconds)
        relay = StreamRelay(self._wire, self._document, self._send, None)
        relay.feed(body)
        return self._forwarded(relay.assembly.document, bytes(relay.unsent), True, kept.seconds)

    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[ProxiedReply]:
        if self._relay and exchange.streamed:
            return self._read_stream(self._relay, exchange, credentials)
        body = credentials.scrub_body(exchange.body)
        document = as_object(parse(body))
        output = self._wire.output(document)
        if output is None:
            raise UnreadableReply(self._wire.usage(document))
        result = self._forwarded(document, body, False, exchange.seconds)
        return self._receipt(result, body, document, len(serialise(output.items)) if output.items else 0)

    def _read_stream(self, relay: StreamRelay, exchange: Exchange, credentials: Credentials) -> Receipt[ProxiedReply]:
        relay.end()
        assembly, cut = relay.assembly, ""
        if assembly.error is not None:
            if not relay.under_way:
                exchange.body = assembly.error
                raise UnreadableReply
            cut = read_provider_error(assembly.error).message or "the provider sent an error"
        elif not assembly.closed and (exchange.broken or not assembly.said_all or assembly.needs_closing_event):
            cut = exchange.broken or "the provider closed it early"
            if not relay.under_way:
                raise NoAnswer(cut, exchange.sent_at, timed_out=False)
        document = assembly.document
        result = self._forwarded(document, bytes(relay.unsent), True, exchange.seconds, credentials.scrub(cut))
        if cut and not assembly.said_all:
            result = replace(result, messages=tuple(map(_unfinished, result.messages)), finish=None)
        if assembly.error is not None and is_malformed_output(read_provider_error(assembly.error)):
            result = replace(result, model_error=credentials.scrub_error(assembly.error))
        return self._receipt(result, bytes(relay.whole), document, assembly.written_bytes)

    def _forwarded(self, document: Json, body: bytes, streamed: bool, seconds: float, cut: str = "") -> ProxiedReply:
        try:
            reading = read_output(self._wire, document, self._wire.outline(self._document).cap)
        except UnreadableReply:  # it has been passed on, or paid for
            return ProxiedReply(
                body, streamed, (), seconds, cut, unknown="the provider did not finish the model's reply"
            )
        return ProxiedReply(body, streamed, reading.messages, seconds, cut, reading.finish, reading.unknown)

    def _receipt(self, result: ProxiedReply, whole: bytes, document: Json, written: int) -> Receipt[ProxiedReply]:
        packed = b64encode(zlib.compress(whole, 1)).decode()
        kept = _Journalled(packed=packed, streamed=result.streamed, seconds=round(result.seconds, 4))
        usage, modifiers = self._wire.usage(document), read_price_modifiers(document)
        journal = None if result.cut else kept.compact_json()
        return Receipt(result, journal, usage, written, modifiers, result.cut)

    def cure(self, exchange: Exchange) -> str | None:
        """Only what we added is ours to take out."""
        with_it, without = (self._wire.forwarded(self._document, "", frozenset(w)) for w in ((), (NO_STREAM_USAGE,)))
        we_asked = with_it != without
        return NO_STREAM_USAGE if we_asked and super().cure(exchange) == NO_STREAM_USAGE else None

    def failure(self, refusal: Refusal, reason: str, exchange: Exchange, credentials: Credentials) -> TokenfloorError:
        status = exchange.status
        their_side = status == 429 or refusal.reading or (status >= 500 and "x-should-retry" in exchange.headers)
        malformed = refusal.action == "fail" and not their_side
        if malformed or (status in (404, 405) and self._names_what_is_missing(exchange.body)):
            return Rejected(reason, status if 400 <= status < 500 else 400, credentials.scrub_error(exchange.body))
        return super().failure(refusal, reason, exchange, credentials)

    def _names_what_is_missing(self, body: bytes) -> bool:
        """A stored response, a file or an optional API that the server lacks is no reason to stop the whole run."""
        complaint = read_provider_error(body)
        if complaint.labelled("model_not_found", "deploymentnotfound"):
            return False
        return self._wire.optional or complaint.says("file_", "container")


def _unfinished(message: Message) -> Message:
    """Of a stream that was cut: a call whose arguments did not all come cannot have been made."""
    whole_calls = tuple(call for call in message.tool_calls if call.arguments)
    return message.model_copy(update={"tool_calls": whole_calls, "finish": None})
