"""Decides how many conversations a run plays at once, and queues them. Workers call it; it is not a process."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from rq import Queue

from tokenfloor.core.plan import Plan
from tokenfloor.core.summary import Allowance
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.runs import budget, repeated_errors, rounds, routing
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import enqueue, job_prefix, lane_key
from tokenfloor.store.run import Advance, RunStore

# Twice what would just keep the allowance busy: enough to draw the bucket down and to end without a tail, and few
# enough that each conversation comes back while its cache is warm.
OVERSUBSCRIPTION = 2
USUAL_CALL_SECONDS = 2.5
OPENING_WITHOUT_LIMITS = 16
MAX_WITHOUT_LIMITS = 64

KEPT_FREE = 5  # each priority leaves one place in this many for those above it


@dataclass(frozen=True)
class Demand:
    """What one run asks of the standing workers."""

    priority: int
    need: int  # the conversations that it would play at once, were it alone
    out: int  # those that are queued or playing


def share_of_room(room: int, own: Demand, others: Sequence[Demand]) -> int:
    """A run's share of the `room` that the standing workers have. Higher priorities come first.

    Nothing is taken from a run that has more than its share: it starts no more until enough have ended.
    """
    part = _fair_share(room - room // KEPT_FREE, own, others)
    above_lower = room - sum(run.out for run in others if run.priority < own.priority)
    free = above_lower - above_lower // KEPT_FREE - sum(run.out for run in others if run.priority >= own.priority)
    return max(0, min(math.ceil(part), free))


def _fair_share(whole: float, own: Demand, others: Sequence[Demand]) -> float:
    """Divide what higher priorities leave evenly among equals, passing on what any of them does not need."""
    left = max(0, whole - sum(run.need for run in others if run.priority > own.priority))
    equals = sorted(run.need for run in others if run.priority == own.priority)
    for served, need in enumerate(equals):
        left -= min(need, left / (len(equals) + 1 - served))
    return left


def opening(tokens_per_minute: float | None, first_call_tokens: int) -> int:
    """How many conversations to start with, before anything has been measured."""
    if tokens_per_minute is None:
        return OPENING_WITHOUT_LIMITS
    return _oversubscribed(USUAL_CALL_SECONDS / (first_call_tokens * 60 / tokens_per_minute))


def limit_to_plan(conversations: int, plan: Plan | None) -> int:
    """Lower the opening count to what a calibrated plan needs. With too many, their caches would go cold."""
    if plan and plan.calibrated_from and plan.floor_seconds:
        return min(conversations, _oversubscribed(plan.serial_seconds / plan.floor_seconds))
    return conversations


def wanted(manifest: Manifest, totals: Counter[str], allowances: Sequence[Allowance]) -> int:
    """How many conversations keep the allowance busy.

    By Little's law, it is the seconds that calls took for each second of allowance that they used.
    """
    if not totals["status:ok"]:
        return manifest.opening
    if not allowances or not allowances[0].floor_seconds:
        return min(MAX_WITHOUT_LIMITS, OPENING_WITHOUT_LIMITS + totals["status:ok"])
    scarcest = allowances[0]
    conversations = _oversubscribed(totals["busy_ms"] / 1000 / scarcest.floor_seconds)
    if totals["turns"] and scarcest.floor_seconds < scarcest.burst_seconds:  # those that the full bucket pays for
        seconds_each = scarcest.floor_seconds / totals["turns"] * manifest.total_turns / manifest.conversations
        conversations += int((scarcest.burst_seconds - scarcest.floor_seconds) / seconds_each)
    return conversations


def most_at_once(manifest: Manifest, totals: Counter[str], left_pico: int | None = None) -> int | None:
    """The cap on conversations at once, if any. Arms are played side by side, so the lowest cap holds for all.

    `left_pico` is the money that is left under a spend cap.
    """
    caps = [arm.agent.max_at_once for arm in manifest.suite.played()]
    caps.append(repeated_errors.most_until_graded(manifest, totals))
    if left_pico is not None:
        caps.append(budget.affordable(manifest, totals, left_pico))
    if routing.unproven(manifest.suite, totals):
        caps.append(routing.MAX_UNPROVEN)
    return min(filter(None, caps), default=None)


def _oversubscribed(just_busy: float) -> int:
    return math.ceil(OVERSUBSCRIPTION * just_busy) + 2


async def demand_of(run: RunStore, manifest: Manifest) -> Demand:
    totals = await run.totals()
    priority, out, waiting = await run.backlog()
    at_the_end = 2 * wanted(manifest, totals, await allowances_of(run))  # when the last ones start early
    return Demand(priority, min(out + waiting, at_the_end, most_at_once(manifest, totals) or at_the_end), out)


async def advance(
    run: RunStore,
    manifest: Manifest,
    queue: Queue,
    room: int,
    config: Config | None = None,
    *,
    room_alone: int = 0,
    cpu_bound: bool = False,
) -> Advance:
    """Queue as many conversations as the run should play now. It is safe to call at any time, from any process.

    `room` is how many conversations the workers can hold. Their `config` has the monthly caps. `room_alone` and
    `cpu_bound` only explain the run's pace: see store/lua/advance.lua.
    """
    totals = await run.totals()
    count = wanted(manifest, totals, await allowances_of(run))
    lane = lane_key(queue.name, run.run_id)
    most = most_at_once(manifest, totals, await budget.money_left(run, manifest, totals, config))
    most = min(filter(None, (most, await rounds.take_looks(run, manifest, totals))), default=None)
    step = await run.advance(
        queue.name, lane, job_prefix(manifest), count, room, most, room_alone=room_alone, cpu_bound=cpu_bound
    )
    if step.released:
        with suppress(*UNREACHABLE):  # they will be found missing, and released again
            await asyncio.to_thread(enqueue, queue, manifest, step.released)
    return step
