"""Posts a turn to an agent that runs elsewhere."""

import asyncio

import aiohttp

from tokenfloor.core.errors import CallFailed
from tokenfloor.metering.network import NOT_CONNECTED, describe, new_session, proxy_for
from tokenfloor.spec.config import Headers
from tokenfloor.spec.secrets import as_sent, without_echoes
from tokenfloor_workers.agents.wiring import miswired
from tokenfloor_workers.host import CodeFailed, Scope
from tokenfloor_workers.host.host import MAX_OUTPUT_BYTES

CONNECT_SECONDS = 10


class Unavailable(CallFailed):
    """A deployed agent's address answered 429, 502 or 503. That is an error, and the agent may have acted first."""


class Declined(CodeFailed):
    """A deployed agent's address answered with a 4xx status, as it would if it were another service's."""


async def post_turn(url: str, headers: Headers, turn: bytes, scope: Scope) -> bytes:
    """POST a turn to a deployed agent, and return the body of its answer.

    Raises CodeFailed, Unavailable, or another CallFailed when the turn never reached the agent.
    """
    posting = asyncio.create_task(_post(url, headers, turn))
    try:
        if not await scope.in_time(posting):
            raise CodeFailed(scope.too_slow)
        return posting.result()
    except NOT_CONNECTED as error:
        raise miswired(f"the agent cannot be reached: {describe(error)}") from None
    except aiohttp.ClientError as error:
        raise CodeFailed(f"broke off its answer: {error}") from None
    finally:
        posting.cancel()


async def _post(url: str, headers: Headers, turn: bytes) -> bytes:
    sent = {"content-type": "application/json", **as_sent(headers)}
    timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
    # A connection for each turn: one that the server closed while it was idle would look like the agent's crash.
    async with (
        new_session() as session,
        session.post(
            url, data=turn, headers=sent, allow_redirects=False, proxy=proxy_for(url), timeout=timeout
        ) as response,
    ):
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_OUTPUT_BYTES:
                raise CodeFailed(f"answered with more than the limit of {MAX_OUTPUT_BYTES // 10**6} MB")
    answer = without_echoes(bytes(body), headers)
    if response.status in (401, 403):
        raise miswired(f"the agent's address answered HTTP {response.status}; check `agent.headers`")
    if 300 <= response.status < 400 or response.status == 405:
        raise miswired(f"the agent's address answered HTTP {response.status} to a POST; check `agent.url`")
    if response.status == 429:
        raise Unavailable("the agent's address answered HTTP 429; lower `agent.max_at_once`, or raise its `budget`")
    if response.status in (502, 503):
        raise Unavailable(f"the agent's address answered HTTP {response.status}; is it up?", "the agent is down")
    if response.status != 200:
        failure = Declined if 400 <= response.status < 500 else CodeFailed
        raise failure(f"answered HTTP {response.status}", answer.decode(errors="replace"))
    return answer
