"""Works out how long a workload takes under its rate limits, and which limit or latency decides that."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.core.plan import MeterPlan
from tokenfloor.core.summary import Binding
from tokenfloor.planning.workload import AllowanceLimits, CallGroup, ToolUse, Workload, exact
from tokenfloor.spec.config import Limits

MINUTE, DAY = 60, 86_400
IN_FLIGHT = "in_flight"
DIMENSIONS = ("tokens", "input_tokens", "output_tokens", "requests")


@dataclass(frozen=True)
class _Draw:
    """What a group of calls takes from one rate limit."""

    start_seconds: float  # the soonest that its conversations get this far
    group: CallGroup
    charges: dict[str, Decimal]  # of one call, by meter


@dataclass(frozen=True)
class Timing:
    """How long a workload takes, and what limits its speed."""

    meters: tuple[MeterPlan, ...]
    unpaced: tuple[str, ...]  # models whose limit is unknown
    floor_seconds: float
    wall_seconds: float
    binding: Binding
    longest_seconds: float
    serial_seconds: float


def timing(workload: Workload) -> Timing:
    """Times a workload under the limits that are known."""
    groups = [group for group in workload.groups if group.calls]
    meters = sorted(_meters(workload, groups), key=lambda meter: (-meter.paced_seconds, -meter.floor_seconds))
    longest, serial = _serial_seconds(workload)
    held = meters[0].paced_seconds if meters else 0
    waves = math.ceil(workload.conversations / workload.max_at_once) if workload.max_at_once else 0
    bounds: dict[Binding, float] = {
        "latency": longest,
        "allowance": held + _last_call_seconds(groups) if held else 0,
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


def _last_call_seconds(groups: list[CallGroup]) -> float:
    """The time added by the last call, which starts only when the bucket admits it."""
    return max((group.seconds for group in groups), default=0)


def _has_pace(limits: Limits) -> bool:
    return any(getattr(limits, f"{dimension}_per_minute") for dimension in DIMENSIONS)


def _serial_seconds(workload: Workload) -> tuple[float, float]:
    """The seconds spent waiting for calls in the longest conversation, and in all of them."""
    waits: list[CallGroup | ToolUse] = [*(group for group in workload.groups if group.serial), *workload.tools]
    tracks: defaultdict[tuple[str | None, str], float] = defaultdict(float)
    for wait in waits:
        if wait.calls:
            tracks[wait.arm, wait.track] += float(wait.calls / wait.conversations) * wait.seconds
    return max(tracks.values(), default=0), sum(float(wait.calls) * wait.seconds for wait in waits)


def limits_for(workload: Workload, seconds: float) -> dict[str, dict[str, int]]:
    """The lowest limits, by allowance, that end the run in `seconds`. Latency alone must allow that time."""
    groups = [group for group in workload.groups if group.calls]
    spare, draws = seconds - workload.overhead_seconds - _last_call_seconds(groups), _draws(groups)
    return {
        pool.name: {name: math.ceil(limit) for name, limit in _least_limits(pool, draws[pool.name], spare)}
        for pool in workload.allowances
        if pool.name in draws
    }


def _refill(limits: Limits, meter: str, draws: list[_Draw]) -> tuple[float, bool]:
    """The seconds' worth that a meter holds, and whether that comes back a window at a time."""
    if meter == "requests" and limits.request_burst_seconds:
        return min(limits.request_burst_seconds, limits.burst_seconds), False
    in_windows = limits.window != "bucket" if limits.window else any(draw.group.rules.fixed_windows for draw in draws)
    return limits.burst_seconds, in_windows


def _least_limits(pool: AllowanceLimits, draws: list[_Draw], seconds: float) -> Iterator[tuple[str, float]]:
    rules = draws[0].group.rules
    meters = [name for name in DIMENSIONS if getattr(pool.limits, f"{name}_per_minute")]
    if not meters and not pool.limits.max_in_flight:
        meters = ["input_tokens", "output_tokens"] if rules.main_dimension == "input_tokens" else ["tokens"]
        meters.append("requests")
    for name in meters:
        burst, in_windows = _refill(pool.limits, name, draws)
        needs = [float(max(draw.charges[name] for draw in draws)) / burst]  # the largest call must fit in the bucket
        for start, charged in _backlogs(draws, name):
            left = max(0, seconds - start)
            needs.append(charged / (burst + (left // burst * burst if in_windows else left)))
        yield f"{name}_per_minute", max(needs) * MINUTE
    if pool.limits.max_in_flight:
        waits = _backlogs(draws, IN_FLIGHT)
        yield "max_in_flight", max(busy / max(seconds - start, draws[0].group.seconds, 0.001) for start, busy in waits)


def _draws(groups: list[CallGroup]) -> dict[str, list[_Draw]]:
    """What the calls take from each allowance, the latest first."""
    draws, clocks = defaultdict[str, list[_Draw]](list), defaultdict[tuple[str | None, str], float](float)
    for group in sorted(groups, key=lambda group: group.turn):
        charges = {**{str(name): n for name, n in group.charge_each().items()}, IN_FLIGHT: exact(group.seconds)}
        for name in group.allowances:
            draws[name].append(_Draw(clocks[group.arm, group.track], group, charges))
        if group.serial and group.role != "judge":
            clocks[group.arm, group.track] += float(group.calls / group.conversations) * group.seconds
    return {name: sorted(each, key=lambda draw: -draw.start_seconds) for name, each in draws.items()}


def _backlogs(draws: list[_Draw], meter: str) -> Iterator[tuple[float, float]]:
    """Yields each start time, with the total of the charges that cannot come before it.

    Prompts grow with the turn, so a run can leave its allowance idle at first and still be held by it later.
    """
    charged = Decimal(0)
    for draw in draws:
        charged += draw.charges[meter] * draw.group.calls
        yield draw.start_seconds, float(charged)


def _meters(workload: Workload, groups: list[CallGroup]) -> Iterator[MeterPlan]:
    draws = _draws(groups)
    for pool in workload.allowances:
        if pool.name in draws:
            yield from _meters_of(pool, draws[pool.name])


def _meters_of(pool: AllowanceLimits, draws: list[_Draw]) -> Iterator[MeterPlan]:
    def meter(name: str, limit: int, period: int, burst: float, in_windows: bool) -> MeterPlan:
        paced = charged = needed = 0.0
        for start, charged in _backlogs(draws, name):
            if (needed := round(charged * period / limit, 6)) > burst:
                waited = (math.ceil(needed / burst) - 1) * burst if in_windows else needed - burst
                paced = max(paced, start + waited)
        return MeterPlan(
            allowance=pool.name,
            meter=name,
            limit=limit,
            period_seconds=period,
            burst_seconds=burst,
            charged=round(charged, 3),
            floor_seconds=round(needed, 3) if period == MINUTE else 0,
            # A day's limit can end a run, but does not pace it.
            paced_seconds=0 if period == DAY else round(paced, 3),
        )

    for name in DIMENSIONS:
        if limit := getattr(pool.limits, f"{name}_per_minute"):
            yield meter(name, limit, MINUTE, *_refill(pool.limits, name, draws))
        if limit := getattr(pool.limits, f"{name}_per_day", None):
            yield meter(name, limit, DAY, DAY, False)
    if pool.limits.max_in_flight:
        yield meter(IN_FLIGHT, pool.limits.max_in_flight, 1, 0, False)
