"""How long a workload takes, and what sets that."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.core.plan import MeterPlan
from tokenfloor.core.summary import Binding
from tokenfloor.planning.workload import CallGroup, Pool, ToolUse, Workload, exact
from tokenfloor.spec.config import Limits

MINUTE, DAY = 60, 86_400
IN_FLIGHT = "in_flight"
DIMENSIONS = ("tokens", "input_tokens", "output_tokens", "requests")


@dataclass(frozen=True)
class Timing:
    meters: tuple[MeterPlan, ...]
    unpaced: tuple[str, ...]  # models whose limit is unknown
    floor_seconds: float
    wall_seconds: float
    binding: Binding
    longest_seconds: float
    serial_seconds: float


def timing(workload: Workload) -> Timing:
    """By the limits that are known."""
    groups = [group for group in workload.groups if group.calls]
    meters = sorted(_meters(workload, groups), key=lambda meter: (-meter.paced_seconds, -meter.floor_seconds))
    longest, serial = _serial_seconds(workload)
    last_call = max((group.seconds for group in groups), default=0)  # it is admitted when the bucket allows
    held = meters[0].paced_seconds if meters else 0
    waves = math.ceil(workload.conversations / workload.max_at_once) if workload.max_at_once else 0
    bounds: dict[Binding, float] = {
        "latency": longest,
        "allowance": held + last_call if held else 0,
        "workers": waves * serial / workload.conversations if waves > 1 else 0,
    }
    binding = max(bounds, key=bounds.__getitem__)
    paced = {pool.name for pool in workload.allowances if _has_pace(pool.limits)}
    return Timing(
        meters=tuple(meters),
        unpaced=tuple(dict.fromkeys(group.model for group in groups if paced.isdisjoint(group.allowances))),
        floor_seconds=max((meter.floor_seconds for meter in meters), default=0),
        wall_seconds=round(bounds[binding] + workload.overhead_seconds, 3),
        binding=binding,
        longest_seconds=round(longest, 3),
        serial_seconds=round(serial, 3),
    )


def _has_pace(limits: Limits) -> bool:
    return any(getattr(limits, f"{dimension}_per_minute") for dimension in DIMENSIONS)


def _serial_seconds(workload: Workload) -> tuple[float, float]:
    """Of the longest conversation, and of all of them."""
    waits: list[CallGroup | ToolUse] = [*(group for group in workload.groups if group.serial), *workload.tools]
    tracks: defaultdict[tuple[str | None, str], float] = defaultdict(float)
    for wait in waits:
        if wait.calls:
            tracks[wait.arm, wait.track] += float(wait.calls / wait.conversations) * wait.seconds
    return max(tracks.values(), default=0), sum(float(wait.calls) * wait.seconds for wait in waits)


def _meters(workload: Workload, groups: list[CallGroup]) -> Iterator[MeterPlan]:
    charged: defaultdict[str, defaultdict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    windowed: set[str] = set()
    for group in groups:
        for meter, amount in (*group.charge_each().items(), (IN_FLIGHT, exact(group.seconds))):
            for name in group.allowances:
                charged[name][meter] += amount * group.calls
        if group.rules.fixed_windows:
            windowed.update(group.allowances)
    for pool in workload.allowances:
        if pool.name in charged:
            yield from _meters_of(pool, charged[pool.name], pool.name in windowed)


def _meters_of(pool: Pool, charged: dict[str, Decimal], windowed: bool) -> Iterator[MeterPlan]:
    def meter(name: str, limit: int, period: int, burst: float, in_windows: bool) -> MeterPlan:
        needed = round(float(charged[name] * period / limit), 6)
        paced = (math.ceil(needed / max(burst, 0.001)) - 1) * burst if in_windows else needed - burst
        return MeterPlan(
            allowance=pool.name,
            meter=name,
            limit=limit,
            period_seconds=period,
            burst_seconds=burst,
            charged=round(float(charged[name]), 3),
            floor_seconds=round(needed, 3) if period == MINUTE else 0,
            # A day's limit can end a run, but does not pace it.
            paced_seconds=0 if period == DAY else round(max(0, paced), 3),
        )

    for name in DIMENSIONS:
        if limit := getattr(pool.limits, f"{name}_per_minute"):
            yield meter(name, limit, MINUTE, pool.limits.burst_seconds, windowed)
        if limit := getattr(pool.limits, f"{name}_per_day", None):
            yield meter(name, limit, DAY, DAY, False)
    if pool.limits.max_in_flight:
        yield meter(IN_FLIGHT, pool.limits.max_in_flight, 1, 0, False)
