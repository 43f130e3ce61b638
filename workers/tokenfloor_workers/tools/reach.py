"""One exchange with a live tool: a user's function in a child process, or an address."""

import json
from contextlib import suppress

import aiohttp

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.metering.network import NOT_CONNECTED, describe, new_session, proxy_for
from tokenfloor.spec.secrets import as_sent, without_echoes
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.host import CodeFailed, CodeRaised, Host, Scope
from tokenfloor_workers.tools.cassette import Result

MOST_RESULT_BYTES = 4_000_000
CONNECT_SECONDS = 10
_TOOL_RAISED = (400, 409, 410, 422, 500)  # any other refusal comes from what stands in front of the tool


class Unreached(TokenfloorError):
    """The tool gave neither a result nor an error of its own. The message reads on from its name."""

    def __init__(self, message: str, may_have_run: bool) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run


async def load_function(host: Host, target: str, conversation: str) -> None:
    try:
        await host.load(target, conversation)
    except CodeFailed as error:
        raise Unreached(f"cannot be imported: {error}", may_have_run=False) from None


async def call_function(host: Host, tool: Tool, arguments: Json, scope: Scope) -> Result:
    assert tool.python
    try:
        return Result(result=(await host.call(tool.python, arguments, scope))["value"])
    except CodeRaised as error:
        return Result(error=f"{error.kind}: {error.message}" if error.message else error.kind)
    except CodeFailed as error:
        raise Unreached(str(error), may_have_run=True) from None


async def post(tool: Tool, arguments: Json, setting: Json) -> Result:
    """On a connection of its own: a write that met a stale one could not be told from one that was received."""
    assert tool.url
    limit = aiohttp.ClientTimeout(total=tool.timeout_seconds, connect=CONNECT_SECONDS)
    body = {"tool": tool.name, "arguments": arguments, **setting}
    headers = as_sent(tool.headers) | {"Idempotency-Key": setting["call_id"]}
    try:
        async with (
            new_session() as session,
            session.post(
                tool.url, json=body, headers=headers, allow_redirects=False, timeout=limit, proxy=proxy_for(tool.url)
            ) as response,
        ):
            content = bytearray()
            async for piece in response.content.iter_any():
                content += piece
                if len(content) > MOST_RESULT_BYTES:
                    raise Unreached(f"sent more than the limit of {MOST_RESULT_BYTES // 10**6} MB", may_have_run=True)
    except NOT_CONNECTED as error:
        raise Unreached(f"cannot be reached: {describe(error)}", may_have_run=False) from None
    except TimeoutError:
        raise Unreached(f"gave no answer in {tool.timeout_seconds:g} s", may_have_run=True) from None
    except aiohttp.ClientError as error:
        raise Unreached(f"broke off its answer: {error}", may_have_run=True) from None

    status, text = response.status, without_echoes(bytes(content), tool.headers).decode(errors="replace")
    if status in _TOOL_RAISED:
        return Result(error=text or f"HTTP {status}")
    if status >= 300:
        raise Unreached(f"answered HTTP {status}: {text[:200]}", may_have_run=status >= 500 and status != 503)
    if response.content_type.endswith("json"):
        with suppress(ValueError, RecursionError):
            return Result(result=json.loads(text, parse_constant=str))
    return Result(result=text)
