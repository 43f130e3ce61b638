"""Compares two runs, arms or repeats, paired by scenario, and gates one against a baseline. Verdicts are about b."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Literal

from tokenfloor.analysis.baseline_gate import BaselineGate, Level, baseline_gate
from tokenfloor.analysis.intervals import TAIL
from tokenfloor.analysis.measures import Difference, Judgement, Pairs, Ratio, measures, paired
from tokenfloor.analysis.noise import resolution as resolution_of
from tokenfloor.analysis.permutation import fallen_strata
from tokenfloor.analysis.power import POWER
from tokenfloor.analysis.rates import Rate, pass_rate
from tokenfloor.analysis.sequential import Looks, design_of
from tokenfloor.analysis.sides import Side, agent_was_repriced, caveats, played_against
from tokenfloor.analysis.turns import Latency, latency
from tokenfloor.core.baseline import Rounds, Tolerance
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import mean_over_scenarios, mean_score, scores_of

Letter = Literal["a", "b"]


class Compared(Record):
    name: str
    model: str | None  # the agent's, as its provider knows it
    pass_rate: Rate  # like the rest, of all its conversations, paired or not
    unfinished: int
    mean_score: float | None
    cost_usd: float | None  # the agent's, for one conversation; None if unknown, or if the run is unfinished
    latency: Latency | None


class Flip(Record):
    """A scenario whose own pass rate moved by more than half."""

    scenario: str
    a: float
    b: float


class Broken(Record):
    """A scenario that b passes less often, beyond noise."""

    scenario: str
    a: float
    b: float
    p_value: float  # adjusted for the number of scenarios


class DetectableChange(Record):
    change: float | None  # a smaller change of pass rate may not show; None when none could have
    power: float
    scenarios_for_five_points: int
    repeats_of_those_scenarios: int  # as many as a's run has
    repeats_for_five_points: int  # on each side, with a's scenarios


class Comparison(Record):
    a: Compared
    b: Compared
    verdict: Judgement | None  # on the pass rate; None when no scenario is graded on both sides
    pass_rate: Difference | None
    resolution: DetectableChange | None
    rounds: Rounds | None  # when one side was played in rounds against the other
    score: Difference | None
    score_by_turn: dict[int, Difference]  # the intervals hold for all the turns at once
    evaluators_score: Difference | None  # of each conversation's weighted score
    evaluators: dict[str, Difference]  # these intervals too hold all at once
    tokens: Ratio | None
    cost_usd: Ratio | None
    latency_seconds: Ratio | None
    latency_p95_seconds: Ratio | None
    cheaper: Letter | None  # by the figures alone; None for a tie, or when unknown
    cheaper_by: Literal["cost", "tokens"]
    faster: Letter | None
    broken: tuple[Broken, ...]  # false discoveries are held to 5% of these
    flipped: tuple[Flip, ...]
    caveats: tuple[str, ...]
    gate: BaselineGate | None


def compare_each(a: Side, others: Sequence[Side], gate: Tolerance | None = None) -> tuple[Comparison, ...]:
    """Compare each of the others with a. Together they have the chance of a false alarm that one comparison has."""
    return tuple(compare(a, b, gate, share=1 / len(others)) for b in others)


def compare(a: Side, b: Side, gate: Tolerance | None = None, share: float = 1) -> Comparison:
    """`share` is this comparison's part of the chance of a false alarm (Bonferroni's correction)."""
    if a.run.manifest.played_from != b.run.manifest.played_from:
        partial = a if a.run.manifest.played_from else b
        raise InputError(
            f"{partial.name} played one stored conversation again from a turn, so it holds no trial of the whole "
            "scenario. It can be compared only with a run from the same turn of the same conversation."
        )
    if a.run.scenarios.keys().isdisjoint(b.run.scenarios):
        raise InputError(f"{a.name} and {b.name} have no scenario id in common, so there is nothing to pair.")
    found = measures(a, b)
    rounds, level, last_level = _levels(a, b, share)
    rate, seconds = found.pass_rate.difference(level=level(TAIL)), found.latency.ratio(TAIL * share)
    resolution = _detectable_change(a, found.pass_rate, last_level)
    tokens, cost = found.tokens.ratio(TAIL * share), found.cost.ratio(TAIL * share)
    by_tokens = cost is None or not (cost.a or cost.b) or agent_was_repriced(a, b)
    smallest = resolution.change if resolution else None
    gated = gate and baseline_gate(
        a, b, found, gate, by_tokens=by_tokens, level=level, resolution=smallest, share=share
    )
    return Comparison(
        a=_compared(a),
        b=_compared(b),
        verdict=rate.verdict if rate else None,
        pass_rate=rate,
        resolution=resolution,
        rounds=rounds,
        score=found.score.difference(level=level(TAIL)),
        score_by_turn=_score_by_turn(a, b),
        evaluators_score=found.evaluated.difference(level=level(TAIL)),
        evaluators={
            key: change
            for key, pairs in found.evaluators.items()
            if (change := pairs.difference(TAIL * share / len(found.evaluators)))
        },
        tokens=tokens,
        cost_usd=cost,
        latency_seconds=seconds,
        latency_p95_seconds=found.slow_turns.ratio(TAIL * share) if found.slow_turns else None,
        cheaper=_lower(tokens if by_tokens else cost),
        cheaper_by="tokens" if by_tokens else "cost",
        faster=_lower(seconds),
        broken=_broken(found.pass_rate),
        flipped=_flips(found.pass_rate),
        caveats=tuple(caveats(a, b)),
        gate=gated,
    )


def joint_gate(comparisons: Sequence[Comparison]) -> BaselineGate | None:
    """Combine the gates of several candidates. It fails if any of them does, and is otherwise undecided if any is."""
    gates = [(each.b.name, each.gate) for each in comparisons if each.gate]
    if len(gates) < 2:
        return gates[0][1] if gates else None
    return BaselineGate(
        result=min((gate.result for _, gate in gates), key=("failed", "undecided", "passed").index),
        reasons=tuple(f"{name}: {reason}" for name, gate in gates for reason in gate.reasons),
        checked=tuple(dict.fromkeys(measure for _, gate in gates for measure in gate.checked)),
    )


def _compared(side: Side) -> Compared:
    def agent_cost(outcome: Outcome) -> float | None:
        cost = side.run.spend[outcome.conversation].agent_cost_usd
        return None if cost is None else float(cost)

    model, costs = side.model(side.suite.agent), side.means(agent_cost)
    return Compared(
        name=side.name,
        model=model.name if model else None,
        pass_rate=pass_rate(side.outcomes),
        unfinished=side.unfinished,
        mean_score=mean_over_scenarios(side.outcomes, mean_score),
        cost_usd=fmean(costs.values()) if costs and not side.unfinished else None,
        latency=latency(side.outcomes, side.run.spend),
    )


def _levels(a: Side, b: Side, share: float) -> tuple[Rounds | None, Level, float]:
    """The rounds, the p-values that tests must reach after them, and the one that the last round would have asked.

    A run that was looked at after each round is held to the bound of the look at which it stopped.
    """
    for candidate, baseline in ((b, a), (a, b)):
        against, rounds = candidate.run.manifest.against, candidate.run.summary.rounds
        if against and rounds and played_against(candidate, baseline):
            looks = Looks(against.repeats, rounds.most)
            return rounds, _scaled(partial(looks.level, rounds.played), share), looks.level(rounds.most, TAIL * share)
    return None, lambda tail: tail * share, TAIL * share


def _scaled(level: Level, share: float) -> Level:
    return lambda tail: level(tail * share)


def _detectable_change(baseline: Side, rates: Pairs, tail: float) -> DetectableChange | None:
    """What five points would take is the baseline's own figure, so that it is the same here and in its report."""
    needed = resolution_of(baseline.run, [each for each in baseline.run.outcomes if each.arm == baseline.arm])
    if not rates.strata or needed is None:
        return None
    return DetectableChange(
        change=design_of(list(rates.strata.values()), tail).resolution(),
        power=POWER,
        scenarios_for_five_points=needed.five_points.scenarios,
        repeats_of_those_scenarios=needed.five_points.repeats,
        repeats_for_five_points=needed.five_points_by_repeats.repeats,
    )


