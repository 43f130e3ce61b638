"""`keys what-if`: what another key, a higher limit or a cache would save, and the limits that a deadline needs."""

from collections.abc import Iterator
from dataclasses import replace

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import Alternative, Need, WhatIf
from tokenfloor.planning.calibration import Calibration
from tokenfloor.planning.planner import ARCHIVE_ERRORS, calibrated, calibration_from
from tokenfloor.planning.pricing import price
from tokenfloor.planning.suite.role import BEST_EFFORT_HITS, CACHE_HIT_RATE
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.planning.timing import MINUTE, limits_for, timing
from tokenfloor.planning.workload import AllowanceLimits, Workload, sum_limits
from tokenfloor.spec.config import Config, Limits
from tokenfloor.spec.suite import Suite

WORKING_HITS = 0.75  # with fewer, caching is taken to be off or broken
HIGHER_LIMITS = (2, 5)


def compare_options(workload: Workload, alone: Workload, cached: Workload | None, minutes: float | None) -> WhatIf:
    """Prices each alternative to a workload.

    `alone` has allowances of the same size all to itself. `cached` is None when caching is on already.
    """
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
    whole = {pool.name: pool.limits for pool in alone.allowances}
    yield _priced("now", "As it is", workload)
    yield _priced("separate_key", "A separate key of the same size", alone)
    yield _priced("both_keys", "This key and a separate one", _with_both(workload, whole))
    for factor in HIGHER_LIMITS:
        yield _priced(f"limit_x{factor}", f"Limits {factor} times as high", _raised(workload, whole, factor))
    if cached:
        yield _priced("caching", "Caching on", cached)


def _with_both(workload: Workload, whole: dict[str, Limits]) -> Workload:
    """Adds a second key. A limit that `whole` lacks is one key's `hold_to`, which does not bind the new key."""
    beside = {name: whole.get(name) or whole.get(g.allowances[0]) for g in workload.groups for name in g.allowances}
    pools = (
        AllowanceLimits(p.name, sum_limits([p.limits, beside.get(p.name) or p.limits])) for p in workload.allowances
    )
    return replace(workload, allowances=tuple(pools))


def _raised(workload: Workload, whole: dict[str, Limits], factor: int) -> Workload:
    """Multiplies the limits. Other traffic stays as it is, so the run gets all that is added."""
    added = (
        AllowanceLimits(p.name, sum_limits([p.limits, *[whole.get(p.name, p.limits)] * (factor - 1)]))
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


def what_if_for_suite(suite: Suite, config: Config, minutes: float | None) -> WhatIf:
    answer, notices = calibrated(suite, config, lambda past: _answer(suite, config, past, minutes))
    return answer.model_copy(update={"notices": (*notices, *answer.notices)})


def what_if_for_run(archive: Archive, config: Config, minutes: float | None) -> WhatIf:
    manifest, summary = archive.manifest, archive.summary
    if summary.imported or manifest.suite.recorded:
        raise InputError(f"Run {summary.run_id!r} did not play its conversations. Name a run that did, or a suite.")
    for name in manifest.suite.all_model_names():
        if name not in config.models or config.models[name].name != manifest.models[name].name:
            raise InputError(
                f"Run {summary.run_id!r} had {manifest.models[name].name!r} as model {name!r}, and {config.path} "
                "does not. Give its config with --config, or name a suite."
            )
    suite = manifest.suite.model_copy(update={"scenarios": list(archive.scenarios())})
    try:
        answer = _answer(suite, config, calibration_from(archive, config), minutes)
    except ARCHIVE_ERRORS:
        raise InputError(f"The archive in {archive.folder} is damaged. Name another run, or a suite.") from None
    return answer.model_copy(update={"took_seconds": summary.wall_seconds if summary.complete else None})


def _answer(suite: Suite, config: Config, past: Calibration | None, minutes: float | None) -> WhatIf:
    workload = suite_workload(suite, config, past)
    unheld = {name: key.model_copy(update={"hold_to": None}) for name, key in config.keys.items()}
    alone = suite_workload(suite, config.model_copy(update={"keys": unheld}), past and replace(past, left_by_others=1))
    cold = {
        assumption.name.partition(" ")[0]  # without its arm
        for assumption in workload.assumptions
        if CACHE_HIT_RATE in assumption.name and float(assumption.value or 0) < WORKING_HITS
    }
    cached = suite_workload(suite, config, past, [f"{name}={BEST_EFFORT_HITS}" for name in cold]) if cold else None
    return compare_options(workload, alone, cached, minutes)
