"""Scores, broken checks and latency turn by turn, and the turns at which an agent gets sharply worse."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from tokenfloor.analysis.data import Spend
from tokenfloor.analysis.intervals import HIGHEST_SCORE, LOWEST_SCORE, Estimate, estimate, mean_difference
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import scenario_means, scores_of

Measure = Literal["score", "broken"]
Series = list[tuple[str, Mapping[int, float]]]  # for each conversation, its scenario and a value by turn

FALSE_CLIFF_RATE = 0.05  # shared among all the steps of an arm that are looked at
SMALLEST_CLIFF: dict[Measure, float] = {"score": 0.5, "broken": 0.1}


class Latency(Record):
    p50_seconds: float
    p95_seconds: float
    turns: int


def latency(outcomes: Sequence[Outcome], spend: Mapping[str, Spend]) -> Latency | None:
    seconds = [turn for outcome in outcomes for turn in spend[outcome.conversation].agent_seconds]
    if not seconds:
        return None
    p50, p95 = np.quantile(seconds, [0.5, 0.95])
    return Latency(p50_seconds=p50, p95_seconds=p95, turns=len(seconds))


class TurnPoint(Record):
    turn: int
    conversations: int  # that reached it
    score: Estimate | None  # 1 to 5
    unscored: int
    broken: Estimate | None  # the share of checked conversations that broke a check in this turn
    breaches: int  # how many conversations did


class Cliff(Record):
    """The largest change for the worse from one turn to the next, of those that are beyond noise."""

    measure: Measure
    turn: int  # the first bad one
    before: float
    after: float


def by_turn(outcomes: Sequence[Outcome], spend: Mapping[str, Spend]) -> tuple[TurnPoint, ...]:
    scores, broken = by_turn_values(score_series(outcomes)), by_turn_values(_broken_series(outcomes, spend))
    reached = Counter(turn for outcome in outcomes for turn in range(1, spend[outcome.conversation].turns + 1))
    unscored = Counter(score.turn for outcome in outcomes for score in outcome.scores if score.score is None)
    return tuple(
        TurnPoint(
            turn=turn,
            conversations=reached[turn],
            score=estimate(scenario_means(scores[turn]).values(), LOWEST_SCORE, HIGHEST_SCORE),
            unscored=unscored[turn],
            broken=estimate(scenario_means(broken[turn]).values()),
            breaches=round(sum(value for _, value in broken[turn])),
        )
        for turn in sorted({*reached, *scores})
    )


def cliffs(outcomes: Sequence[Outcome], spend: Mapping[str, Spend]) -> tuple[Cliff, ...]:
    """Finds the sharpest worsening between turns, at most one for each measure."""
    steps = [*_steps("score", score_series(outcomes)), *_steps("broken", _broken_series(outcomes, spend))]
    found: dict[Measure, Cliff] = {}
    for step, worsening in sorted(steps, key=lambda step: -float(np.mean(step[1]))):
        if step.measure not in found and np.mean(worsening) >= SMALLEST_CLIFF[step.measure]:
            low, _ = mean_difference(np.array(worsening), FALSE_CLIFF_RATE / len(steps))
            if low > 0:
                found[step.measure] = step
    return tuple(found.values())


def score_series(outcomes: Sequence[Outcome]) -> Series:
    return [(outcome.scenario, scores_of(outcome)) for outcome in outcomes]


def by_turn_values(series: Series) -> defaultdict[int, list[tuple[str, float]]]:
    values = defaultdict(list)
    for scenario, conversation in series:
        for turn, value in conversation.items():
            values[turn].append((scenario, value))
    return values


def _broken_series(outcomes: Sequence[Outcome], spend: Mapping[str, Spend]) -> Series:
    series: Series = []
    for outcome in outcomes:
        if outcome.checks:
            broken = {breach.turn for check in outcome.checks for breach in check.breaches}
            turns = range(1, spend[outcome.conversation].turns + 1)
            series.append((outcome.scenario, {turn: float(turn in broken) for turn in turns}))
    return series


def _steps(measure: Measure, series: Series) -> Iterator[tuple[Cliff, list[float]]]:
    """Yields each turn's change, in conversations that have both turns: early endings would look like a fall."""
    earlier = by_turn_values([(name, {t: v[t - 1] for t in v if t - 1 in v}) for name, v in series])
    later = by_turn_values([(name, {t: v[t] for t in v if t - 1 in v}) for name, v in series])
    for turn in sorted(later):
        before, after = (np.array(list(scenario_means(side[turn]).values())) for side in (earlier, later))
        step = Cliff(measure=measure, turn=turn, before=float(before.mean()), after=float(after.mean()))
        yield step, list(before - after if measure == "score" else after - before)
