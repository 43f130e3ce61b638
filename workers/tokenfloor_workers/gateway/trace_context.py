"""Ties a deployed agent's calls to its turn by W3C trace context, when they go to a proxy and not to the gateway.

The worker sends each turn with a new trace id, and keeps its gateway's address under that id in Redis. The agent
passes the id on, and the proxy relays the call to that gateway. So it is metered and seen as any own agent's is.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from secrets import token_hex
from urllib.parse import urlsplit

from aiohttp import web

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Api
from tokenfloor.metering.network import CONNECT_SECONDS
from tokenfloor.metering.proxied_call import Rejected
from tokenfloor.store.connection import Database
from tokenfloor.store.proxy import TurnAddress, close_turn, open_turn, report_relay_error
from tokenfloor_workers.gateway.delivery import error_response
from tokenfloor_workers.gateway.request import KEY_HEADERS, read_bytes
from tokenfloor_workers.gateway.session import GatewaySession

BAGGAGE_KEY = "tokenfloor.turn"
_MARK = "746f6b66"  # starts our trace ids, so that the proxy need not ask Redis about anyone else's
_ID = f"({_MARK}[0-9a-f]{{24}})"
_HEADERS = {
    "baggage": re.compile(rf"(?:^|,)\s*{re.escape(BAGGAGE_KEY)}\s*=\s*{_ID}"),
    "traceparent": re.compile(rf"^[0-9a-f]{{2}}-{_ID}-"),
}
_NOT_RELAYED = {
    *KEY_HEADERS,
    *("host", "connection", "keep-alive", "upgrade", "expect", "te", "proxy-authorization"),
    *("content-length", "content-encoding", "transfer-encoding"),  # the body has been read and decoded
}


@asynccontextmanager
async def traced_turn(session: GatewaySession) -> AsyncIterator[str]:
    """Give a turn a trace id, which leads to this session until the block is left."""
    db, turn_id, seen = session.client.claim.run.db, _MARK + token_hex(12), session.seen
    await open_turn(db, turn_id, TurnAddress(session.url, session.api_key))
    try:
        yield turn_id
    finally:
        if (error := await close_turn(db, turn_id)) and seen:
            seen.note_error(CallFailed(error, "a call that the proxy could not relay"))


def with_trace_context(headers: Mapping[str, str], turn_id: str) -> dict[str, str]:
    """Add the turn's id to a request's headers. The suite's own `traceparent` stays, and so does its baggage."""
    named = {name.lower(): value for name, value in headers.items()}
    baggage = ",".join(filter(None, [named.get("baggage"), f"{BAGGAGE_KEY}={turn_id}"]))
    return {"traceparent": f"00-{turn_id}-{token_hex(8)}-01", **named, "baggage": baggage}


def turn_id_in(request: web.Request) -> str | None:
    for name, pattern in _HEADERS.items():
        for value in request.headers.getall(name, ()):
            if found := pattern.search(value):
                return found[1]
    return None


async def relay(request: web.Request, api: Api, db: Database, turn_id: str, to: TurnAddress) -> web.StreamResponse:
    """Pass a request to a worker's gateway, and its response back byte for byte, interim responses and hang-ups too."""
    url = urlsplit(to.url)
    secure = url.scheme == "https"
    try:
        body = await read_bytes(request, api)
        async with asyncio.timeout(CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                url.hostname, url.port or (443 if secure else 80), ssl=secure or None
            )
    except Rejected as error:
        await report_relay_error(db, turn_id, f"the proxy refused a call from the agent: {error}")
        return error_response(api, error)
    except OSError as error:
        reason = (
            f"the proxy cannot reach the worker's gateway at {to.url} ({error.strerror or 'no answer'}); "
            "set `gateway` in the worker's config to an address that it can reach"
        )
        await report_relay_error(db, turn_id, reason)
        return error_response(api, CallFailed(reason))
    with closing(writer), suppress(OSError):
        writer.writelines([_request_head(request, to, len(body)), body])
        while (received := await reader.read(2**16)) and request.transport:
            request.transport.write(received)
    if request.transport:
        request.transport.close()
    return web.Response(status=499)  # never sent


def _request_head(request: web.Request, to: TurnAddress, length: int) -> bytes:
    url, (major, minor) = urlsplit(to.url), request.version
    ours = {"host": url.netloc, "api-key": to.api_key, "content-length": length, "connection": "close"}
    theirs = [(name, value) for name, value in request.headers.items() if name.lower() not in _NOT_RELAYED]
    lines = [f"{request.method} {url.path}{request.rel_url.raw_path_qs} HTTP/{major}.{minor}"]
    lines += [f"{name}: {value}" for name, value in (*theirs, *ours.items())]
    return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
