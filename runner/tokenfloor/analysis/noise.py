"""How much a suite's results vary between identical runs, and the smallest change that it can therefore detect."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance
from typing import Any

import numpy as np

from tokenfloor.analysis.data import RunData, mean_score
from tokenfloor.analysis.intervals import Values, lower_bound
from tokenfloor.analysis.rates import Rate, grades_by_scenario, pass_rate
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome

POWER = 0.8
_POWER_Z = NormalDist().inv_cdf(0.85)  # above the power that is promised, since the noise is itself an estimate
_Z = 1.96
FIVE_POINTS = 0.05
_MAX_SCENARIOS = 100_000  # five points never take more than a few thousand


def noise_of_repeats(passes: Values, tries: Values) -> Values:
    """The variance of one try around its scenario's own rate. Every scenario has at least two tries."""
    each = passes * (tries - passes) / (tries * (tries - 1))
    # A few scenarios that never wavered do not prove that none will.
    return np.asarray((each.sum(-1) + 0.25) / (each.shape[-1] + 1))


def noise_at_worst(rates: Values) -> Values:
    """The same variance without repeats to measure it: all the spread between scenarios is taken for chance."""
    rate = (rates.sum(-1) + 1) / (rates.shape[-1] + 2)
    return np.asarray(rate * (1 - rate))


def noise_of_pairs(differences: Values) -> Values:
    """The variance of a scenario's difference between two runs."""
    count = differences.shape[-1]
    return np.asarray((differences.var(-1) * count + 0.5) / count)


def smallest_change(scenarios: int, pair_variance: Any, rate: Any) -> Values:
    """The smallest change of pass rate that is usually detected. NaN with too few scenarios to show any."""
    too_small = np.zeros(np.shape(pair_variance))
    enough = too_small + 1
    for _ in range(14):
        middle = (too_small + enough) / 2
        found = _is_detected(middle, scenarios, pair_variance, rate)
        too_small, enough = np.where(found, too_small, middle), np.where(found, middle, enough)
    return np.where(_is_detected(enough, scenarios, pair_variance, rate), enough, np.nan)


def scenarios_to_resolve(change: float, pair_variance: float, rate: float) -> int:
    sizes = range(1, _MAX_SCENARIOS)
    return sizes[bisect_left(sizes, True, key=lambda size: bool(_is_detected(change, size, pair_variance, rate)))]


def _is_detected(change: Any, scenarios: int, pair_variance: Any, rate: Any) -> Any:
    """Whether the interval excludes zero even on a run that is as unlucky as `POWER` allows.

    The change is taken in the form that is hardest to see: some scenarios turn wholly, and the rest are as before.
    """
    untouched = np.maximum(0, 1 - change / np.maximum(rate, 1 - rate))
    noise = np.minimum(untouched * pair_variance, 1 - change)
    spread = np.sqrt((noise + change * (1 - change)) / scenarios)
    observed = np.maximum(0, change - _POWER_Z * spread - 0.5 / scenarios)  # flips come whole
    return lower_bound(scenarios, (1 + observed) / 2, (1 + 3 * observed + noise) / 4) > 0.5


class NoiseFloor(Record):
    repeats: dict[int, Rate]
    pass_rate: float  # two identical runs of one repeat differ by less than this, 19 times in 20
    score: float | None  # likewise, for the mean score
    flaky: tuple[str, ...]  # scenarios that both passed and failed


class RequiredRun(Record):
    """The size, cost and time of a large enough run of one arm, at the same number of repeats."""

    scenarios: int
    cost_usd: float | None
    minutes: float | None


class Resolution(Record):
    change: float | None  # of pass rate, from 0 to 1; None when the suite is too small to show any
    power: float  # how often a change of that size is found
    measured: bool  # False without repeats: the noise is then taken at its worst
    five_points: RequiredRun


def noise_floor(outcomes: Sequence[Outcome]) -> NoiseFloor | None:
    """How much one arm's repeats differ. None without repeats."""
    grades = grades_by_scenario(outcomes)
    if not (repeated := [tries for tries in grades.values() if len(tries) > 1]):
        return None
    repeats, scores = defaultdict(list), defaultdict(list)
    for outcome in outcomes:
        repeats[outcome.repeat].append(outcome)
        if (score := mean_score(outcome)) is not None:
            scores[outcome.scenario].append(score)
    rescored = [tries for tries in scores.values() if len(tries) > 1]
    return NoiseFloor(
        repeats={number: pass_rate(repeats[number]) for number in sorted(repeats)},
        pass_rate=_spread(repeated, len(grades)),
        score=_spread(rescored, len(scores)) if rescored else None,
        flaky=tuple(scenario for (scenario, _), tries in grades.items() if len(set(tries)) > 1),
    )


def resolution(run: RunData, outcomes: Sequence[Outcome]) -> Resolution | None:
    """The smallest change that one arm can show against another run like it. None when nothing was graded."""
    if not (grades := grades_by_scenario(outcomes).values()):
        return None
    passes, tries = np.array([sum(g) for g in grades]), np.array([len(g) for g in grades], float)
    rates, repeated = passes / tries, tries > 1
    measured = bool(repeated.mean() >= 0.5)
    noise = noise_of_repeats(passes[repeated], tries[repeated]) if measured else noise_at_worst(rates)
    pair_variance, rate = float(2 * noise * (1 / tries).mean()), float(rates.mean())
    change = float(smallest_change(len(grades), pair_variance, rate))
    needed = scenarios_to_resolve(FIVE_POINTS, pair_variance, rate)
    return Resolution(
        change=None if math.isnan(change) else change,
        power=POWER,
        measured=measured,
        five_points=_required_run(run, outcomes, needed, needed * float(tries.mean())),
    )


def _spread(repeated: Sequence[Sequence[float]], scenarios: int) -> float:
    return _Z * math.sqrt(2 * fmean(map(variance, repeated)) / scenarios)


def _required_run(run: RunData, outcomes: Sequence[Outcome], scenarios: int, conversations: float) -> RequiredRun:
    if run.manifest.source:  # its cost and time are the grading's alone
        return RequiredRun(scenarios=scenarios, cost_usd=None, minutes=None)
    costs = [run.spend[outcome.conversation].cost_usd for outcome in outcomes if outcome.status != "errored"]
    known = [float(cost) for cost in costs if cost is not None]
    summary, growth = run.summary, conversations / len(run.outcomes)
    # Conversations play side by side, so more of them take longer only once the allowance or the workers bind.
    paced = summary.floor_seconds and summary.binding != "workers"
    seconds = summary.wall_seconds * growth
    if paced:
        seconds = max(summary.floor_seconds * growth, min(seconds, summary.wall_seconds))
    return RequiredRun(
        scenarios=scenarios,
        cost_usd=fmean(known) * conversations if len(known) == len(costs) else None,
        minutes=None if summary.imported else seconds / 60,
    )
