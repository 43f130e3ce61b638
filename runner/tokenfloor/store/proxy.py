"""What a proxy keeps in Redis: a run with no journal and a ledger of bounded length, and the turns that it relays."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Remedy, RunState
from tokenfloor.store import keys
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import Database, Script
from tokenfloor.store.queue import private_queue_name
from tokenfloor.store.run import RunStore

SLOTS = 64  # the conversations of a proxy's run. Calls are hashed to them, and each keeps to one API key.
TURN_SECONDS = 86_400  # how long a turn's address outlives a worker that was killed

_TRIM_LEDGER, _TURN_ADDRESS, _RECENT_ROWS = (
    Script("tokenfloor.store", name) for name in ("trim_ledger", "turn_address", "recent_rows")
)


class ProxyStore(RunStore):
    """A proxy's run, as its metered calls use it."""

    async def stop(self, state: RunState, reason: str, remedy: Remedy = "resume") -> bool:
        """Go on. A key that fails would stop a suite, but here it fails only the calls that need it."""
        return False

    async def notice(self, topic: str, text: str) -> None:
        """Leave a notice, unless it is about the prompt cache: those quote prompts, and take all for one client's."""
        if not topic.startswith(("prefix:", "uncached:")):
            await super().notice(topic, text)

    async def claims(self) -> list[ConversationClaim]:
        """A claim on each slot, good until the run is opened again."""
        epochs = await self.fields(self.keys.epochs)
        return [_UnjournalledClaim(self, slot, int(epochs[str(slot)]), {}) for slot in range(SLOTS)]


class _UnjournalledClaim(ConversationClaim):
    """A claim that writes ledger rows, and nothing of any prompt or reply."""

    def journal_field(self, step: str, request: bytes) -> str:
        return ""

    def entry(self, row: LedgerRow, field: str | None = None, reply: str | None = None) -> Json:
        if row.status != "refused" and ": " in row.detail and row.http_status:  # a provider's error may quote either
            row = row.model_copy(update={"detail": row.detail.partition(": ")[0]})
        return super().entry(row)


async def open_slots(run: RunStore, priority: int) -> None:
    """Open a proxy's run, which shuts out any process of an earlier start. No slot waits for a worker."""
    await run.open(private_queue_name(), priority, range(SLOTS), {})
    await run.db.delete(run.keys.waiting)


async def has_retired_keys(run: RunStore) -> bool:
    return any(field.startswith("dead:") for field in await run.fields(run.keys.placements))


async def forget_key_choices(run: RunStore) -> None:
    """Forget which API key each slot uses, and which keys have failed."""
    await run.db.delete(run.keys.placements, *map(run.keys.conversation, range(SLOTS)))


async def mark_time(run: RunStore) -> None:
    """Record that the run has lasted until now. A suite's scheduler does this as it advances."""
    await run.db.hset(run.keys.run, "advanced_at", await run.db.seconds())


async def count_rows(run: RunStore) -> int:
    """How many of the ledger's rows are in Redis."""
    return await run.db.llen(run.keys.ledger)


async def moved_bytes(run: RunStore) -> int:
    """How much of the archive's ledger file holds rows that have left Redis."""
    return int(await run.db.hget(run.keys.run, "moved_bytes") or 0)


async def trim_ledger(run: RunStore, rows: Sequence[LedgerRow], bytes_before: int, bytes_after: int) -> None:
    """Drop the ledger's oldest rows, which are now on disk between these two offsets."""
    attempts = [row.attempt for row in rows]
    await _TRIM_LEDGER(
        run.db, keys=run.keys.for_scripts, attempts=attempts, before=str(bytes_before), after=str(bytes_after)
    )


async def recent_rows(run: RunStore) -> tuple[int, list[LedgerRow]]:
    """Read `moved_bytes` and all later rows at one instant. Attempts that have not ended come last."""
    moved, *rows = await _RECENT_ROWS(run.db, keys=run.keys.for_scripts)
    return int(moved), list(map(LedgerRow.model_validate_json, rows))


@dataclass(frozen=True)
class TurnAddress:
    """Where the calls of a turn under way are to go: a worker's gateway, with the conversation's key."""

    url: str
    api_key: str


async def open_turn(db: Database, trace_id: str, address: TurnAddress) -> None:
    fields = {"url": address.url, "api_key": address.api_key}
    await _TURN_ADDRESS(db, key=keys.turn(trace_id), fields=fields, seconds=TURN_SECONDS)


async def find_turn(db: Database, trace_id: str) -> TurnAddress | None:
    url, api_key = await db.hmget(keys.turn(trace_id), ["url", "api_key"])
    return TurnAddress(str(url), str(api_key)) if url else None


async def report_relay_error(db: Database, trace_id: str, reason: str) -> None:
    """Tell a turn's worker that one of its calls could not be passed on."""
    await _TURN_ADDRESS(db, key=keys.turn(trace_id), fields={"error": reason}, seconds=TURN_SECONDS)


async def close_turn(db: Database, trace_id: str) -> str:
    """Remove a turn's address, and return any error that a proxy reported."""
    error = await db.hget(keys.turn(trace_id), "error")
    await db.delete(keys.turn(trace_id))
    return str(error or "")
