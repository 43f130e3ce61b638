"""Reads and writes runs in Redis. keys.py says what each key holds."""

import json
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, TypeVar, cast

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Remedy, RunState
from tokenfloor.spec.suite import Scenario
from tokenfloor.store import keys, totals
from tokenfloor.store.connection import Database, Script
from tokenfloor.store.manifest import Manifest, RecordedConversation, require_readable

LOCK_SECONDS = 5  # a run's lock expires after this, unless renewed
DELETED_SECONDS = 7 * 86_400
PAGE = 500
CONVERSATIONS_AT_ONCE = 50

_OPEN, _ADVANCE, _STOP, _LOCK_RUN, _SET_EXPIRY, _REGISTER_RUN, _BACKLOG = (
    Script("tokenfloor.store", name)
    for name in ("open", "advance", "stop", "lock_run", "set_expiry", "register_run", "backlog")
)
_LIST_RUNS, _COUNT_ERROR, _REPLACE_OUTCOME = (
    Script("tokenfloor.store", name) for name in ("list_runs", "count_error", "replace_outcome")
)
T = TypeVar("T")


@dataclass(frozen=True)
class Advance:
    """The result of one scheduler step."""

    state: RunState | Literal["expired"]
    closing: bool  # every conversation has been started
    released: list[tuple[int, int]]  # conversation and epoch, for the RQ queue


@dataclass(frozen=True)
class RunOverview:
    """A few cheap facts about a run. If a stopped run's overview is unchanged, so is the run."""

    run_id: str
    created_at: str  # tells it from an earlier run of the same id
    state: str
    queue: str
    priority: int
    advanced_at: float
    waiting: int  # conversations that are not on the queue yet
    rows: int  # of the ledger
    locked: bool  # by a command that is starting or running it


