"""A job's hold on one conversation: its checkpoints and its journal of replies."""

from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, Self
from uuid import uuid4

from tokenfloor.core.errors import Halted
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor.store import counters, totals
from tokenfloor.store.connection import Database, Script
from tokenfloor.store.run import RunStore

_RECORD = Script("tokenfloor.store", "record")
_CLAIM, _CHECKPOINT, _RELEASE_CLAIM, _RENEW, _FORGET = (
    Script("tokenfloor.store", name) for name in ("claim", "checkpoint", "release_claim", "renew", "forget")
)
_JOURNAL = "call:"
_OUTLASTS_A_RESTART = (_JOURNAL, "key:", "stalls", "holder", "claimed_epoch")


def turns_in(fields: Mapping[str, str]) -> list[Turn]:
    turns: list[Turn] = []
    while stored := fields.get(f"turn:{len(turns) + 1}"):
        turns.append(Turn.model_validate_json(stored))
    return turns


async def renew(db: Database, key: str, members: Iterable[str]) -> None:
    await _RENEW(db, key=key, members=list(members), seconds=db.lease_seconds)


class ConversationClaim:
    def __init__(self, run: RunStore, number: int, epoch: int, found: dict[str, str]) -> None:
        self.run, self.number, self.epoch = run, number, epoch
        # Steps that start with this keep their replies to the end, since they may have to be played again.
        self.kept_steps: str | None = None
        self._begin_with(found)

    def _begin_with(self, found: dict[str, str]) -> None:
        self.found = found  # what earlier holders left
        self._journalled = {field for field in found if field.startswith(_JOURNAL)}
        self._occurrences: Counter[str] = Counter()

    @classmethod
    async def claim(cls, run: RunStore, number: int, epoch: int) -> Self | None:
        """None when this delivery is out of date, or is the second of the same job."""
        naming = {"keys": run.keys.for_scripts, "conversation": number, "epoch": epoch}
        if not await _CLAIM(run.db, **naming, holder=uuid4().hex, lease_seconds=run.db.lease_seconds):
            return None
        return cls(run, number, epoch, await run.fields(run.keys.conversation(number)))

    @property
    def member(self) -> str:
        return f"{self.number}:{self.epoch}"

    @property
    def fruitless_deliveries(self) -> int:
        """How many jobs before this one took the conversation and died with no progress."""
        return int(self.found.get("stalls", 1)) - 1

    @property
    def has_replies(self) -> bool:
        """Whether an earlier holder left any in the journal."""
        return any(field.startswith(_JOURNAL) for field in self.found)

    def journal_field(self, step: str, request: bytes) -> str:
        """The name of this occurrence of this request. A step is what one checkpoint covers, such as "agent:3"."""
        name = f"{_JOURNAL}{step}:{sha256(request).hexdigest()[:32]}"
        self._occurrences[name] += 1
        return f"{name}:{self._occurrences[name]}"

    def journalled(self, field: str) -> str | None:
        """The reply that the journal had under this field when the conversation was claimed."""
        return self.found.get(field)

    def entry(self, row: LedgerRow, field: str | None = None, reply: str | None = None) -> Json:
        """The argument of `ledger.record` in lua/lib/ledger.lua."""
        entry: Json = {"conversation": self.number, "epoch": self.epoch, "attempt": row.attempt}
        entry |= {"row": row.compact_json(), "totals": totals.as_arguments(totals.of_row(row))}
        entry["counts"] = counters.of_row(row)
        # A guess may miss hidden reasoning, so against a cap the worst case stands.
        if row.cost_usd is not None and not row.estimated:
            entry["cost"] = totals.pico(row.cost_usd)
        if field and reply is not None:
            entry |= {"field": field, "reply": reply}
            self._journalled.add(field)
        return entry

    async def record(self, row: LedgerRow, field: str | None = None, reply: str | None = None) -> None:
        await _RECORD(self.run.db, keys=self.run.keys.for_scripts, entry=self.entry(row, field, reply))

    async def checkpoint(
        self, keep: Mapping[str, str], steps: Iterable[str], sums: Mapping[str, int] | None = None
    ) -> None:
        """Keep what these steps came to, in place of their replies."""
        if keep and self.kept_steps is not None:
            steps = [step for step in steps if not step.startswith(self.kept_steps)]
        prefixes = tuple(f"{_JOURNAL}{step}:" for step in steps)
        drop = [field for field in self._journalled if field.startswith(prefixes)]
        self._journalled.difference_update(drop)
        if not await self._call(_CHECKPOINT, keep=keep, drop=drop, totals=totals.as_arguments(sums or {})):
            raise Halted("another worker has this conversation now")

    async def reread(self) -> None:
        """Go on as a new holder would: from the last checkpoint, and the replies since."""
        self._begin_with(await self.run.fields(self.run.keys.conversation(self.number)))

    async def restart(self) -> None:
        """Drop every checkpoint. The journal stays, so whatever comes out the same again costs nothing."""
        if fields := [field for field in self.found if not field.startswith(_OUTLASTS_A_RESTART)]:
            await self.forget(fields, {"turns": -len(turns_in(self.found))})
            await self.reread()

    async def forget(self, fields: list[str], sums: Mapping[str, int] | None = None) -> None:
        await self._call(_FORGET, fields=fields, totals=totals.as_arguments(sums or {}))

    async def finish(self, outcome: Outcome, unplayed_turns: int, more_sums: Mapping[str, int] | None = None) -> None:
        """An errored conversation keeps its journal, so that `resume` need not pay for those replies again."""
        errored = outcome.status == "errored"
        sums = totals.of_outcome(outcome) + Counter(turns=0 if errored else unplayed_turns) + Counter(more_sums)
        drop = [] if errored else list(self._journalled)
        await self._call(_RELEASE_CLAIM, outcome=outcome.compact_json(), totals=totals.as_arguments(sums), drop=drop)

    async def give_back(self) -> None:
        await self._call(_RELEASE_CLAIM)

    async def _call(self, script: Script, **arguments: Any) -> Any:
        naming = {"keys": self.run.keys.for_scripts, "conversation": self.number, "epoch": self.epoch}
        return await script(self.run.db, **naming, **arguments)
