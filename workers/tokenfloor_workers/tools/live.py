"""A live call of the built-in agent's: look in the journal, wait for the cap, send, write the ledger row."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from secrets import token_hex
from typing import TYPE_CHECKING

import aiohttp

from tokenfloor.core.errors import CallFailed, InputError, TokenfloorError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.metering.network import NOT_CONNECTED, describe, new_session, proxy_for
from tokenfloor.ratelimit.tool_rate import ToolRate
from tokenfloor.spec.secrets import as_sent, check_headers, without_echoes
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.host import CodeFailed, CodeRaised, Displaced, Host, Scope
from tokenfloor_workers.tools.cassette import Result, canonical

MAX_RESULT_BYTES = 4_000_000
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
                if len(content) > MAX_RESULT_BYTES:
                    raise Unreached(f"sent more than the limit of {MAX_RESULT_BYTES // 10**6} MB", may_have_run=True)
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


if TYPE_CHECKING:
    from tokenfloor_workers.jobs.conversation import Conversation


class LiveCall:
    """Its journal field holds the attempt's id from when it is sent, and the result once that is known."""

    def __init__(self, conversation: "Conversation", turn: int, tool: Tool, arguments: Json) -> None:
        self._conversation, self._claim, self._turn = conversation, conversation.claim, turn
        self._tool, self._arguments = tool, arguments
        self._field = self._claim.journal_field(f"agent:{turn}", canonical(["tool", tool.name, arguments]).encode())
        # An agent with a world starts again in a new one, where nothing has been done yet.
        self._found = "" if conversation.suite.agent.has_world else self._claim.found.get(self._field, "")
        self.seconds = 0.0

    @property
    def journalled(self) -> Result | None:
        return Result.model_validate_json(self._found) if self._found.startswith("{") else None

    async def make(self) -> Result:
        try:
            if self._found and not self._repeatable:
                raise Unreached(
                    "was sent before and never answered. It may have taken effect, so it is not sent again "
                    "(`idempotent: true` allows that); run this scenario anew",
                    may_have_run=True,
                )
            if self._tool.python:  # first, or calls that the cap had spaced would leave together once it was done
                await load_function(self._conversation.host, self._tool.python, self._conversation.id)
            check_headers(self._tool.headers, self._conversation.client.providers.config)
            return await self._attempt()
        except InputError as error:
            raise CallFailed(f"turn {self._turn}, the tool {self._tool.name}: {error}") from None
        except Unreached as error:
            raise CallFailed(f"turn {self._turn}: the tool {self._tool.name} {error}") from None

    @property
    def _repeatable(self) -> bool:
        return self._tool.read_only or self._tool.idempotent

    async def _attempt(self) -> Result:
        tool, conversation, asked_at = self._tool, self._conversation, time.monotonic()
        row = LedgerRow(
            attempt=token_hex(8),
            at=datetime.now(UTC),
            conversation=conversation.name,
            turn=self._turn,
            role="tool",
            model=tool.name,
            key="",
            status="unconfirmed",
        )
        rate = ToolRate(f"{tool.name} {tool.python or tool.url}", tool.calls_per_second, tool.fee_usd)
        await rate.admit(self._claim, row, self._field, conversation.client.providers.limiter.closed)
        sent_at, at = time.monotonic(), datetime.now(UTC)

        async def enter(journal: str, **fields: object) -> None:
            self.seconds = round(time.monotonic() - sent_at, 4)
            times = {"at": at, "seconds": self.seconds, "waited_seconds": round(sent_at - asked_at, 4)}
            await self._claim.record(row.model_copy(update=times | fields), self._field, journal)
            self._claim.found[self._field] = journal

        try:
            result = await self._send()
        except Displaced:
            await enter(row.attempt, detail="its process ended")
            raise
        except Unreached as error:
            if error.may_have_run:
                await enter(row.attempt, detail=str(error))
            else:
                await enter(self._found, detail=str(error), status="error", cost_usd=Decimal(0))
            raise
        await enter(result.model_dump_json(), status="ok", cost_usd=tool.fee_usd)
        return result

    async def _send(self) -> Result:
        conversation, clock = self._conversation, self._conversation.suite.clock
        call = f"{conversation.run.manifest.token} {conversation.id} {self._field}"
        setting = {
            "clock": clock and clock.isoformat(),
            "data": conversation.scenario.data,
            "conversation_id": conversation.id,
            "call_id": sha256(call.encode()).hexdigest()[:32],
        }
        if self._tool.url:
            return await post(self._tool, self._arguments, setting)
        scope = Scope(conversation.id, self._tool.timeout_seconds, keywords=True, context=setting)
        return await call_function(conversation.host, self._tool, self._arguments, scope)
