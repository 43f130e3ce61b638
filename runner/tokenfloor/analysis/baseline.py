"""The gate against a baseline: it fails on a regression that is beyond noise and large enough to matter."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from tokenfloor.analysis.data import mean_score, passed
from tokenfloor.analysis.intervals import TAIL
from tokenfloor.analysis.pairs import Measures, Ratio
from tokenfloor.analysis.sides import Side
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome

# Of a 5% chance to fail on noise, pass rate takes half, so that the gate agrees with the verdict.
# Score, cost and latency share the rest, and with evaluators, the two scores halve their part.
OTHERS_TAIL = TAIL / 3
UNFELT_SECONDS = 0.05  # against a local model, a busy machine can double a turn of a few milliseconds
_OF_SPEND = frozenset({"timings", "tool_timings", "usage", "cost"})  # time and money have wider tolerances of their own


@dataclass(frozen=True)
class Tolerance:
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


def judge_candidate(a: Side, b: Side, found: Measures, by_tokens: bool, tolerance: Tolerance) -> BaselineGate:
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
    if rise := _rise(found.latency.ratio(OTHERS_TAIL), tolerance.latency, UNFELT_SECONDS):
        regressions.append(f"the agent's latency rose {rise}")

    gaps = [*_gaps(a, b, found), *_lost_scores(a, b, found)]
    result = "failed" if regressions else "undecided" if gaps else "passed"
    return BaselineGate(result=result, reasons=(*regressions, *gaps), checked=checked)


def _evaluators_fallen(a: Side, found: Measures, tail: float, tolerance: float) -> Iterator[str]:
    """One evaluator's fall can vanish in the weighted score, so each is held too. They share half of `tail`."""
    chosen = a.run.manifest.evaluators.evaluators if a.run.manifest.evaluators else {}
    singles = {key: pairs for key, pairs in found.evaluators.items() if _OF_SPEND.isdisjoint(chosen[key].needs)}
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
    """What is missing may be the regression itself."""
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
    """A judge that cannot be read must not let by what its scores would have stopped."""

    def unscored_turns(outcome: Outcome) -> float | None:
        return fmean(score.score is None for score in outcome.scores) if outcome.scores else None

    def unscored_evaluators(outcome: Outcome) -> float | None:
        results = outcome.evaluations.results.values() if outcome.evaluations else ()
        return any(result.status == "unscored" for result in results) if results else None

    if a.means(mean_score) and (lost := b.means(unscored_turns)) and fmean(lost.values()) >= 0.5:
        yield "the judge left half or more of the candidate's turns unscored"
    if found.evaluators and (lost := b.means(unscored_evaluators)) and fmean(lost.values()) >= 0.5:
        yield "an evaluator is unscored in half or more of the candidate's conversations"
