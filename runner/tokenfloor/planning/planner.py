"""A suite's plan, calibrated by its last run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tokenfloor.core.plan import Plan
from tokenfloor.planning.calibration.earlier_run import DAMAGE, last_calibration, passed_over
from tokenfloor.planning.calibration.facts import Calibration
from tokenfloor.planning.pricing import price
from tokenfloor.planning.profile.workload import profile_workload
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.planning.workload import Workload
from tokenfloor.spec.config import Config
from tokenfloor.spec.profile_file import Loaded
from tokenfloor.spec.suite import Suite

T = TypeVar("T")


def calibrated(suite: Suite, config: Config, make: Callable[[Calibration | None], T]) -> tuple[T, list[str]]:
    """What `make` gives from the suite's last sound run, and a notice for each run that was passed over."""
    past, notices = last_calibration(suite, config)
    try:
        return make(past), notices
    except DAMAGE:  # an archive can be well formed, and hold figures that no run could give
        if past is None:
            raise
        return make(None), [*notices, passed_over(past.run_id)]


def workload_of(suite: Suite, config: Config, overrides: Sequence[str] = ()) -> Workload:
    workload, notices = calibrated(suite, config, lambda past: suite_workload(suite, config, past, overrides))
    if suite.profile:
        notices.append(f"A run freezes the plan of the profile {suite.profile.name!r}, and not this one.")
    return replace(workload, notices=(*notices, *workload.notices))


def plan_to_freeze(suite: Suite, config: Config) -> Plan | None:
    """Without levers, which a run does not need. A key's probe has no scenarios, and no plan."""
    if suite.profile:
        size = {"scenarios": len(suite.scenarios), "repeats": suite.repeats, "arms": max(1, len(suite.arms))}
        return price(profile_workload(Loaded(suite.profile.model_copy(update=size), frozenset(size))))
    return price(workload_of(suite, config)) if suite.scenarios else None
