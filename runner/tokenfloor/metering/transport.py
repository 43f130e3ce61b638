"""One HTTP exchange with a provider."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from tokenfloor.core.errors import TokenfloorError

CONNECT_SECONDS = 10
IDLE_SECONDS = 4  # many servers close an idle connection at 5 s, and a request that crosses that close is lost


@dataclass(frozen=True)
class Exchange:
    status: int
    headers: Mapping[str, str]
    body: bytes
    sent_at: float  # when the request's bytes were written, by time.monotonic()
    seconds: float


class NoAnswer(TokenfloorError):
    def __init__(self, message: str, sent_at: float | None, timed_out: bool) -> None:
        super().__init__(message)
        self.sent_at = sent_at  # None when the provider cannot have had the request
        self.timed_out = timed_out


class Transport:
    async def __aenter__(self) -> Self:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(_note_sent)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[tracing],
        )
        self._proxies: dict[str, str | None] = {}
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, timeout_seconds: float) -> Exchange:
        progress = SimpleNamespace(sent_at=None)
        started = time.monotonic()
        try:
            async with self._session.post(
                url,
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy_for(url),
                timeout=aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=CONNECT_SECONDS),
                trace_request_ctx=progress,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            timed_out = isinstance(error, TimeoutError) and progress.sent_at is not None
            what = f"no answer in {timeout_seconds:g} s" if timed_out else str(error) or type(error).__name__
            raise NoAnswer(what, progress.sent_at, timed_out) from None
        sent_at = progress.sent_at or started
        return Exchange(response.status, response.headers, content, sent_at, time.monotonic() - sent_at)

    def _proxy_for(self, url: str) -> str | None:
        """Looked up once: aiohttp's trust_env would do it on a thread for every call."""
        if url not in self._proxies:
            parts = urlsplit(url)
            direct = parts.hostname in ("127.0.0.1", "::1", "localhost") or proxy_bypass(parts.netloc)
            self._proxies[url] = None if direct else getproxies().get(parts.scheme)
        return self._proxies[url]


async def _note_sent(_session: object, context: SimpleNamespace, _chunk: object) -> None:
    context.trace_request_ctx.sent_at = time.monotonic()