def _broken(rates: Pairs) -> tuple[Broken, ...]:
    names, strata = list(rates.strata), list(rates.strata.values())
    found = [
        Broken(scenario=names[index], a=fmean(strata[index][0]), b=fmean(strata[index][1]), p_value=p_value)
        for index, p_value in fallen_strata(strata).items()
    ]
    return tuple(sorted(found, key=lambda each: each.b - each.a))


def _score_by_turn(a: Side, b: Side) -> dict[int, Difference]:
    scores = {id(outcome): scores_of(outcome) for side in (a, b) for outcome in side.outcomes}

    def score_in(turn: int, _: Side, outcome: Outcome) -> float | None:
        return scores[id(outcome)].get(turn)

    every = {turn: paired(a, b, partial(score_in, turn)) for turn in sorted(set().union(*scores.values()))}
    shared = {turn: pairs for turn, pairs in every.items() if pairs.scenarios}
    return {turn: change for turn, pairs in shared.items() if (change := pairs.difference(TAIL / len(shared)))}


def _lower(change: Ratio | None) -> Letter | None:
    if change is None or math.isclose(change.a, change.b):
        return None
    return "a" if change.a < change.b else "b"


def _flips(rates: Pairs) -> tuple[Flip, ...]:
    every = zip(rates.scenarios, rates.a, rates.b, strict=True)
    flips = [Flip(scenario=name, a=a, b=b) for name, a, b in every if round(abs(b - a), 9) > 0.5]
    return tuple(sorted(flips, key=lambda flip: flip.b - flip.a))
