"""How outgoing HTTP connections are made: to providers, deployed agents and live tools alike."""

import os
import socket
import ssl
from collections.abc import Iterable
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

IDLE_SECONDS = 4  # many servers close an idle connection at 5 s, and a request that crosses that close is lost
PROBE_SECONDS = 60  # NATs drop a connection after 120 s of silence, and a model may think for longer


def new_session(trace_configs: Iterable[aiohttp.TraceConfig] = ()) -> aiohttp.ClientSession:
    """With TCP keep-alive and the environment's certificates. Pass `proxy_for(url)` with each request."""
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
    """By HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. aiohttp's `trust_env` would also send ~/.netrc's logins."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or _is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc):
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
    """What went wrong with a connection, naming the setting that would put it right."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}; check HTTPS_PROXY, or list this host in NO_PROXY"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy at {error.host}:{error.port} does not answer; check HTTPS_PROXY and HTTP_PROXY"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", error.certificate_error)
        named = os.environ.get("SSL_CERT_FILE")
        advice = "if your company signs it, name its certificate in SSL_CERT_FILE"
        if named:
            advice = (
                f"SSL_CERT_FILE is {named}, which {'does not vouch for it' if Path(named).is_file() else 'is no file'}"
            )
        return f"the certificate of {error.host} is not trusted ({why}); {advice}"
    return str(error) or type(error).__name__


@cache
def _tls_context(*_variables: str | None) -> ssl.SSLContext:
    """OpenSSL reads the variables itself. aiohttp's own context is made on import, before .env has been read."""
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


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
