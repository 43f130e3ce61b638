"""A suite's plan, calibrated by its last run."""

from collections.abc import Sequence
from dataclasses import replace

from tokenfloor.core.plan import Plan
from tokenfloor.core.summary import Summary
from tokenfloor.planning.pricing import price
from tokenfloor.planning.suite_workload import suite_workload
from tokenfloor.planning.workload import Workload
from tokenfloor.runs.earlier import DAMAGE, last_calibration, passed_over
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite


def workload_of(suite: Suite, config: Config, overrides: Sequence[str] = ()) -> Workload:
    past, notices = last_calibration(suite, config)
    try:
        workload = suite_workload(suite, config, past, overrides)
    except DAMAGE:  # an archive can be well formed, and hold figures that no run could give
        if past is None:
            raise
        workload, notices = suite_workload(suite, config, None, overrides), [*notices, passed_over(past.run_id)]
    return replace(workload, notices=(*notices, *workload.notices))


def plan_to_freeze(suite: Suite, config: Config) -> Plan | None:
    """Without levers, which a run does not need. A key's probe has no scenarios, and no plan."""
    return price(workload_of(suite, config)) if suite.scenarios else None


def seconds_left(summary: Summary, plan: Plan | None) -> float | None:
    """The pace so far says nothing at first, and then too little, since later turns take more of the allowance."""
    if summary.state != "running" or not (plan and plan.wall_seconds):
        return summary.seconds_left
    if summary.seconds_left is None:
        return plan.wall_seconds - summary.wall_seconds if plan.wall_seconds > summary.wall_seconds else None
    shared = any(allowance.other_traffic for allowance in summary.allowances)  # then the two floors are not alike
    if shared or not plan.calibrated_from or plan.binding != "allowance":
        return summary.seconds_left
    unspent = (plan.floor_seconds or 0) - summary.floor_seconds
    return round(max(summary.seconds_left, min(unspent, plan.wall_seconds)), 1)
