"""The stand-in provider's HTTP server. It enforces rate limits with 429s, caches prompts, and answers requests."""

import asyncio
import hashlib
import json
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from threading import Thread
from typing import Self

from aiohttp import web

from tokenfloor.core.limits import Dimension
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.anthropic_wire import MessagesWire
from tokenfloor.sandbox.cache import CacheLookup, Prefix, PromptCache, extend_prefix
from tokenfloor.sandbox.openai_wire import ChatWire
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.responses_wire import ResponsesWire
from tokenfloor.sandbox.stand_ins import plain_answer
from tokenfloor.sandbox.wire import Answer, Buckets, Completion, ExceededLimit, RawResponse, TokenBucket, Wire

OPEN_ACCOUNT = "org-sandbox"
MAX_REQUEST_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class Settings:
    """A sandbox's address, rate limits, speed and caching."""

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


@dataclass
class Call:
    """One request, and what has come of it so far."""

    number: int  # from 1, in order of arrival
    at: float  # of arrival, by time.monotonic()
    path: str  # with the query
    headers: dict[str, str]  # by their names in lower case
    body: Json
    body_hash: str
    account: str | None = OPEN_ACCOUNT  # None for a wrong secret
    status: int | None = None  # 200 from admission, whether or not the client stays
    usage: Usage | None = None  # only when the model answered
    charged: dict[Dimension, int] = field(default_factory=dict)
    ended_at: float | None = None

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def secret(self) -> str:
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("api-key") or bearer


