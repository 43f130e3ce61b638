"""Prepares a run against a baseline: copies what its workers need, and says what the rounds are likely to take."""

from pathlib import Path
from statistics import harmonic_mean

import numpy as np

from tokenfloor.analysis.data import graded_trials
from tokenfloor.analysis.sequential import Looks, planned_design
from tokenfloor.analysis.sides import Side, evaluators_identity
from tokenfloor.core.baseline import Baseline, Tolerance
from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import Plan
from tokenfloor.core.record import Record
from tokenfloor.core.summary import Dollars
from tokenfloor.spec.suite import Suite


class RoundsPlan(Record):
    """What a run against a baseline is expected to take if nothing has changed, and the most that it can take."""

    baseline: str
    most_rounds: int
    expected_rounds: float  # with the part of a round that is begun early
    expected_cost_usd: Dollars | None
    greatest_cost_usd: Dollars | None
    expected_seconds: float | None
    greatest_seconds: float | None
    resolution: float | None  # the smallest drop of pass rate that all the rounds would usually find


def baseline_for(suite: Suite, side: Side, folder: Path, tolerance: Tolerance) -> Baseline:
    """Raises InputError, before anything is spent, if the gate could never pass."""
    if side.run.manifest.played_from:
        raise InputError(f"{side.name} played one stored conversation again from a turn, so it cannot be a baseline.")
    if len(suite.arms) > 1:
        raise InputError("--against compares one agent with a baseline, and this suite has arms. Keep one arm.")
    ids = {scenario.id for scenario in suite.scenarios}
    graded = graded_trials([outcome for outcome in side.outcomes if outcome.scenario in ids])
    main = graded["pass_rate"] or graded["evaluators"]
    if 2 * len(main) <= len(side.run.scenarios):
        raise InputError(
            f"Only {len(main):,} of the {len(side.run.scenarios):,} scenarios of {side.name} are graded there and "
            "chosen here, and the gate needs more than half. Choose more, or another baseline."
        )
    return Baseline(
        name=side.name,
        token=side.run.manifest.token,
        folder=str(folder.absolute()),
        arm=side.arm,
        repeat=side.repeat,
        repeats=harmonic_mean([len(values) for values in main.values()]),
        trials={name: trials for name, trials in graded.items() if trials},
        evaluators=evaluators_identity(side.run.manifest),
        tolerance=tolerance,
    )


def plan_rounds(baseline: Baseline, suite: Suite, plan: Plan | None) -> RoundsPlan:
    most, size, detect = suite.repeats, len(suite.scenarios), baseline.tolerance.detect

    def resolution(rounds: int) -> float | None:
        design = planned_design(baseline, rounds, most)
        return design.resolution() if design else None

    enough = (look for look in range(1, most) if not detect or (resolution(look) or np.inf) <= detect)
    played = Looks(baseline.repeats, most).rounds_if_unchanged(next(enough, most), list(baseline.trials))
    expected = float(np.minimum(played + baseline.begun_early(size) / size, most).mean())
    cost, seconds = (plan.cost_usd, plan.wall_seconds) if plan else (None, None)
    if plan and seconds is not None:  # a round takes as long as its longest conversation, however roomy the limit
        seconds = max(seconds, most * plan.longest_conversation_seconds)
    return RoundsPlan(
        baseline=baseline.name,
        most_rounds=most,
        expected_rounds=round(expected, 2),
        expected_cost_usd=None if cost is None else round(float(cost) * expected / most, 8),
        greatest_cost_usd=cost,
        expected_seconds=None if seconds is None else round(seconds * expected / most, 1),
        greatest_seconds=seconds,
        resolution=resolution(most),
    )
