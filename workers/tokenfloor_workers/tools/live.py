"""Makes live tool calls, to a Python function, an address or an MCP server, each with a ledger row."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from secrets import token_hex

import aiohttp

from tokenfloor.core.errors import CallFailed, InputError, TokenfloorError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.metering.network import NOT_CONNECTED, describe, new_session, proxy_for
from tokenfloor.ratelimit.tool_rate import ToolRate
from tokenfloor.spec.addresses import resolve_address
from tokenfloor.spec.secrets import check_headers, redact_header_secrets, resolve_headers
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.conversation import Conversation
from tokenfloor_workers.host import CallScope, CodeFailed, CodeRaised, Host, ProcessLost
from tokenfloor_workers.tools.cassette import Result, canonical
from tokenfloor_workers.tools.mcp_client import McpConnection, McpFailed

MAX_RESULT_BYTES = 4_000_000
CONNECT_SECONDS = 10
_TOOL_RAISED = (400, 409, 410, 422, 500)  # any other refusal comes from what stands in front of the tool


class ToolUnavailable(TokenfloorError):
    """The tool gave neither a result nor an error of its own. The message continues from its name."""

    def __init__(self, message: str, may_have_run: bool) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run


async def load_function(host: Host, target: str, conversation: str) -> None:
    try:
        await host.load(target, conversation)
    except CodeFailed as error:
        raise ToolUnavailable(f"cannot be imported: {error}", may_have_run=False) from None


async def call_function(host: Host, tool: Tool, arguments: Json, scope: CallScope) -> Result:
    assert tool.python
    try:
        return Result(result=(await host.call(tool.python, arguments, scope))["value"])
    except CodeRaised as error:
        return Result(error=f"{error.kind}: {error.message}" if error.message else error.kind)
    except CodeFailed as error:
        raise ToolUnavailable(str(error), may_have_run=True) from None


async def post(tool: Tool, arguments: Json, context: Json) -> Result:
    """POST a call to the tool, on a new connection: after an error on a stale one, a write may or may not have run."""
    assert tool.url
    url = resolve_address(tool.url)
    limit = aiohttp.ClientTimeout(total=tool.timeout_seconds, connect=CONNECT_SECONDS)
    body = {"tool": tool.name, "arguments": arguments, **context}
    headers = resolve_headers(tool.headers) | {"Idempotency-Key": context["call_id"]}
    try:
        async with (
            new_session() as session,
            session.post(
                url, json=body, headers=headers, allow_redirects=False, timeout=limit, proxy=proxy_for(url)
            ) as response,
        ):
            content = bytearray()
            async for piece in response.content.iter_any():
                content += piece
                if len(content) > MAX_RESULT_BYTES:
                    raise ToolUnavailable(
                        f"sent more than the limit of {MAX_RESULT_BYTES // 10**6} MB", may_have_run=True
                    )
    except NOT_CONNECTED as error:
        raise ToolUnavailable(f"cannot be reached: {describe(error)}", may_have_run=False) from None
    except TimeoutError:
        raise ToolUnavailable(f"gave no answer in {tool.timeout_seconds:g} s", may_have_run=True) from None
    except aiohttp.ClientError as error:
        raise ToolUnavailable(f"broke off its answer: {error}", may_have_run=True) from None

    status, text = response.status, redact_header_secrets(bytes(content), tool.headers).decode(errors="replace")
    if status in _TOOL_RAISED:
        return Result(error=text or f"HTTP {status}")
    if status >= 300:
        raise ToolUnavailable(f"answered HTTP {status}: {text[:200]}", may_have_run=status >= 500 and status != 503)
    if response.content_type.endswith("json"):
        with suppress(ValueError, RecursionError):
            return Result(result=json.loads(text, parse_constant=str))
    return Result(result=text)


class LiveCall:
    """One live tool call. Its journal field holds the attempt's id once it is sent, and then its result."""

    def __init__(
        self,
        conversation: Conversation,
        turn: int,
        tool: Tool,
        arguments: Json,
        by_user: bool,
        mcp: McpConnection | None,
    ) -> None:
        self._conversation, self._claim, self._turn = conversation, conversation.claim, turn
        self._tool, self._arguments, self._by_user, self._mcp = tool, arguments, by_user, mcp
        step = f"user_tool:{turn}" if by_user else f"agent:{turn}"
        self._field = self._claim.journal_field(step, canonical(["tool", tool.name, arguments]).encode())
        # An agent with a world starts again in a new one, where nothing has been done yet.
        self._earlier = (
            "" if conversation.suite.agent.has_setup_or_teardown else self._claim.journalled(self._field) or ""
        )
        self.seconds = 0.0

    @property
    def journalled(self) -> Result | None:
        return Result.model_validate_json(self._earlier) if self._earlier.startswith("{") else None

    async def make(self) -> Result:
        """Send the call. Raises CallFailed if the tool is unavailable, or if an earlier attempt may have run."""
        try:
            if self._earlier and not self._repeatable:
                raise ToolUnavailable(
                    "was sent before and never answered. It may have taken effect, so it is not sent again "
                    "(`idempotent: true` allows that); run this scenario in a new run",
                    may_have_run=True,
                )
            if self._tool.python:  # first, or calls that the cap had spaced would leave together once it was done
                await load_function(self._conversation.host, self._tool.python, self._conversation.id)
            called = self._tool.mcp or self._tool
            check_headers(called.headers, self._conversation.config)
            if called.url:
                resolve_address(called.url)
            if self._mcp:
                await self._mcp.open()
            return await self._attempt()
        except InputError as error:
            raise CallFailed(f"turn {self._turn}, the tool {self._tool.name}: {error}") from None
        except (ToolUnavailable, McpFailed) as error:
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
            by_user=self._by_user,
            model=tool.name,
            key="",
            status="unconfirmed",
        )
        rate = ToolRate(f"{tool.name} {tool.python or tool.url or tool.mcp}", tool.calls_per_second, tool.fee_usd)
        await rate.admit(self._claim, row, self._field, conversation.worker_stopping)
        sent_at, at = time.monotonic(), datetime.now(UTC)

        async def record(journal: str, **fields: object) -> None:
            self.seconds = round(time.monotonic() - sent_at, 4)
            times = {"at": at, "seconds": self.seconds, "waited_seconds": round(sent_at - asked_at, 4)}
            await self._claim.record(row.model_copy(update=times | fields), self._field, journal)

        try:
            result = await self._send()
        except ProcessLost:
            await record(row.attempt, detail="its process ended")
            raise
        except ToolUnavailable as error:
            if error.may_have_run:
                await record(row.attempt, detail=str(error))
            else:
                await record(self._earlier, detail=str(error), status="error", cost_usd=Decimal(0))
            raise
        await record(result.model_dump_json(), status="ok", cost_usd=tool.fee_usd)
        return result

    async def _send(self) -> Result:
        conversation, clock = self._conversation, self._conversation.suite.clock
        call = f"{conversation.manifest.token} {conversation.id} {self._field}"
        context = {
            "clock": clock and clock.isoformat(),
            "data": conversation.scenario.data,
            "conversation_id": conversation.id,
            "call_id": sha256(call.encode()).hexdigest()[:32],
        }
        if self._mcp:
            try:
                result = await self._mcp.call(self._tool.name, self._arguments, self._tool.timeout_seconds)
            except McpFailed as error:
                raise ToolUnavailable(str(error), may_have_run=True) from None
            if len(result.error or result.result) > MAX_RESULT_BYTES:
                raise ToolUnavailable(f"sent more than the limit of {MAX_RESULT_BYTES // 10**6} MB", may_have_run=True)
            return result
        if self._tool.url:
            return await post(self._tool, self._arguments, context)
        scope = CallScope(conversation.id, self._tool.timeout_seconds, keywords=True, context=context)
        return await call_function(conversation.host, self._tool, self._arguments, scope)
