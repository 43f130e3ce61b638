"""Writes a call's reply to one HTTP connection, and keeps it from timing out meanwhile."""

import asyncio
from contextlib import suppress

from aiohttp import HttpVersion11, web

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.prompt import Api
from tokenfloor.metering.proxied_call import ProxiedReply, Rejected
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.parsing import as_object, number, parse, serialise
from tokenfloor_workers.gateway.in_flight import InFlightCall, Listener
from tokenfloor_workers.gateway.request import GatewayRequest

KEEP_ALIVE_SECONDS = 3.0
_SHORTEST_KEEP_ALIVE_SECONDS = 0.02
_JSON = "application/json"


def error_response(api: Api, error: TokenfloorError) -> web.Response:
    """An error response with a status that clients do not retry, since tokenfloor has done the retrying."""
    status = error.status if isinstance(error, Rejected) else 424
    headers = {"x-should-retry": "false"} | format_of(api).error_headers(status)
    return web.Response(status=status, body=_error_body(api, error), content_type=_JSON, headers=headers)


def _error_body(api: Api, error: TokenfloorError) -> bytes:
    if isinstance(error, Rejected):
        return error.body
    return serialise(format_of(api).error_document(f"tokenfloor: {error}", "api_error"))


class Delivery:
    def __init__(
        self,
        request: web.Request,
        incoming: GatewayRequest,
        call: InFlightCall,
        keep_alive_seconds: float | None = None,
    ) -> None:
        self._request, self._call, self._retries = request, call, incoming.retries
        self._api: Api = incoming.api
        self._wire = format_of(incoming.api)
        self._streamed = self._wire.outline(incoming.document).streamed
        self._response: web.StreamResponse | None = None  # once the status has gone out
        headers = request.headers
        timeout = number(headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout"))
        longest = keep_alive_seconds or KEEP_ALIVE_SECONDS
        interval = min(longest, timeout / 4) if timeout else longest
        self._interval = max(_SHORTEST_KEEP_ALIVE_SECONDS, interval)
        # The official Python SDKs skip interim responses. Some other clients would take one for the reply.
        is_python = headers.get("x-stainless-lang") == "python" or "gl-python" in headers.get("x-goog-api-client", "")
        self._takes_interim = is_python and request.version == HttpVersion11
        self._quiet = False
        self._sent = 0  # of the call's events

    async def deliver(self) -> web.StreamResponse:
        with self._call.listen(self._retries) as listener, suppress(ConnectionError):
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._tick, listener)
            try:
                return await self._follow(listener)
            finally:
                self._timer.cancel()
        return self._response or web.Response(status=499)

    def _tick(self, listener: Listener) -> None:
        self._quiet = True
        listener.changed.set()
        self._timer = asyncio.get_running_loop().call_later(self._interval, self._tick, listener)

    async def _follow(self, listener: Listener) -> web.StreamResponse:
        call = self._call
        while True:
            listener.changed.clear()
            if self._sent < len(call.events):
                events, self._sent = b"".join(call.events[self._sent :]), len(call.events)
                listener.got_events, self._quiet = True, False
                call.mark_delivered()
                await (await self._begin()).write(events)
                if self._sent == len(call.events) and self._request.version == HttpVersion11:
                    listener.write = self._write_chunk
            elif call.outcome is not None:
                return await self._finish(call.outcome)
            elif self._quiet:
                self._quiet = False
                await self._keep_alive()
            else:
                await listener.changed.wait()

    def _write_chunk(self, events: bytes) -> None:
        """Write straight to the socket, which saves a wake of this task and a turn of the loop for every token."""
        self._sent += 1
        if (transport := self._request.transport) and not transport.is_closing():
            transport.write(b"%x\r\n%b\r\n" % (len(events), events))

    async def _begin(self) -> web.StreamResponse:
        if self._response is None:
            headers = {"content-type": self._content_type(self._streamed), "cache-control": "no-cache"}
            self._response = web.StreamResponse(headers=headers)
            await self._response.prepare(self._request)
        return self._response

    def _content_type(self, streamed: bool) -> str:
        return self._wire.stream_content_type if streamed else _JSON

    async def _keep_alive(self) -> None:
        if self._response is None and self._takes_interim:  # this leaves the true status still to be sent
            if transport := self._request.transport:
                transport.write(b"HTTP/1.1 102 Processing\r\n\r\n")
        else:
            await (await self._begin()).write(self._wire.stream_keep_alive if self._streamed else b" ")

    async def _finish(self, outcome: ProxiedReply | TokenfloorError) -> web.StreamResponse:
        response = self._response
        if response is not None and not self._streamed and not isinstance(outcome, ProxiedReply):
            # After a 200, an error's body would be read as a reply. The client's retry gets the true status.
            if transport := self._request.transport:
                transport.abort()
            return response
        self._call.mark_delivered()
        if not isinstance(outcome, ProxiedReply):
            if response is None:
                return error_response(self._api, outcome)
            last = self._error_event(outcome)
        elif response is None:
            return web.Response(body=outcome.body, content_type=self._content_type(outcome.streamed))
        else:
            last = outcome.body
            if outcome.model_error:
                last += self._error_event(Rejected(outcome.cut, 400, outcome.model_error))
            elif outcome.cut:
                last += self._error_event(TokenfloorError(f"the provider's stream was cut short: {outcome.cut}"))
        await response.write_eof(last)
        return response

    def _error_event(self, error: TokenfloorError) -> bytes:
        document = as_object(parse(_error_body(self._api, error)))
        if not document.get("error"):
            document = self._wire.error_document(str(error), "api_error")
        return self._wire.error_event(document)
