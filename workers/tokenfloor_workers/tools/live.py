"""A live call of the built-in agent's: look in the journal, wait for the cap, send, write the ledger row."""

import time
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from secrets import token_hex
from typing import TYPE_CHECKING

from tokenfloor.core.errors import CallFailed, InputError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.ratelimit.tool_rate import ToolRate
from tokenfloor.spec.secrets import check_headers
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.host import Displaced, Scope
from tokenfloor_workers.tools import reach
from tokenfloor_workers.tools.cassette import Result, canonical
from tokenfloor_workers.tools.reach import Unreached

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
                await reach.load_function(self._conversation.host, self._tool.python, self._conversation.id)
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
            return await reach.post(self._tool, self._arguments, setting)
        scope = Scope(conversation.id, self._tool.timeout_seconds, keywords=True, context=setting)
        return await reach.call_function(conversation.host, self._tool, self._arguments, scope)
