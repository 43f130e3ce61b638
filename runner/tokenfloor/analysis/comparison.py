"""Two runs, arms or repeats, paired by scenario. Every verdict is said of b."""

import math
from typing import Literal

from tokenfloor.analysis.baseline import BaselineGate, Tolerance, judge_candidate
from tokenfloor.analysis.data import scenario_means
from tokenfloor.analysis.intervals import TAIL
from tokenfloor.analysis.latency import Latency, latency
from tokenfloor.analysis.pairs import Difference, Judgement, Pairs, Ratio, measures, paired
from tokenfloor.analysis.rates import Rate, pass_rate
from tokenfloor.analysis.resolution import FIVE_POINTS, POWER, noise_of_pairs, scenarios_to_resolve, smallest_change
from tokenfloor.analysis.sides import Side, agent_was_repriced, caveats
from tokenfloor.analysis.turns import by_turn_values, score_series
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record

Letter = Literal["a", "b"]


class Compared(Record):
    name: str
    pass_rate: Rate  # of all its conversations, paired or not
    latency: Latency | None


class Flip(Record):
    """A scenario whose own pass rate moved by more than half."""

    scenario: str
    a: float
    b: float


class CouldHaveMissed(Record):
    change: float | None  # a smaller change of pass rate may not show; None when none could have
    power: float
    scenarios_for_five_points: int


class Comparison(Record):
    a: Compared
    b: Compared
    verdict: Judgement | None  # on the pass rate; None when no scenario is graded on both sides
    pass_rate: Difference | None
    resolution: CouldHaveMissed | None
    score: Difference | None
    score_by_turn: dict[int, Difference]  # the intervals hold for all the turns at once
    evaluators_score: Difference | None  # of each conversation's weighted score
    evaluators: dict[str, Difference]  # these intervals too hold all at once
    tokens: Ratio | None
    cost_usd: Ratio | None
    latency_seconds: Ratio | None
    cheaper: Letter | None  # by the figures alone; None for a tie, or when unknown
    cheaper_by: Literal["cost", "tokens"]
    faster: Letter | None
    flipped: tuple[Flip, ...]
    caveats: tuple[str, ...]
    gate: BaselineGate | None


def compare(a: Side, b: Side, gate: Tolerance | None = None) -> Comparison:
    if a.run.scenarios.keys().isdisjoint(b.run.scenarios):
        raise InputError(f"{a.name} and {b.name} have no scenario id in common, so there is nothing to pair.")
    found = measures(a, b)
    rate, seconds = found.pass_rate.difference(), found.latency.ratio()
    tokens, cost = found.tokens.ratio(), found.cost.ratio()
    by_tokens = cost is None or not (cost.a or cost.b) or agent_was_repriced(a, b)
    return Comparison(
        a=_compared(a),
        b=_compared(b),
        verdict=rate.verdict if rate else None,
        pass_rate=rate,
        resolution=_could_have_missed(found.pass_rate) if rate else None,
        score=found.score.difference(),
        score_by_turn=_score_by_turn(a, b),
        evaluators_score=found.evaluated.difference(),
        evaluators={
            key: change
            for key, pairs in found.evaluators.items()
            if (change := pairs.difference(TAIL / len(found.evaluators)))
        },
        tokens=tokens,
        cost_usd=cost,
        latency_seconds=seconds,
        cheaper=_lower(tokens if by_tokens else cost),
        cheaper_by="tokens" if by_tokens else "cost",
        faster=_lower(seconds),
        flipped=_flips(found.pass_rate),
        caveats=tuple(caveats(a, b)),
        gate=judge_candidate(a, b, found, by_tokens, gate) if gate else None,
    )


def _compared(side: Side) -> Compared:
    return Compared(name=side.name, pass_rate=pass_rate(side.outcomes), latency=latency(side.outcomes, side.run.spend))


def _could_have_missed(rates: Pairs) -> CouldHaveMissed:
    noise, rate = float(noise_of_pairs(rates.b - rates.a)), float(rates.a.mean())
    change = float(smallest_change(len(rates.scenarios), noise, rate))
    return CouldHaveMissed(
        change=None if math.isnan(change) else change,
        power=POWER,
        scenarios_for_five_points=scenarios_to_resolve(FIVE_POINTS, noise, rate),
    )


def _score_by_turn(a: Side, b: Side) -> dict[int, Difference]:
    first, second = (by_turn_values(score_series(side.outcomes)) for side in (a, b))
    turns = sorted(first.keys() & second.keys())
    pairs = {turn: paired(scenario_means(first[turn]), scenario_means(second[turn])) for turn in turns}
    return {turn: change for turn in turns if (change := pairs[turn].difference(TAIL / len(turns)))}


def _lower(change: Ratio | None) -> Letter | None:
    if change is None or math.isclose(change.a, change.b):
        return None
    return "a" if change.a < change.b else "b"


def _flips(rates: Pairs) -> tuple[Flip, ...]:
    every = zip(rates.scenarios, rates.a, rates.b, strict=True)
    flips = [Flip(scenario=name, a=a, b=b) for name, a, b in every if round(abs(b - a), 9) > 0.5]
    return tuple(sorted(flips, key=lambda flip: flip.b - flip.a))
