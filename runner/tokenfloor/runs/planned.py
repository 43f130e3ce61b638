"""A suite's plan, calibrated by its last run."""

from collections.abc import Sequence
from dataclasses import replace

from tokenfloor.core.plan import Plan
from tokenfloor.planning.pricing import price
from tokenfloor.planning.profile.workload import profile_workload
from tokenfloor.planning.suite.workload import suite_workload
from tokenfloor.planning.workload import Workload
from tokenfloor.runs.earlier import DAMAGE, last_calibration, passed_over
from tokenfloor.spec.config import Config
from tokenfloor.spec.profile_file import Loaded
from tokenfloor.spec.suite import Suite


def workload_of(suite: Suite, config: Config, overrides: Sequence[str] = ()) -> Workload:
    past, notices = last_calibration(suite, config)
    try:
        workload = suite_workload(suite, config, past, overrides)
    except DAMAGE:  # an archive can be well formed, and hold figures that no run could give
        if past is None:
            raise
        workload, notices = suite_workload(suite, config, None, overrides), [*notices, passed_over(past.run_id)]
    if suite.profile:
        notices.append(f"A run freezes the plan of the profile {suite.profile.name}, and not this one.")
    return replace(workload, notices=(*notices, *workload.notices))


def plan_to_freeze(suite: Suite, config: Config) -> Plan | None:
    """Without levers, which a run does not need. A key's probe has no scenarios, and no plan."""
    if suite.profile:
        size = {"scenarios": len(suite.scenarios), "repeats": suite.repeats, "arms": max(1, len(suite.arms))}
        return price(profile_workload(Loaded(suite.profile.model_copy(update=size), frozenset(size))))
    return price(workload_of(suite, config)) if suite.scenarios else None
