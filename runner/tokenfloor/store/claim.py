"""A job's claim on one conversation. Through it the job saves checkpoints, journals replies and finishes.

The journal holds each reply that has been paid for, under its request's hash, until a checkpoint covers it. A job
that takes over plays on from the last checkpoint and gets those replies free. Each write names the claim's epoch, so
a job that has lost the conversation changes nothing but the ledger.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, Self
from uuid import uuid4

from tokenfloor.core.errors import Halted
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.store import counters, totals
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.connection import Database, Script
from tokenfloor.store.run import RunStore

_RECORD = Script("tokenfloor.store", "record")
_CLAIM, _CHECKPOINT, _RELEASE_CLAIM, _RENEW, _FORGET = (
    Script("tokenfloor.store", name) for name in ("claim", "checkpoint", "release_claim", "renew", "forget")
)
_JOURNAL = "call:"
_KEPT_ON_RESTART = (_JOURNAL, "key:", "stalls", "holder", "claimed_epoch")


async def renew(db: Database, key: str, members: Iterable[str]) -> None:
    """Extend the leases of these members of a sorted set."""
    await _RENEW(db, key=key, members=list(members), seconds=db.lease_seconds)


class ConversationClaim:
    """The right to play one conversation in one epoch. It lasts as long as its lease is renewed."""

    def __init__(self, run: RunStore, number: int, epoch: int, fields: dict[str, str]) -> None:
        self.run, self.number, self.epoch = run, number, epoch
        # Steps that start with this keep their replies to the end, since they may have to be played again.
        self.kept_steps: str | None = None
        self._load(fields)

    def _load(self, fields: dict[str, str]) -> None:
        self._fields = fields  # the hash, as earlier jobs left it
        self.checkpoint = Checkpoint.from_fields(fields)  # with what this job has saved since
        self._journalled = {field for field in fields if field.startswith(_JOURNAL)}
        self._occurrences: Counter[str] = Counter()

    @classmethod
    async def claim(cls, run: RunStore, number: int, epoch: int) -> Self | None:
        """Claim a conversation. Returns None when the job is out of date, or was delivered twice."""
        naming = {"keys": run.keys.for_scripts, "conversation": number, "epoch": epoch}
        if not await _CLAIM(run.db, **naming, holder=uuid4().hex, lease_seconds=run.db.lease_seconds):
            return None
        return cls(run, number, epoch, await run.conversation(number))

    @property
    def member(self) -> str:
        """Its name in the run's set of leases."""
        return f"{self.number}:{self.epoch}"

    @property
    def stalled_deliveries(self) -> int:
        """How many jobs before this one took the conversation and died with no progress."""
        return int(self._fields.get("stalls", 1)) - 1

    @property
    def has_replies(self) -> bool:
        """Whether an earlier job left any replies in the journal."""
        return any(field.startswith(_JOURNAL) for field in self._fields)

    def journal_field(self, step: str, request: bytes) -> str:
        """Name the next occurrence of this request in the journal. A step is a role's turn, such as "agent:3"."""
        name = f"{_JOURNAL}{step}:{sha256(request).hexdigest()[:32]}"
        self._occurrences[name] += 1
        return f"{name}:{self._occurrences[name]}"

    def journalled(self, field: str) -> str | None:
        """The reply that the journal had under this field when the conversation was claimed."""
        return self._fields.get(field)

    def entry(self, row: LedgerRow, field: str | None = None, reply: str | None = None) -> Json:
        """Build the argument of `ledger.record` in lua/lib/ledger.lua."""
        entry: Json = {"conversation": self.number, "epoch": self.epoch, "attempt": row.attempt}
        entry |= {"row": row.compact_json(), "totals": totals.as_arguments(totals.of_row(row))}
        entry["counts"] = counters.of_row(row)
        if row.cost_usd is not None:
            entry |= {"cost": totals.pico(row.cost_usd), "guessed": row.usage_guessed}
        if field and reply is not None:
            entry |= {"field": field, "reply": reply}
            self._journalled.add(field)
        return entry

    async def record(self, row: LedgerRow, field: str | None = None, reply: str | None = None) -> None:
        """Add a row to the ledger, and its reply to the journal."""
        await _RECORD(self.run.db, keys=self.run.keys.for_scripts, entry=self.entry(row, field, reply))

    async def save(self, part: Checkpoint, steps: Iterable[str] = (), sums: Mapping[str, int] | None = None) -> None:
        """Add `part` to the checkpoint in place of these steps' replies, and `sums` to the run's totals.

        It is safe to repeat, since sums are added only if the checkpoint changes. Raises Halted if the claim is lost.
        """
        if self.kept_steps is not None:
            steps = [step for step in steps if not step.startswith(self.kept_steps)]
        await self._write(part.to_fields(), steps, sums)
        self.checkpoint.update(part)

    async def drop_replies(self, steps: Iterable[str]) -> None:
        """Take these steps' replies out of the journal, so that `resume` asks for them again."""
        await self._write({}, steps)

    async def _write(
        self, keep: Mapping[str, str], steps: Iterable[str], sums: Mapping[str, int] | None = None
    ) -> None:
        prefixes = tuple(f"{_JOURNAL}{step}:" for step in steps)
        drop = [field for field in self._journalled if field.startswith(prefixes)]
        self._journalled.difference_update(drop)
        if not await self._call(_CHECKPOINT, keep=keep, drop=drop, totals=totals.as_arguments(sums or {})):
            raise Halted("another worker has this conversation now")

    async def reread(self) -> None:
        """Load the checkpoint and the journal again, as a job that took over would."""
        self._load(await self.run.conversation(self.number))

    async def restart(self) -> None:
        """Drop the checkpoint. The journal stays, so whatever comes out the same again costs nothing."""
        if fields := [field for field in self._fields if not field.startswith(_KEPT_ON_RESTART)]:
            await self.forget(fields, {"turns": -len(self.checkpoint.turns)})
            await self.reread()

    async def forget(self, fields: list[str], sums: Mapping[str, int] | None = None) -> None:
        """Delete these fields of the conversation."""
        await self._call(_FORGET, fields=fields, totals=totals.as_arguments(sums or {}))

    async def forget_world(self) -> None:
        await self.forget(list(Checkpoint(world="").to_fields()))
        self.checkpoint.world = None

    async def forget_side_effect(self, turn: int) -> None:
        await self.forget(list(Checkpoint(side_effects={turn: ""}).to_fields()))
        self.checkpoint.side_effects.pop(turn, None)

    async def finish(self, outcome: Outcome, unplayed_turns: int, more_sums: Mapping[str, int] | None = None) -> None:
        """Store the outcome. One that `resume` will take up keeps its journal, so as not to pay again."""
        resumable = outcome.resumable
        sums = totals.of_outcome(outcome) + Counter(turns=0 if resumable else unplayed_turns) + Counter(more_sums)
        drop = [] if resumable else list(self._journalled)
        await self._call(_RELEASE_CLAIM, outcome=outcome.compact_json(), totals=totals.as_arguments(sums), drop=drop)

    async def give_back(self) -> None:
        """Release the conversation unfinished, for another job to take."""
        await self._call(_RELEASE_CLAIM)

    async def _call(self, script: Script, **arguments: Any) -> Any:
        naming = {"keys": self.run.keys.for_scripts, "conversation": self.number, "epoch": self.epoch}
        return await script(self.run.db, **naming, **arguments)
