"""Snapshots of the whole service's state in Redis, and their history. The metrics and the live page use them."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean

from redis.exceptions import RedisError

from tokenfloor.core.summary import Summary
from tokenfloor.ratelimit.status import Draw, Gauge, gauges
from tokenfloor.runs.forecast import KnownRuns
from tokenfloor.runs.service import status_of
from tokenfloor.store import counters, roster
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunOverview, RunStore, run_overviews

RECENT_RUNS = 20  # that have stopped; every running one is shown
REDIS_TIMEOUT_SECONDS = 4

SAMPLE_SECONDS = 0.5
SPAN_SECONDS = 3600
MAX_POINTS = 150

Points = list[tuple[float, float]]  # seconds before now, oldest first, and the value


@dataclass(frozen=True)
class RunSnapshot:
    overview: RunOverview
    manifest: Manifest
    summary: Summary
    draws: list[Draw]


@dataclass(frozen=True)
class QueueLoad:
    depth: int  # conversations that are left, and that no worker is playing
    workers: int
    capacity: int


@dataclass(frozen=True)
class Snapshot:
    """The runs, queues, rate limits and counters at one moment."""

    runs: list[RunSnapshot]  # those running first, and the highest priority first among them
    queues: dict[str, QueueLoad]
    gauges: list[Gauge]
    counts: list[counters.Count]
    stopped: Sequence[RunOverview] = ()  # every run in Redis that has stopped; `runs` has only the latest

    @property
    def running(self) -> list[RunSnapshot]:
        return [run for run in self.runs if run.summary.state == "running"]

    @property
    def workers(self) -> int:
        return sum(queue.workers for queue in self.queues.values())

    @property
    def depth(self) -> int:
        return sum(queue.depth for queue in self.queues.values())


class Observer:
    """Takes snapshots. The work grows with the number of running runs, not with their conversations or calls."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._previous: dict[str, RunSnapshot] = {}

    async def snapshot(self) -> Snapshot | None:
        """Return the current state, or None if Redis does not answer."""
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
                return await self._read()
        except (RedisError, TimeoutError):
            return None

    async def _read(self) -> Snapshot:
        overviews = await run_overviews(self._db)
        live = sorted(filter(_is_live, overviews), key=lambda overview: -overview.priority)
        stopped = sorted((g for g in overviews if not _is_live(g)), key=lambda overview: -overview.advanced_at)
        known: KnownRuns = {}
        snapshots = await asyncio.gather(*(self.run_snapshot(each, known) for each in live + stopped[:RECENT_RUNS]))
        runs = [run for run in snapshots if run]
        self._previous = {run.overview.run_id: run for run in runs}
        names = {STANDING_QUEUE, *(overview.queue for overview in live)}
        return Snapshot(
            runs=runs,
            queues={name: await self._queue_load(name, runs) for name in names},
            gauges=await gauges(self._db, (draw for run in runs for draw in run.draws)),
            counts=await counters.read(self._db),
            stopped=stopped,
        )

    async def run_snapshot(self, overview: RunOverview, known: KnownRuns | None = None) -> RunSnapshot | None:
        before, store = self._previous.get(overview.run_id), RunStore(self._db, overview.run_id)
        if before and before.overview == overview and not _is_live(overview):
            return before
        unchanged = before and before.overview.created_at == overview.created_at and before.manifest
        if (manifest := unchanged or await store.manifest()) is None:
            return None
        summary = await status_of(store, manifest, with_problems=False, known=known)
        return RunSnapshot(overview, manifest, summary, await store.draws())

    async def _queue_load(self, queue: str, runs: list[RunSnapshot]) -> QueueLoad:
        depths = [
            max(0, (counts := run.summary.conversations).total - counts.done - counts.playing)
            for run in runs
            if run.overview.queue == queue and run.summary.state == "running" and not run.summary.proxy
        ]
        capacities = await roster.capacities(self._db, queue)
        return QueueLoad(sum(depths), len(capacities), sum(capacities))


def _is_live(overview: RunOverview) -> bool:
    return overview.state == "running" and (overview.locked or overview.queue == STANDING_QUEUE)


@dataclass(frozen=True)
class Window:
    """The time series that the live page charts."""

    seconds: int
    step_seconds: float
    series: dict[str, Points]  # depth, playing, workers, and each gauge's id


class History:
    """Keeps the last hour of samples, so that a page that is opened late has full charts."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[str, float]]] = deque(maxlen=int(SPAN_SECONDS / SAMPLE_SECONDS))
        self._names: dict[str, str] = {}

    def add(self, at: float, snapshot: Snapshot) -> None:
        self._names = {gauge.id: self._names.get(gauge.id, gauge.id) for gauge in snapshot.gauges}  # one copy of each
        playing = sum(run.summary.conversations.playing for run in snapshot.running)
        values = {self._names[gauge.id]: gauge.saturation for gauge in snapshot.gauges}
        self._samples.append((at, values | {"depth": snapshot.depth, "workers": snapshot.workers, "playing": playing}))

    def last(self, seconds: int, now: float) -> Window:
        """Return the last `seconds` as means over steps. Steps align to the clock, so a line keeps its shape."""
        step = max(2 * SAMPLE_SECONDS, seconds / MAX_POINTS)
        steps: defaultdict[str, defaultdict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
        for at, values in takewhile(lambda sample: sample[0] > now - seconds, reversed(self._samples)):
            for name, value in values.items():
                steps[name][min(now, (at // step + 1) * step)].append(value)
        series = {
            name: [(round(now - end, 2), round(fmean(values), 3)) for end, values in reversed(found.items())]
            for name, found in steps.items()
        }
        return Window(seconds, step, series)
