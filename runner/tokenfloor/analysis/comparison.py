"""Compares two runs, arms or repeats, paired by scenario, and gates one against a baseline. Verdicts are about b."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

import numpy as np

from tokenfloor.analysis.data import Spend, evaluator_score, mean_score, passed, scenario_means
from tokenfloor.analysis.intervals import TAIL, Values, mean_difference, ratio_of_totals
from tokenfloor.analysis.noise import FIVE_POINTS, POWER, noise_of_pairs, scenarios_to_resolve, smallest_change
from tokenfloor.analysis.rates import Rate, pass_rate
from tokenfloor.analysis.sides import Side, agent_was_repriced, caveats, same_evaluators
from tokenfloor.analysis.turns import Latency, by_turn_values, latency, score_series
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome

Letter = Literal["a", "b"]
Judgement = Literal["better", "worse", "within noise"]
# Of a 5% chance to fail on noise, pass rate takes half, so that the gate agrees with the verdict.
# Score, cost and latency share the rest, and with evaluators, the two scores halve their part.
OTHERS_TAIL = TAIL / 3
MIN_LATENCY_RISE_SECONDS = 0.05  # against a local model, a busy machine can double a turn of a few milliseconds
_SPEND_INPUTS = frozenset({"timings", "tool_timings", "usage", "cost"})  # these have wider tolerances of their own


class Difference(Record):
    """The change in a measure where more is better. `low` and `high` bound `difference`, which is b - a."""

    a: float
    b: float
    difference: float
    low: float
    high: float
    scenarios: int
    verdict: Judgement


class Ratio(Record):
    """The change in a measure where less is better. `low` and `high` bound `ratio`, which is b / a."""

    a: float
    b: float
    ratio: float | None  # None when a is zero
    low: float | None  # None, like `high`, when there are too few scenarios
    high: float | None
    scenarios: int
    verdict: Judgement


@dataclass(frozen=True)
class Pairs:
    """One measure on both sides, with a value for each scenario that both have."""

    scenarios: list[str]
    a: Values
    b: Values

    def difference(self, tail: float = TAIL) -> Difference | None:
        if not self.scenarios:
            return None
        low, high = mean_difference(self.b - self.a, tail)
        return Difference(
            a=float(self.a.mean()),
            b=float(self.b.mean()),
            difference=round(float((self.b - self.a).mean()), 12),
            low=float(low),
            high=float(high),
            scenarios=len(self.scenarios),
            verdict="better" if low > 0 else "worse" if high < 0 else "within noise",
        )

    def ratio(self, tail: float = TAIL) -> Ratio | None:
        if not self.scenarios:
            return None
        a, b = float(self.a.mean()), float(self.b.mean())
        low = high = None
        verdict: Judgement = "within noise"
        if min(np.count_nonzero(self.a), np.count_nonzero(self.b)) > 1:
            low, high = (round(float(bound), 12) for bound in ratio_of_totals(self.a, self.b, tail))
            verdict = "worse" if low > 1 else "better" if high < 1 else "within noise"
        elif bool(a) != bool(b):  # one side is free
            verdict = "worse" if b else "better"
        ratio = b / a if a else None
        return Ratio(a=a, b=b, ratio=ratio, low=low, high=high, scenarios=len(self.scenarios), verdict=verdict)


@dataclass(frozen=True)
class Measures:
    """Every paired measure. Tokens and cost are the agent's alone, for one conversation."""

    pass_rate: Pairs
    score: Pairs
    evaluated: Pairs  # each conversation's weighted score
    evaluators: dict[str, Pairs]  # like `evaluated`, empty unless both sides had the same ones
    tokens: Pairs
    cost: Pairs
    latency: Pairs  # seconds for a turn


def paired(a: Mapping[str, float], b: Mapping[str, float]) -> Pairs:
    both = [scenario for scenario in a if scenario in b]
    return Pairs(both, np.array([a[name] for name in both], float), np.array([b[name] for name in both], float))


def measures(a: Side, b: Side) -> Measures:
    def of_outcomes(measure: Callable[[Outcome], float | None]) -> Pairs:
        return paired(a.means(measure), b.means(measure))

    def of_spend(measure: Callable[[Spend], float | None]) -> Pairs:
        return paired(
            a.means(lambda outcome: measure(a.run.spend[outcome.conversation])),
            b.means(lambda outcome: measure(b.run.spend[outcome.conversation])),
        )

    chosen = a.run.manifest.evaluators if same_evaluators(a, b) else None
    return Measures(
        pass_rate=of_outcomes(passed),
        score=of_outcomes(mean_score),
        evaluated=of_outcomes(evaluator_score) if chosen else paired({}, {}),
        evaluators={key: of_outcomes(partial(evaluator_score, key=key)) for key in (chosen.weights if chosen else ())},
        tokens=of_spend(lambda spend: spend.agent_tokens),
        cost=of_spend(lambda spend: None if spend.agent_cost_usd is None else float(spend.agent_cost_usd)),
        latency=of_spend(lambda spend: fmean(spend.agent_seconds) if spend.agent_seconds else None),
    )


@dataclass(frozen=True)
class Tolerance:
    """How large a regression the baseline gate lets through."""

    pass_rate: float = 0.01
    score: float = 0.1
    evaluators: float = 0.025  # as much of its scale as the score's
    cost: float = 0.1  # a part of the baseline's
    latency: float = 0.25  # likewise; a provider's speed drifts between runs, and pairing cannot see that


class BaselineGate(Record):
    result: Literal["passed", "failed", "undecided"]
    reasons: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()  # the measures that both sides have

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "failed": 1, "undecided": 3}[self.result]


