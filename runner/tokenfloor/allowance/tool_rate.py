"""A live tool's cap on calls a second, which all workers and runs on one Redis share."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from weakref import WeakValueDictionary

from tokenfloor.core.errors import Halted
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.store import keys
from tokenfloor.store.connection import Script
from tokenfloor.store.hold import Hold
from tokenfloor.store.totals import pico

_ADMIT = Script("tokenfloor.allowance", "store/spend", "tool_rate")
_LONGEST_SLEEP_SECONDS = 1  # so that a waiter soon learns that its run has stopped

# A worker's callers stand in line, and only the first asks Redis.
_lines = WeakValueDictionary[tuple[int, str], asyncio.Lock]()


@dataclass(frozen=True)
class ToolRate:
    tool: str  # whatever tells it from every other tool
    per_second: float | None
    fee_usd: Decimal = Decimal(0)

    async def admit(self, hold: Hold, row: LedgerRow, field: str, closed: asyncio.Event) -> None:
        """Wait for this call's turn. Then `row` stands as unanswered, and `field` is set in the conversation."""
        pace = keys.tool_pace(sha256(self.tool.encode()).hexdigest()[:16])
        cap = {"pace": pace, "gap_seconds": 1 / self.per_second} if self.per_second else {}
        naming = {"keys": hold.run.keys.for_scripts, "conversation": hold.number, "epoch": hold.epoch}
        call = {"attempt": row.attempt, "row": row.compact_json(), "field": field}
        stake = {"pico": pico(self.fee_usd)} if self.fee_usd else None
        async with _lines.setdefault((id(hold.run.db), pace), asyncio.Lock()) if cap else nullcontext():
            while not closed.is_set():
                reply = await _ADMIT(hold.run.db, **naming, **call, **cap, stake=stake)
                if reply["result"] == "granted":
                    return
                if reply["result"] == "halted":
                    break
                await asyncio.sleep(min(reply["seconds"], _LONGEST_SLEEP_SECONDS))
        raise Halted("the run or this worker has stopped")
