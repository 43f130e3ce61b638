"""Corrects a run's time left for the other runs that use its rate limit or its workers."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tokenfloor.core.summary import Summary
from tokenfloor.runs import pace, scheduler
from tokenfloor.runs.summary import summarise
from tokenfloor.store import roster
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore, run_overviews

Resource = Literal["allowance", "workers"]

RECENT_SECONDS = 3  # a run that was outranked this lately still shares its rate limit
NOTICEABLE = 1.2  # other runs are named as the cause when they make the time left this many times longer


@dataclass(frozen=True)
class Load:
    """The work that a run has left."""

    priority: int
    seconds: float  # that it would take alone; infinite for a proxy
    uses: Mapping[Resource, float]  # the part of each resource that it takes at that speed


def seconds_until_done(own: Load, others: Sequence[Load]) -> float | None:
    """Simulate the runs until `own` ends. Higher priorities take what they need, and equals share the rest."""
    loads, elapsed = [own, *others], 0.0
    left = {n: load.seconds for n, load in enumerate(loads)}
    while 0 in left:
        speeds = _speeds({n: loads[n] for n in left})
        step = min((left[n] / speed for n, speed in speeds.items() if speed > 1e-6), default=math.inf)
        if step == math.inf:
            return None
        elapsed += step
        left = {n: rest for n in left if (rest := left[n] - step * speeds[n]) > 1e-6}
    return elapsed


def _speeds(loads: Mapping[int, Load]) -> dict[int, float]:
    """Each run's speed, from 0 to 1, where 1 is its speed alone."""
    free: dict[Resource, float] = {"allowance": 1, "workers": 1}
    speeds = dict.fromkeys(loads, 1.0)
    for priority in sorted({load.priority for load in loads.values()}, reverse=True):
        equals = [n for n, load in loads.items() if load.priority == priority]
        for resource, left in free.items():
            needs = sorted((loads[n].uses[resource], n) for n in equals if loads[n].uses.get(resource))
            for served, (need, n) in enumerate(needs):
                part = min(need, max(0, left) / (len(needs) - served))
                speeds[n], left = min(speeds[n], part / need), left - part
        for resource in free:
            free[resource] -= sum(speeds[n] * loads[n].uses.get(resource, 0) for n in equals)
    return speeds


@dataclass(frozen=True)
class Competitor:
    """A running run, as the others see it."""

    summary: Summary
    priority: int
    pools: frozenset[tuple[str, str]]  # the account and pool of each rate limit that it has used
    keys: frozenset[str]
    allowance_use: float
    conversations: int  # that it would play at once

    def shares_allowance_with(self, other: "Competitor") -> bool:
        return bool(self.pools & other.pools if self.pools and other.pools else self.keys & other.keys)


KnownRuns = dict[str, asyncio.Task[Competitor | None]]  # by id, those that have been read or are being read


async def with_other_runs(store: RunStore, manifest: Manifest, summary: Summary, known: KnownRuns) -> Summary:
    """Allow for the runs of the same or a higher priority, if the run has had to wait for any.

    `known` caches the runs that have been read, for a caller that asks about many.
    """
    if manifest.proxy or summary.pace.cause in ("no_worker", "provider_errors", "stalled"):
        return summary
    fields = await store.header()
    if "advanced_at" not in fields:  # it is stored, and about to start
        return summary
    outranked = float(fields.get("outranked_until", 0)) > float(fields["advanced_at"]) - RECENT_SECONDS
    if not outranked and fields.get("delay") != "shared_workers":
        return summary
    own = await _competitor(store, manifest, summary, int(fields["priority"]))
    rivals = [
        other
        for other in await _others(store, own.priority, known)
        if other.shares_allowance_with(own) or (other.summary.pace.submitted and summary.pace.submitted)
    ]
    if not rivals:
        return summary

    capacity = sum(await roster.capacities(store.db, STANDING_QUEUE)) if summary.pace.submitted else 0
    room = capacity - capacity // scheduler.KEPT_FREE
    loads = [load for run in (own, *rivals) if (load := _load(run, own, room))]
    left = seconds_until_done(loads[0], loads[1:]) if len(loads) > len(rivals) else None
    if left is not None and left <= NOTICEABLE * loads[0].seconds:
        return summary.model_copy(update={"seconds_left": round(left, 1)})
    named = [other for other in rivals if not outranked or other.shares_allowance_with(own)]
    ahead = tuple(other.summary.run_id for other in named if other.priority > own.priority)
    beside = tuple(other.summary.run_id for other in named if other.priority == own.priority)
    summary = summary.model_copy(
        update={"pace": summary.pace.model_copy(update={"runs_ahead": ahead, "runs_beside": beside})}
    )
    return pace.with_cause(
        summary, "shared_allowance" if outranked else "shared_workers", seconds_left=left and round(left, 1)
    )


def _load(run: Competitor, own: Competitor, room: int) -> Load | None:
    """What a run takes of the resources that `own` needs. None if its time left is unknown."""
    if (seconds := math.inf if run.summary.proxy else run.summary.seconds_left) is None:
        return None
    uses: dict[Resource, float] = {}
    if run is own or run.shares_allowance_with(own):
        uses["allowance"] = min(1, run.allowance_use)
        seconds *= max(1, run.allowance_use)  # a shared bucket gives no head start
    if room and run.summary.pace.submitted:
        uses["workers"] = min(1, run.conversations / room)
    return Load(run.priority, seconds, uses)


async def _others(store: RunStore, priority: int, known: KnownRuns) -> list[Competitor]:
    """The other runs that are being played at this priority or a higher one, the highest first."""
    reads = []
    for overview in await run_overviews(store.db):
        if overview.state == "running" and overview.priority >= priority and overview.run_id != store.run_id:
            if overview.run_id not in known:
                reading = _read_competitor(RunStore(store.db, overview.run_id), overview.priority)
                known[overview.run_id] = asyncio.create_task(reading)
            reads.append(known[overview.run_id])
    return sorted(filter(None, await asyncio.gather(*reads)), key=lambda other: -other.priority)


async def _read_competitor(store: RunStore, priority: int) -> Competitor | None:
    if (manifest := await store.manifest()) is None:
        return None
    summary = await summarise(store, manifest, with_problems=False)
    if summary.state != "running" or summary.pace.cause == "no_worker":
        return None
    return await _competitor(store, manifest, summary, priority)


async def _competitor(store: RunStore, manifest: Manifest, summary: Summary, priority: int) -> Competitor:
    return Competitor(
        summary=summary,
        priority=priority,
        pools=frozenset((account, facts["pool"]) for (_, _, account, *_), _, facts in await store.draws()),
        keys=frozenset(key for model in manifest.models.values() for key in model.prices),
        allowance_use=_allowance_use(summary, manifest),
        conversations=0 if manifest.proxy else (await scheduler.demand_of(store, manifest)).need,
    )


def _allowance_use(summary: Summary, manifest: Manifest) -> float:
    """The seconds of allowance that a run needs for each second that it has left."""
    if summary.proxy:
        return summary.floor_seconds / max(1, summary.wall_seconds)
    if summary.progress:
        floor_left = summary.floor_seconds * (1 - summary.progress) / summary.progress
    else:
        floor_left = (manifest.plan and manifest.plan.floor_seconds) or 0
    return floor_left / summary.seconds_left if summary.seconds_left else 0
