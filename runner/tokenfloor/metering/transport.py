"""One HTTP exchange with a provider."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Self

import aiohttp

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.metering.network import describe, new_session, proxy_for

CONNECT_SECONDS = 10
LAST_BYTES_SECONDS = 0.1
MAX_STREAM_BYTES = 128 * 2**20

Tap = Callable[[bytes], bool]  # takes a chunk of a stream, and says whether it was the last


@dataclass
class Exchange:
    """Filled in as it goes, so that one that breaks off can still be accounted for."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    streamed: bool = False  # the body went to the tap
    sent_at: float | None = None  # when the request's bytes were written, by time.monotonic()
    seconds: float = 0
    broken: str = ""  # why it did not end as it should


class NoAnswer(TokenfloorError):
    def __init__(self, message: str, sent_at: float | None, timed_out: bool) -> None:
        super().__init__(message)
        self.sent_at = sent_at  # None when the provider cannot have had the request
        self.timed_out = timed_out


class Transport:
    async def __aenter__(self) -> Self:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(_note_sent)
        self._session = new_session([tracing])
        self._proxies: dict[str, str | None] = {}
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        timeout_seconds: float,
        exchange: Exchange,
        tap: Tap | None = None,
        method: str = "POST",
    ) -> None:
        started = time.monotonic()
        try:
            async with self._session.request(
                method,
                url,
                data=body or None,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy_for(url),
                timeout=aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=CONNECT_SECONDS),
                trace_request_ctx=exchange,
            ) as response:
                exchange.status, exchange.headers = response.status, response.headers
                exchange.sent_at = exchange.sent_at or started
                if tap and response.status == 200 and response.content_type != "application/json":
                    exchange.streamed = True
                    await _pour(response.content, tap)
                else:
                    exchange.body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            timed_out = isinstance(error, TimeoutError) and exchange.sent_at is not None
            what = f"no answer in {timeout_seconds:g} s" if timed_out else describe(error)
            raise NoAnswer(what, exchange.sent_at, timed_out) from None
        finally:
            exchange.seconds = time.monotonic() - (exchange.sent_at or started)

    def _proxy_for(self, url: str) -> str | None:
        if url not in self._proxies:  # once, since on macOS it asks the system
            self._proxies[url] = proxy_for(url)
        return self._proxies[url]


async def _pour(content: aiohttp.StreamReader, tap: Tap) -> None:
    while chunk := await content.readany():
        if content.total_bytes > MAX_STREAM_BYTES:
            raise aiohttp.ClientPayloadError(f"the stream is longer than {MAX_STREAM_BYTES // 2**20} MB")
        if tap(chunk):
            with suppress(TimeoutError, aiohttp.ClientError):
                async with asyncio.timeout(LAST_BYTES_SECONDS):
                    await content.wait_eof()  # so that the connection can be used again
            return


async def _note_sent(_session: object, context: SimpleNamespace, _chunk: object) -> None:
    context.trace_request_ctx.sent_at = time.monotonic()
