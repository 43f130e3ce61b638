"""How much a suite's results vary between identical runs, and the smallest change that it can therefore detect."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, harmonic_mean, variance

import numpy as np

from tokenfloor.analysis.data import RunData, trials_of
from tokenfloor.analysis.power import FIVE_POINTS, POWER, Design, noise_of_run
from tokenfloor.analysis.rates import Rate, grades_by_scenario, pass_rate
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import mean_score

_Z = 1.96


class NoiseFloor(Record):
    repeats: dict[int, Rate]
    pass_rate: float  # two identical runs with this one's scenarios and repeats differ by less, 19 times in 20
    score: float | None  # likewise, for the mean score
    flaky: tuple[str, ...]  # scenarios that both passed and failed


class RequiredRun(Record):
    """The size, cost and time of a large enough run of one arm."""

    scenarios: int
    repeats: int
    cost_usd: float | None
    minutes: float | None


class Resolution(Record):
    change: float | None  # of pass rate, from 0 to 1; None when the suite is too small to show any
    power: float  # how often a change of that size is found
    measured: bool  # False without repeats: the noise is then taken at its worst
    five_points: RequiredRun  # with as many scenarios as it takes
    five_points_by_repeats: RequiredRun  # with these scenarios, and as many repeats as it takes


def noise_floor(outcomes: Sequence[Outcome]) -> NoiseFloor | None:
    """How much two runs like this one arm would differ. None without repeats."""
    grades = grades_by_scenario(outcomes)
    if (spread := _spread(list(grades.values()))) is None:
        return None
    repeats = defaultdict(list)
    for outcome in outcomes:
        repeats[outcome.repeat].append(outcome)
    return NoiseFloor(
        repeats={number: pass_rate(repeats[number]) for number in sorted(repeats)},
        pass_rate=spread,
        score=_spread(list(trials_of(outcomes, mean_score).values())),
        flaky=tuple(scenario for (scenario, _), tries in grades.items() if len(set(tries)) > 1),
    )


def resolution(run: RunData, outcomes: Sequence[Outcome]) -> Resolution | None:
    """The smallest change that one arm can show against another run like it. None when nothing was graded."""
    if not (grades := grades_by_scenario(outcomes).values()):
        return None
    passes, tries = np.array([sum(g) for g in grades]), np.array([len(g) for g in grades], float)
    noise, measured = noise_of_run(passes, tries)
    repeats = harmonic_mean([len(g) for g in grades])
    design = Design(len(grades), repeats, repeats, noise, float((passes / tries).mean()))
    return Resolution(
        change=design.resolution(),
        power=POWER,
        measured=measured,
        five_points=_required_run(run, outcomes, design.scenarios_to_detect(FIVE_POINTS), round(tries.mean())),
        five_points_by_repeats=_required_run(run, outcomes, len(grades), design.repeats_to_detect(FIVE_POINTS)),
    )


def _spread(trials: Sequence[Sequence[float]]) -> float | None:
    if not (repeated := [tries for tries in trials if len(tries) > 1]):
        return None
    return _Z * math.sqrt(2 * fmean(map(variance, repeated)) * fmean(1 / len(tries) for tries in trials) / len(trials))


def _required_run(run: RunData, outcomes: Sequence[Outcome], scenarios: int, repeats: int) -> RequiredRun:
    conversations = scenarios * repeats
    # A run that grades again has only the grading's cost, and an unfinished one has only its shortest conversations.
    if run.manifest.source or run.summary.state != "finished":
        return RequiredRun(scenarios=scenarios, repeats=repeats, cost_usd=None, minutes=None)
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
        repeats=repeats,
        cost_usd=fmean(known) * conversations if len(known) == len(costs) else None,
        minutes=None if summary.imported else seconds / 60,
    )
