"""Outgoing HTTP: connections to providers, deployed agents and live tools, and one exchange with a provider."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.hosts import is_loopback
from tokenfloor.metering.streams import ChunkHandler, Streams

IDLE_SECONDS = 4  # many servers close an idle connection at 5 s, and a request that crosses that close is lost
PROBE_SECONDS = 60  # NATs drop a connection after 120 s of silence, and a model may think for longer

CONNECT_SECONDS = 10


def new_session(trace_configs: Iterable[aiohttp.TraceConfig] = ()) -> aiohttp.ClientSession:
    """Open a session with TCP keep-alive and the environment's certificates. Give each request `proxy_for(url)`."""
    connector = aiohttp.TCPConnector(
        limit=0,
        keepalive_timeout=IDLE_SECONDS,
        socket_factory=_keep_alive_socket,
        ssl=_tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
    )
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), trace_configs=list(trace_configs)
    )


def proxy_for(url: str) -> str | None:
    """Choose a proxy by HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY.

    aiohttp's `trust_env` would also send the logins in ~/.netrc.
    """
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        address = urlsplit(proxy)
        usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        usable = False
    if not usable:  # never quoted, since it may hold a password
        raise UnusableProxy(
            f"{parts.scheme.upper()}_PROXY or ALL_PROXY must be an HTTP proxy, such as http://user:password@host:3128, "
            "with any /, ? or # in the password written as %2F, %3F and %23"
        )
    return proxy


class UnusableProxy(aiohttp.ClientConnectionError):
    """The environment names a proxy that cannot be used."""


# The request cannot have reached its server.
NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    UnusableProxy,
)


def describe(error: Exception) -> str:
    """Say what went wrong with a connection, and name the setting that would fix it."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}; check HTTPS_PROXY, or list this host in NO_PROXY"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy at {error.host}:{error.port} does not answer; check HTTPS_PROXY and HTTP_PROXY"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", error.certificate_error)
        named = os.environ.get("SSL_CERT_FILE")
        advice = "if your company signs it, set SSL_CERT_FILE to your company's certificate"
        if named:
            advice = (
                f"SSL_CERT_FILE is {named}, which "
                f"{'does not vouch for it' if Path(named).is_file() else 'is not a file'}"
            )
        return f"the certificate of {error.host} is not trusted ({why}); {advice}"
    return str(error) or type(error).__name__


@cache
def _tls_context(*_variables: str | None) -> ssl.SSLContext:
    """Build a context that reads SSL_CERT_*. aiohttp's own is made on import, before .env has been read."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _keep_alive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is macOS's name for the first
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), PROBE_SECONDS)
    return made


@dataclass
class Exchange:
    """One request and its response. It is filled in as it goes, so that one that breaks off can still be billed."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    streamed: bool = False  # the body went to a ChunkHandler
    sent_at: float | None = None  # when the request's bytes were written, by time.monotonic()
    seconds: float = 0
    broken: str = ""  # why it did not end as it should
    _content: aiohttp.StreamReader | None = None
    _deadline: asyncio.Timeout | None = None  # while it is under way
    _given_up: str = ""

    @property
    def received_bytes(self) -> int:
        """How much of the body has come, counting any spaces or comments that a server sends while it works."""
        return self._content.total_bytes if self._content else 0

    def give_up(self, why: str) -> None:
        """End the exchange as if its time had run out, unless it is over."""
        if self._deadline and not self._deadline.expired():
            self._given_up = why
            self._deadline.reschedule(0)


class NoAnswer(TokenfloorError):
    """A request timed out, or its connection failed."""

    def __init__(self, message: str, sent_at: float | None, timed_out: bool) -> None:
        super().__init__(message)
        self.sent_at = sent_at  # None when the provider cannot have had the request
        self.timed_out = timed_out


class RequestBody(aiohttp.Payload):
    """A request's body, which is let go once it is written. It holds a whole transcript, and a reply takes seconds."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body, content_type="application/json")
        self._size = len(body)

    async def write(self, writer: AbstractStreamWriter) -> None:
        body, self._value = self._value, None
        await writer.write(body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


class Transport:
    """A process's pool of HTTP connections to providers."""

    async def __aenter__(self) -> Self:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(_note_sent)
        self._session = new_session([tracing])
        self._streams = Streams()
        self._proxies: dict[str, str | None] = {}
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def post(
        self,
        url: str,
        headers: Mapping[str, str],
        body: RequestBody | bytes,
        timeout_seconds: float,
        exchange: Exchange,
        on_chunk: ChunkHandler | None = None,
        method: str = "POST",
    ) -> None:
        started = time.monotonic()
        try:
            async with (
                asyncio.timeout(timeout_seconds) as exchange._deadline,
                self._session.request(
                    method,
                    url,
                    data=body or None,
                    headers=headers,
                    allow_redirects=False,
                    proxy=self._proxy_for(url),
                    timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
                    trace_request_ctx=exchange,
                ) as response,
            ):
                exchange.status, exchange.headers, exchange._content = (
                    response.status,
                    response.headers,
                    response.content,
                )
                exchange.sent_at = exchange.sent_at or started
                if on_chunk and response.status == 200 and response.content_type != "application/json":
                    exchange.streamed = True
                    await self._streams.read(response, on_chunk)
                else:
                    exchange.body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            timed_out = isinstance(error, TimeoutError) and exchange.sent_at is not None
            what = exchange._given_up or (f"no answer in {timeout_seconds:g} s" if timed_out else describe(error))
            raise NoAnswer(what, exchange.sent_at, timed_out) from None
        finally:
            exchange._deadline = None
            exchange.seconds = time.monotonic() - (exchange.sent_at or started)

    def _proxy_for(self, url: str) -> str | None:
        if url not in self._proxies:  # once, since on macOS it asks the system
            self._proxies[url] = proxy_for(url)
        return self._proxies[url]


async def _note_sent(_session: object, context: SimpleNamespace, _chunk: object) -> None:
    context.trace_request_ctx.sent_at = time.monotonic()
