"""The rate limit of a live tool, in calls a second. All workers and runs on one Redis share it."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from weakref import WeakValueDictionary

from tokenfloor.core.errors import Halted
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.ratelimit.scripts import admit_tool_call
from tokenfloor.store import keys
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.totals import pico

_MAX_SLEEP_SECONDS = 1  # so that a waiter soon learns that its run has stopped

# One lock for each connection and tool, so that only the first of a worker's waiting calls asks Redis.
_locks = WeakValueDictionary[tuple[int, str], asyncio.Lock]()


@dataclass(frozen=True)
class ToolRate:
    """A tool's rate limit, and the fee for each call, which counts against the run's spend cap."""

    tool: str  # identifies the tool across runs
    per_second: float | None
    fee_usd: Decimal = Decimal(0)

    async def admit(self, claim: ConversationClaim, row: LedgerRow, field: str, stopping: asyncio.Event) -> None:
        """Wait until the call may go. Then `row` is recorded as unanswered, and `field` is set in the conversation."""
        pace = keys.tool_pace(sha256(self.tool.encode()).hexdigest()[:16])
        fee = pico(self.fee_usd) if self.fee_usd else None
        async with _locks.setdefault((id(claim.run.db), pace), asyncio.Lock()) if self.per_second else nullcontext():
            while not stopping.is_set():
                reply = await admit_tool_call(claim, row, field, pace, self.per_second, fee)
                if reply["result"] == "granted":
                    return
                if reply["result"] == "halted":
                    break
                await asyncio.sleep(min(reply["seconds"], _MAX_SLEEP_SECONDS))
        raise Halted("the run or this worker has stopped")