class Sandbox:
    """Serves Chat Completions and Messages under `url`/v1. Use it with `async with`, or `in_thread()`."""

    url: str

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.respond = self.settings.respond
        self._numbers = count(1)
        self._buckets: dict[tuple[str, str | None], Buckets] = {}
        self._cache = PromptCache(self.settings.cache_minimum_tokens, self.settings.cache_seconds)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        for path, wire in self.routes().items():
            app.router.add_post(path, partial(self._handle, wire))
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, self.settings.host, self.settings.port, backlog=1024).start()
        self.url = f"http://{self.settings.host}:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @contextmanager
    def in_thread(self) -> Iterator[Self]:
        """Serve on an event loop in another thread, for callers that block."""
        started: Future[None] = Future()
        leaving: Future[None] = Future()

        async def serve() -> None:
            try:
                async with self:
                    started.set_result(None)
                    await asyncio.wrap_future(leaving)
            except OSError as error:
                started.set_exception(error)

        thread = Thread(target=lambda: asyncio.run(serve()), name="sandbox", daemon=True)
        thread.start()
        try:
            started.result()
            yield self
        finally:
            leaving.set_result(None)
            thread.join()

    def routes(self) -> dict[str, Wire]:
        """The API that each path serves."""
        return {"/v1/chat/completions": ChatWire(), "/v1/responses": ResponsesWire(), "/v1/messages": MessagesWire()}

    async def _handle(self, wire: Wire, http: web.Request) -> web.StreamResponse:
        written = await http.read()
        try:
            body = json.loads(written)
        except ValueError:
            body = None
        call = Call(
            number=next(self._numbers),
            at=time.monotonic(),
            path=http.path_qs,
            headers={name.lower(): value for name, value in http.headers.items()},
            body=body if isinstance(body, dict) else {},
            body_hash=hashlib.sha256(written).hexdigest(),
        )
        outcome = await self.answer(wire, http, call)
        if not isinstance(outcome, RawResponse):
            return outcome
        call.status = outcome.status
        return _response(outcome)

    async def answer(self, wire: Wire, http: web.Request, call: Call) -> web.StreamResponse | RawResponse:
        """Check a request, charge it to the rate limits or refuse it with a 429, and write the reply."""
        if call.account is None:
            return wire.wrong_secret(call.secret)
        try:
            request = wire.read(call.body)
        except KeyError as missing:
            return wire.bad_request(f"The request is not a JSON object with the field {missing}.")
        except (TypeError, AttributeError, ValueError) as error:
            return wire.bad_request(str(error))

        input_tokens, lookup = self._look_up(wire, call.account, request)
        completion = self._complete(wire, call, request, input_tokens, lookup)
        first, last = self._charges(wire, request, completion.usage)
        buckets = self._buckets_of(call.account, request.model)
        if exceeded := _exceeded_limit(call.account, request.model, buckets, first):
            rate_limit_error = wire.rate_limit_error(exceeded)
            return RawResponse(
                rate_limit_error.status,
                {**self._headers(wire, call.account, buckets), **rate_limit_error.headers},
                rate_limit_error.body,
            )

        await _charge(call, buckets, first)
        call.status, call.usage = 200, completion.usage
        headers = self._headers(wire, call.account, buckets)
        writing_seconds = completion.usage.output_tokens * self.settings.seconds_per_output_token
        try:
            await asyncio.sleep(self.settings.latency_seconds)
            self._cache.keep(lookup)  # not sooner: calls that are sent together each pay for the write
            if call.body.get("stream"):
                events = list(wire.events(completion, call.body))
                return await self.stream(http, call, headers, events, writing_seconds / len(events))
            await asyncio.sleep(writing_seconds)
            return RawResponse(200, headers, wire.response_body(completion))
        finally:
            await _charge(call, buckets, last)

    async def stream(
        self, http: web.Request, call: Call, headers: dict[str, str], events: list[str], gap_seconds: float
    ) -> web.StreamResponse:
        """Send a reply as server-sent events."""
        response = web.StreamResponse(headers={**headers, "content-type": "text/event-stream"})
        await response.prepare(http)
        for event in events:
            await response.write(event.encode())
            await asyncio.sleep(gap_seconds)
        return response

    def _tokens(self, text: str) -> int:
        return math.ceil(len(text.encode(errors="replace")) / self.settings.bytes_per_token)

    def _look_up(self, wire: Wire, account: str, request: Request) -> tuple[int, CacheLookup]:
        prefixes = [Prefix(repr((account, request.model)).encode(), tokens=0, marked=False)]
        for block in request.blocks:
            prefixes.append(extend_prefix(prefixes[-1], block.text, self._tokens(block.text), block.marked))
        if not self.settings.caching or not wire.has_output:
            return prefixes[-1].tokens, CacheLookup()
        return prefixes[-1].tokens, (self._cache.explicit if wire.explicit_cache else self._cache.automatic)(prefixes)

    def _complete(self, wire: Wire, call: Call, request: Request, input_tokens: int, lookup: CacheLookup) -> Completion:
        answer = self.respond(call.body) if self.respond else None
        if answer is None:
            answer = plain_answer(request, call.body_hash)
        elif isinstance(answer, str):
            answer = Answer(answer)
        text = answer.text
        tool_calls = tuple(
            ToolCall(id=f"{call.body_hash[:16]}{index}", name=name, arguments=arguments)
            for index, (name, arguments) in enumerate(answer.tool_calls)
        )
        wanted = max(1, self._tokens(text + "".join(c.name + json.dumps(c.arguments) for c in tool_calls)))
        written = wanted if request.max_tokens is None else min(wanted, request.max_tokens)
        if written < wanted:
            text, tool_calls = text[: int(written * self.settings.bytes_per_token)], ()
        usage = Usage(
            input_tokens=input_tokens,
            cache_read_tokens=lookup.read_tokens,
            cache_write_tokens=lookup.write_tokens,
            output_tokens=written if wire.has_output else 0,
        )
        return Completion(call.number, request.model, text, tool_calls, written < wanted, usage, call.body)

    def _charges(self, wire: Wire, request: Request, usage: Usage) -> tuple[dict[Dimension, int], dict[Dimension, int]]:
        """Return what is taken from each bucket at admission, and at the end."""
        stated = self.settings.cache_reads_count
        reads_count = wire.cache_reads_count if stated is None else stated
        counted = usage.input_tokens - (0 if reads_count else usage.cache_read_tokens)
        first, last = wire.tokens_charged(request, counted, usage.output_tokens)
        return (
            {"requests": 1, "tokens": first, "input_tokens": counted, "output_tokens": 0},
            {"tokens": last, "output_tokens": usage.output_tokens},
        )

    def _buckets_of(self, account: str, model: str) -> Buckets:
        owner = (account, model if self.settings.per_model else None)
        if owner not in self._buckets:
            limits, burst_seconds = self.settings.limits, self.settings.burst_seconds
            self._buckets[owner] = {dimension: TokenBucket(limit, burst_seconds) for dimension, limit in limits.items()}
        return self._buckets[owner]

    def _headers(self, wire: Wire, account: str, buckets: Buckets) -> dict[str, str]:
        return wire.limit_headers(account, buckets) if self.settings.headers else {}


def _exceeded_limit(account: str, model: str, buckets: Buckets, charges: dict[Dimension, int]) -> ExceededLimit | None:
    for dimension, bucket in buckets.items():
        if charges[dimension] > bucket.capacity:
            return ExceededLimit(account, model, dimension, bucket, charges[dimension], None)
    waits = {dimension: bucket.seconds_until(charges[dimension]) for dimension, bucket in buckets.items()}
    if not any(waits.values()):
        return None
    scarcest = max(waits, key=waits.__getitem__)
    return ExceededLimit(account, model, scarcest, buckets[scarcest], charges[scarcest], waits[scarcest])


async def _charge(call: Call, buckets: Buckets, charges: dict[Dimension, int]) -> None:
    for dimension, amount in charges.items():
        call.charged[dimension] = call.charged.get(dimension, 0) + amount
        if dimension in buckets:
            await buckets[dimension].take(amount)


def _response(raw: RawResponse) -> web.Response:
    text = raw.body if isinstance(raw.body, str) else json.dumps(raw.body)
    response = web.Response(status=raw.status, text=text, content_type="application/json")
    response.headers.update(raw.headers)
    return response
