"""What another key, a higher limit or a cache would buy, and the allowance that finishes in a given time."""

from collections.abc import Iterator
from dataclasses import replace

from tokenfloor.core.plan import Alternative, Need, WhatIf
from tokenfloor.planning.pricing import price
from tokenfloor.planning.timing import MINUTE, limits_for, timing
from tokenfloor.planning.workload import Pool, Workload, side_by_side

HIGHER_LIMITS = (2, 5)


def what_if(workload: Workload, alone: Workload, cached: Workload | None, minutes: float | None) -> WhatIf:
    """`alone` has allowances of the same size all to itself. `cached` is None when caching is on already."""
    plan = price(workload)
    fastest = timing(replace(workload, allowances=())).wall_seconds
    return WhatIf(
        name=workload.name,
        calibrated_from=workload.calibrated_from,
        guessed=workload.guessed,
        binding=plan.binding,
        shared=alone.allowances != workload.allowances,
        alternatives=tuple(_alternatives(workload, alone, cached)),
        enough=_need(alone, fastest, fastest),
        wanted=None if minutes is None else _need(alone, minutes * MINUTE, fastest),
        notices=plan.notices,
    )


def _alternatives(workload: Workload, alone: Workload, cached: Workload | None) -> Iterator[Alternative]:
    yield _priced("now", "As it is", workload)
    yield _priced("separate_key", "A separate key of the same size", alone)
    yield _priced("both_keys", "This key and a separate one", _with_both(workload, alone))
    for factor in HIGHER_LIMITS:
        yield _priced(f"limit_x{factor}", f"Limits {factor} times as high", _raised(workload, alone, factor))
    if cached:
        yield _priced("caching", "Caching on", cached)


def _with_both(workload: Workload, alone: Workload) -> Workload:
    """A pool that `alone` lacks is a share that one key is held to, beside which the new key is whole."""
    whole = {pool.name: pool.limits for pool in alone.allowances}
    beside = {name: whole.get(name) or whole.get(g.allowances[0]) for g in workload.groups for name in g.allowances}
    pools = (Pool(p.name, side_by_side([p.limits, beside.get(p.name) or p.limits])) for p in workload.allowances)
    return replace(workload, allowances=tuple(pools))


def _raised(workload: Workload, alone: Workload, factor: int) -> Workload:
    """Other traffic stays as it is, so the run gets all that is added."""
    whole = {pool.name: pool.limits for pool in alone.allowances}
    added = (
        Pool(p.name, side_by_side([p.limits, *[whole.get(p.name, p.limits)] * (factor - 1)]))
        for p in workload.allowances
    )
    return replace(workload, allowances=tuple(added))


def _priced(name: str, change: str, workload: Workload) -> Alternative:
    plan = price(workload)
    return Alternative(
        name=name,
        change=change,
        cost_usd=plan.cost_usd,
        floor_seconds=plan.floor_seconds,
        wall_seconds=plan.wall_seconds,
    )


def _need(workload: Workload, seconds: float, fastest: float) -> Need:
    return Need(wall_seconds=seconds, limits=limits_for(workload, seconds) if seconds >= fastest else None)
