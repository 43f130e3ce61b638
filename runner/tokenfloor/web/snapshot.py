"""What Redis says of the whole service at one moment. The metrics and the page are both made from this."""

import asyncio
from dataclasses import dataclass

from redis.exceptions import RedisError

from tokenfloor.core.summary import Summary
from tokenfloor.ratelimit.status import Draw, Gauge, gauges
from tokenfloor.runs.queue import STANDING_QUEUE, lane_key
from tokenfloor.runs.service import status_of
from tokenfloor.store import counters, roster
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunOverview, RunStore, survey

RECENT_RUNS = 20  # that have stopped; every running one is shown
PATIENCE_SECONDS = 4


@dataclass(frozen=True)
class SeenRun:
    glance: RunOverview
    manifest: Manifest
    summary: Summary
    draws: list[Draw]


@dataclass(frozen=True)
class QueueLoad:
    depth: int  # conversations that no worker has taken yet
    workers: int
    capacity: int


@dataclass(frozen=True)
class Snapshot:
    runs: list[SeenRun]  # those running first, and the highest priority first among them
    queues: dict[str, QueueLoad]
    gauges: list[Gauge]
    counts: list[counters.Count]

    @property
    def running(self) -> list[SeenRun]:
        return [run for run in self.runs if run.summary.state == "running"]

    @property
    def workers(self) -> int:
        return sum(queue.workers for queue in self.queues.values())

    @property
    def depth(self) -> int:
        return sum(queue.depth for queue in self.queues.values())


class Observer:
    """Its work grows with the runs that are running, and never with their conversations or calls."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._seen: dict[str, SeenRun] = {}

    async def look(self) -> Snapshot | None:
        """None when Redis does not answer."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self._look()
        except (RedisError, TimeoutError):
            return None

    async def _look(self) -> Snapshot:
        glances = await survey(self._db)
        live = sorted(filter(_is_live, glances), key=lambda glance: -glance.priority)
        stopped = sorted((g for g in glances if not _is_live(g)), key=lambda glance: -glance.advanced_at)
        seen = await asyncio.gather(*map(self._see, live + stopped[:RECENT_RUNS]))
        runs = [run for run in seen if run]
        self._seen = {run.glance.run_id: run for run in runs}
        names = {STANDING_QUEUE, *(glance.queue for glance in live)}
        return Snapshot(
            runs=runs,
            queues={name: await self._load(name, live) for name in names},
            gauges=await gauges(self._db, (draw for run in runs for draw in run.draws)),
            counts=await counters.read(self._db),
        )

    async def _see(self, glance: RunOverview) -> SeenRun | None:
        before, store = self._seen.get(glance.run_id), RunStore(self._db, glance.run_id)
        if before and before.glance == glance and not _is_live(glance):
            return before
        unchanged = before and before.glance.created_at == glance.created_at and before.manifest
        if (manifest := unchanged or await store.manifest()) is None:
            return None
        summary = await status_of(store, manifest, with_problems=False)
        return SeenRun(glance, manifest, summary, await store.draws())

    async def _load(self, queue: str, live: list[RunOverview]) -> QueueLoad:
        depths = [g.waiting + await self._db.llen(lane_key(queue, g.run_id)) for g in live if g.queue == queue]
        capacities = await roster.capacities(self._db, queue)
        return QueueLoad(sum(depths), len(capacities), sum(capacities))


def _is_live(glance: RunOverview) -> bool:
    return glance.state == "running" and (glance.driven or glance.queue == STANDING_QUEUE)