def baseline_gate(a: Side, b: Side, found: Measures, by_tokens: bool, tolerance: Tolerance) -> BaselineGate:
    """The baseline gate: fails b on a regression that is both beyond noise and beyond the tolerance."""
    spending, spent = ("tokens", found.tokens) if by_tokens else ("cost", found.cost)
    every = {
        "pass rate": found.pass_rate,
        "score": found.score,
        "evaluators": found.evaluated,
        spending: spent,
        "latency": found.latency,
    }
    checked = tuple(name for name, pairs in every.items() if pairs.scenarios)

    regressions = []
    scores_tail = OTHERS_TAIL / (2 if found.score.scenarios and found.evaluated.scenarios else 1)
    rate, score = found.pass_rate.difference(), found.score.difference(scores_tail)
    if rate and rate.verdict == "worse" and -rate.difference > tolerance.pass_rate:
        regressions.append(f"the pass rate fell from {rate.a:.1%} to {rate.b:.1%}")
    if score and score.verdict == "worse" and -score.difference > tolerance.score:
        regressions.append(f"the mean score fell from {score.a:.2f} to {score.b:.2f}")
    regressions += _evaluators_fallen(a, found, scores_tail, tolerance.evaluators)
    if rise := _rise(spent.ratio(OTHERS_TAIL), tolerance.cost):
        regressions.append(f"the agent's {spending} rose {rise}")
    if rise := _rise(found.latency.ratio(OTHERS_TAIL), tolerance.latency, MIN_LATENCY_RISE_SECONDS):
        regressions.append(f"the agent's latency rose {rise}")

    gaps = [*_gaps(a, b, found), *_lost_scores(a, b, found)]
    result = "failed" if regressions else "undecided" if gaps else "passed"
    return BaselineGate(result=result, reasons=(*regressions, *gaps), checked=checked)


def _evaluators_fallen(a: Side, found: Measures, tail: float, tolerance: float) -> Iterator[str]:
    """Names the evaluator scores that fell. Each is tested alone too, and they share half of `tail`."""
    chosen = a.run.manifest.evaluators.evaluators if a.run.manifest.evaluators else {}
    singles = {key: pairs for key, pairs in found.evaluators.items() if _SPEND_INPUTS.isdisjoint(chosen[key].needs)}
    changes = {"the evaluators' score": found.evaluated.difference(tail / 2 if len(found.evaluators) > 1 else tail)}
    if len(found.evaluators) > 1:
        changes |= {key: pairs.difference(tail / 2 / len(singles)) for key, pairs in singles.items()}
    for name, change in changes.items():
        if change and change.verdict == "worse" and -change.difference > tolerance:
            yield f"{name} fell from {change.a:.2f} to {change.b:.2f}"


def _rise(change: Ratio | None, share: float, least: float = 0) -> str | None:
    if change is None or change.verdict != "worse" or change.b - change.a <= max(share * change.a, least):
        return None
    return "from nothing" if change.ratio is None else f"by {change.ratio - 1:.0%}"


def _gaps(a: Side, b: Side, found: Measures) -> Iterator[str]:
    """Says what the candidate lacks, since what is missing may be the regression itself."""
    gate, total = b.suite.gate, len(b.outcomes)
    errored = sum(outcome.status == "errored" for outcome in b.outcomes)
    if b.run.summary.state != "finished":
        yield f"the candidate is {b.run.summary.state}"
    if errored and (errored / total > (gate.max_errored if gate else 0) or 2 * errored >= total):
        yield f"{errored:,} of the candidate's {total:,} conversations errored"
    pairs = len((found.pass_rate if a.means(passed) else found.evaluated).scenarios)  # an import may have no grades
    if 2 * pairs <= len(a.run.scenarios):
        yield f"only {pairs:,} of the baseline's {len(a.run.scenarios):,} scenarios are graded on both sides"


def _lost_scores(a: Side, b: Side, found: Measures) -> Iterator[str]:
    """Says where most scores are missing, so that an unreadable grader cannot let a regression through."""

    def unscored_turns(outcome: Outcome) -> float | None:
        return fmean(score.score is None for score in outcome.scores) if outcome.scores else None

    def unscored_evaluators(outcome: Outcome) -> float | None:
        results = outcome.evaluations.results.values() if outcome.evaluations else ()
        return any(result.status == "unscored" for result in results) if results else None

    if a.means(mean_score) and (lost := b.means(unscored_turns)) and fmean(lost.values()) >= 0.5:
        yield "the judge left half or more of the candidate's turns unscored"
    if found.evaluators and (lost := b.means(unscored_evaluators)) and fmean(lost.values()) >= 0.5:
        yield "an evaluator is unscored in half or more of the candidate's conversations"


class Compared(Record):
    name: str
    pass_rate: Rate  # of all its conversations, paired or not
    latency: Latency | None


class Flip(Record):
    """A scenario whose own pass rate moved by more than half."""

    scenario: str
    a: float
    b: float


class DetectableChange(Record):
    change: float | None  # a smaller change of pass rate may not show; None when none could have
    power: float
    scenarios_for_five_points: int


class Comparison(Record):
    a: Compared
    b: Compared
    verdict: Judgement | None  # on the pass rate; None when no scenario is graded on both sides
    pass_rate: Difference | None
    resolution: DetectableChange | None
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
        resolution=_detectable_change(found.pass_rate) if rate else None,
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
        gate=baseline_gate(a, b, found, by_tokens, gate) if gate else None,
    )


def _compared(side: Side) -> Compared:
    return Compared(name=side.name, pass_rate=pass_rate(side.outcomes), latency=latency(side.outcomes, side.run.spend))


def _detectable_change(rates: Pairs) -> DetectableChange:
    noise, rate = float(noise_of_pairs(rates.b - rates.a)), float(rates.a.mean())
    change = float(smallest_change(len(rates.scenarios), noise, rate))
    return DetectableChange(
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