def pages(items: Sequence[T], size: int = PAGE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class RunStore:
    """One run's data in Redis."""

    def __init__(self, db: Database, run_id: str) -> None:
        self.db = db
        self.run_id = run_id
        self.keys = keys.RunKeys(run_id)

    async def fields(self, key: str) -> dict[str, str]:
        return cast(dict[str, str], await self.db.hgetall(key))

    async def create(self, manifest: Manifest, scenarios: Sequence[Scenario]) -> None:
        """Store a new run, under its lock. The manifest goes last, so that a run which exists is whole."""
        require_readable(manifest)
        await self.db.delete(self.keys.deleted)
        for page in pages(range(len(scenarios))):
            await self.db.hset(self.keys.manifest, mapping={str(n): scenarios[n].model_dump_json() for n in page})
        await _REGISTER_RUN(
            self.db,
            runs=keys.RUNS,
            id=self.run_id,
            created_at=manifest.created_at.timestamp(),
            manifest_key=keys.RunKeys("%s").manifest,
        )
        await self.db.hset(self.keys.manifest, mapping={"run": manifest.model_dump_json(), "token": manifest.token})

    async def store_recorded(self, conversations: Iterable[tuple[int, RecordedConversation]]) -> None:
        """Store the conversations that this run is only to grade, by number, before `create`.

        They go beside the scenarios, where a run of the same id that was never created may have left some.
        """
        async for field, _ in self.db.hscan_iter(self.keys.manifest, match="recorded:*"):
            await self.db.hdel(self.keys.manifest, field)
        fields = ((f"recorded:{number}", each.compact_json()) for number, each in conversations)
        while page := dict(islice(fields, CONVERSATIONS_AT_ONCE)):
            await self.db.hset(self.keys.manifest, mapping=page)  # type: ignore[arg-type]

    async def recorded(self, number: int) -> RecordedConversation | None:
        stored = await self.db.hget(self.keys.manifest, f"recorded:{number}")
        return RecordedConversation.model_validate_json(stored) if stored else None

    async def token(self) -> str | None:
        """The manifest's token, which tells cheaply whether this is still the same run."""
        return cast(str | None, await self.db.hget(self.keys.manifest, "token"))

    async def manifest(self) -> Manifest | None:
        stored = await self.db.hget(self.keys.manifest, "run")
        return Manifest.model_validate_json(stored) if stored else None

    async def scenario(self, index: int) -> Scenario:
        return self._parse_scenario(await self.db.hget(self.keys.manifest, str(index)))

    def _parse_scenario(self, stored: str | bytes | None) -> Scenario:
        if stored is None:
            raise TokenfloorError(f"Run {self.run_id!r} left Redis while it was being read.")
        return Scenario.model_validate_json(stored)

    async def scenarios(self, count: int) -> AsyncIterator[Scenario]:
        async for _, stored in self._numbered(self.keys.manifest, count):
            yield Scenario.model_validate_json(stored)

    async def outcomes(self, count: int) -> AsyncIterator[tuple[int, Outcome]]:
        async for number, stored in self._numbered(self.keys.outcomes, count):
            yield number, Outcome.model_validate_json(stored)

    async def outcome(self, number: int) -> Outcome | None:
        stored = await self.db.hget(self.keys.outcomes, str(number))
        return Outcome.model_validate_json(stored) if stored else None

    async def conversation(self, number: int) -> dict[str, str]:
        """The stored fields of one conversation: its checkpoint and its journal."""
        return await self.fields(self.keys.conversation(number))

    async def is_claimed(self, number: int) -> bool:
        """Whether a job holds this conversation."""
        return bool(await self.db.hexists(self.keys.conversation(number), "holder"))

    async def _numbered(self, key: str, count: int) -> AsyncIterator[tuple[int, str | bytes]]:
        for page in pages(range(count)):
            for number, stored in zip(page, await self.db.hmget(key, [str(n) for n in page]), strict=True):
                if stored:
                    yield number, stored

    async def conversations(self, manifest: Manifest) -> AsyncIterator[tuple[str, dict[str, str]]]:
        """Yield each conversation's name and stored fields."""
        for page in pages(range(manifest.conversations), CONVERSATIONS_AT_ONCE):
            reads: list[Sequence[str]] = []
            for number in page:
                reads.append(("HGET", self.keys.manifest, str(manifest.slot(number).scenario_index)))
                reads.append(("HGETALL", self.keys.conversation(number)))
            replies = await self.db.read_many(reads)
            for number, scenario, fields in zip(page, replies[::2], replies[1::2], strict=True):
                yield manifest.name_of(number, self._parse_scenario(scenario)), fields

    async def ledger(self) -> AsyncIterator[LedgerRow]:
        """Yield the ledger's rows in the order in which they ended, and then those that have not ended."""
        unanswered, start = await self.fields(self.keys.unanswered), 0
        while page := await self.ledger_page(start):
            start += len(page)
            for row in page:
                unanswered.pop(row.attempt, None)
                yield row
        for stored in unanswered.values():
            yield LedgerRow.model_validate_json(stored)

    async def ledger_page(self, start: int) -> list[LedgerRow]:
        """Up to PAGE rows of attempts that have ended, from row number `start`."""
        return list(map(LedgerRow.model_validate_json, await self.db.lrange(self.keys.ledger, start, start + PAGE - 1)))

    async def add_to_total(self, name: str) -> None:
        await self.db.hincrby(self.keys.totals, name)

    async def totals(self) -> Counter[str]:
        return Counter({name: int(value) for name, value in (await self.fields(self.keys.totals)).items()})

    async def draws(self) -> list[tuple[list[str], float, dict[str, Any]]]:
        """For each key, model and meter: the parts of its name, what it was charged, and what the meter is."""
        stored = await self.fields(self.keys.draws)
        return [
            (
                name.split("\n"),
                float(amount),
                json.loads(stored[f"?{name}"]) | {"spared": float(stored.get(f"~{name}", 0))},
            )
            for name, amount in stored.items()
            if f"?{name}" in stored
        ]

    async def open(self, queue: str, priority: int, order: Sequence[int], reopened: dict[int, Outcome]) -> None:
        """Start the run, or start it again without the outcomes in `reopened`. Every epoch is raised."""
        counted: Counter[str] = Counter()
        for outcome in reopened.values():
            counted.subtract(totals.of_outcome(outcome))
        await _OPEN(
            self.db,
            **self._run_arguments(queue),
            queue=queue,
            priority=priority,
            order=list(order),
            reopen=list(reopened),
            uncount=totals.as_arguments(counted),
        )

    async def advance(
        self,
        queue: str,
        rq_queue: str,
        job_prefix: str,
        wanted: int,
        room: int,
        most: int | None = None,
        *,
        room_alone: int = 0,
        cpu_bound: bool = False,
    ) -> Advance:
        """Take one scheduler step. lua/advance.lua explains the arguments."""
        reply = await _ADVANCE(
            self.db,
            **self._run_arguments(queue),
            rq_queue=rq_queue,
            job_prefix=job_prefix,
            wanted=wanted,
            room=room,
            most=most,
            room_alone=room_alone,
            cpu_bound=cpu_bound,
            lease_seconds=self.db.lease_seconds,
        )
        return Advance(reply["state"], reply["closing"], [(number, epoch) for number, epoch in reply["released"]])

    async def backlog(self) -> tuple[int, int, int]:
        """The run's priority, how many conversations are queued or playing, and how many are not queued yet."""
        priority, out, waiting = await _BACKLOG(self.db, keys=self.keys.for_scripts)
        return priority, out, waiting

    async def queued_jobs(self, rq_queue: str) -> int:
        """How many jobs wait on the run's RQ queue, whose key is `rq_queue`."""
        return await self.db.llen(rq_queue)

    async def stop(self, state: RunState, reason: str, remedy: Remedy = "resume") -> bool:
        """Stop the run. False if it was not running."""
        queue = await self.queue() or ""
        return bool(
            await _STOP(
                self.db,
                **self._run_arguments(queue),
                state=state,
                reason=reason,
                remedy=remedy,
                wake_channel=keys.WAKE_CHANNEL,
            )
        )

    async def set_cap(self, usd: Decimal) -> None:
        """Set the most that the run may spend, over all its starts."""
        await self.db.hset(self.keys.run, "max_cost_pico", totals.pico(usd))

    async def set_label(self, label: str) -> None:
        await self.db.hset(self.keys.run, "label", label)

    async def cap_pico(self) -> int | None:
        stored = await self.db.hget(self.keys.run, "max_cost_pico")
        return int(stored) if stored else None

    async def set_overrun_limit(self, usd: Decimal) -> None:
        """Set the spend past which the run stops if it has no cap."""
        await self.db.hset(self.keys.run, "overrun_pico", totals.pico(usd))

    async def month_spent(self, counters: Iterable[str]) -> int:
        """The picodollars that all runs have spent or hold on an API key this month. See lua/lib/spend.lua."""
        return max(int(stored or 0) for stored in await self.db.mget(list(counters)))

    async def keepalive(self, seconds: float | None) -> None:
        """Have the run cancelled unless this is called again within `seconds`. None removes the deadline."""
        if seconds is None:
            await self.db.hdel(self.keys.run, "tethered_until")
        else:
            await self.db.hset(self.keys.run, "tethered_until", await self.db.seconds() + seconds)

    async def state(self) -> str | None:
        return cast(str | None, await self.db.hget(self.keys.run, "state"))

    async def queue(self) -> str | None:
        return cast(str | None, await self.db.hget(self.keys.run, "queue"))

    async def lock(self, owner: str) -> bool:
        """Take or renew the run's lock. False while another command has it."""
        return bool(await _LOCK_RUN(self.db, key=self.keys.lock, owner=owner, seconds=LOCK_SECONDS))

    async def unlock(self, owner: str) -> None:
        if await self.lock(owner):
            await self.db.delete(self.keys.lock)

    async def is_locked(self) -> bool:
        return bool(await self.db.exists(self.keys.lock))

    async def header(self) -> dict[str, str]:
        """The run's own fields: its state, reason, queue, priority and clock."""
        return await self.fields(self.keys.run)

    async def count_released(self) -> int:
        """How many conversations are queued or playing."""
        return await self.db.zcard(self.keys.released)

    async def count_unanswered(self) -> int:
        """How many attempts were granted and have not ended."""
        return await self.db.hlen(self.keys.unanswered)

    async def has_calls_in_flight(self) -> bool:
        """Whether a living worker still waits for a reply."""
        if not await self.count_unanswered():
            return False
        return bool(await self.db.zcount(self.keys.released, await self.db.seconds(), "+inf"))

    async def count_error(self, cause: str, reset_by: Sequence[str]) -> int:
        """Count an error, and return its cause's count. A rise in any total in `reset_by` starts the count again."""
        return int(await _COUNT_ERROR(self.db, keys=self.keys.for_scripts, cause=cause, successes=reset_by))

    async def replace_outcome(self, number: int, old: Outcome, new: Outcome) -> None:
        """Replace an outcome and correct the totals, unless the run is running or its status is no longer `old`'s."""
        difference = totals.of_outcome(new)
        difference.subtract(totals.of_outcome(old))
        await _REPLACE_OUTCOME(
            self.db,
            keys=self.keys.for_scripts,
            conversation=number,
            status=old.status,
            outcome=new.compact_json(),
            totals=totals.as_arguments(difference),
        )

    async def notices(self) -> dict[str, str]:
        return await self.fields(self.keys.notices)

    async def notice(self, topic: str, text: str) -> None:
        """Leave the user a notice, unless the topic has one already."""
        await self.db.hsetnx(self.keys.notices, topic, text)

    async def replace_notice(self, topic: str, text: str) -> None:
        await self.db.hset(self.keys.notices, topic, text)

    async def remove_notice(self, topic: str) -> None:
        await self.db.hdel(self.keys.notices, topic)

    async def set_lifetime(self, conversations: int, seconds: int | None) -> None:
        """Set when the run's keys expire. None keeps them."""
        for page in pages(self.keys.all(conversations)):
            await _SET_EXPIRY(self.db, keys=page, seconds=seconds)

    async def delete(self, conversations: int, queue: str) -> None:
        """Delete a run that is alone on its queue."""
        await self.db.delete(keys.open_runs(queue), *self.keys.all(conversations))

    async def remove(self, conversations: int) -> None:
        """Remove a stopped run. Its keys are given an expiry first, so that none is left if this is interrupted."""
        await self.set_lifetime(conversations, DELETED_SECONDS)
        await self.db.set(self.keys.deleted, 1, ex=DELETED_SECONDS)
        await self.db.delete(self.keys.manifest, self.keys.run, self.keys.epochs)  # now no reader or worker finds it
        await self.db.zrem(keys.RUNS, self.run_id)
        for page in pages(self.keys.all(conversations)):
            await self.db.unlink(*page)

    def _run_arguments(self, queue: str) -> dict[str, Any]:
        return {"keys": self.keys.for_scripts, "id": self.run_id, "open_runs": keys.open_runs(queue)}


async def run_ids(db: Database) -> list[str]:
    """The id of every run in Redis, oldest first. Those that have expired are dropped from the index."""
    present = []
    for run_id in map(str, await db.zrange(keys.RUNS, 0, -1)):
        if await db.exists(keys.RunKeys(run_id).manifest):
            present.append(run_id)
        else:
            await db.zrem(keys.RUNS, run_id)
    return present


async def open_run_ids(db: Database, queue: str) -> set[str]:
    """The runs that this queue's workers should advance."""
    return set(map(str, await db.smembers(keys.open_runs(queue))))


async def run_overviews(db: Database) -> list[RunOverview]:
    """An overview of every run in Redis, newest first, in one round trip."""
    any_run = keys.RunKeys("%s")
    return [
        RunOverview(**row) for row in await _LIST_RUNS(db, runs=keys.RUNS, keys=any_run.for_scripts, lock=any_run.lock)
    ]
