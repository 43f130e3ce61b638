"""The gate against a baseline: it fails b on a regression that is beyond noise and beyond a tolerance."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Literal

from tokenfloor.analysis.measures import Difference, Measures, Ratio
from tokenfloor.analysis.sequential import OTHERS_TAIL, tail_of
from tokenfloor.analysis.sides import Side
from tokenfloor.core.baseline import Graded, Tolerance
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import mean_score, passed

Level = Callable[[float], float]  # from a test's chance of a false alarm to the p-value that it must reach

MIN_LATENCY_RISE_SECONDS = 0.05  # against a local model, a busy machine can double a turn of a few milliseconds
_SPEND_INPUTS = frozenset({"timings", "tool_timings", "usage", "cost"})  # these have wider tolerances of their own


class BaselineGate(Record):
    result: Literal["passed", "failed", "undecided"]
    reasons: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()  # the measures that both sides have

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "failed": 1, "undecided": 3}[self.result]


def baseline_gate(
    a: Side,
    b: Side,
    found: Measures,
    tolerance: Tolerance,
    *,
    by_tokens: bool,
    level: Level,
    resolution: float | None,
    share: float,
) -> BaselineGate:
    """`resolution` is the smallest change of pass rate that the comparison would have found.

    `share` is this gate's part of the chance of a false alarm, which `level` allows for already.
    """
    spending, spent = ("tokens", found.tokens) if by_tokens else ("cost", found.cost)
    every = {
        "pass rate": found.pass_rate,
        "score": found.score,
        "evaluators": found.evaluated,
        spending: spent,
        "latency": found.latency,
    }
    checked = tuple(name for name, pairs in every.items() if pairs.scenarios)

    regressions = list(_fallen_grades(a, found, tolerance, level, share))
    if rise := _rise(spent.ratio(OTHERS_TAIL * share), tolerance.cost):
        regressions.append(f"the agent's {spending} rose {rise}")
    slowest = found.slow_turns.ratio(OTHERS_TAIL * share / 2) if found.slow_turns else None
    for name, change in (("latency", found.latency.ratio(OTHERS_TAIL * share / 2)), ("p95 latency", slowest)):
        if rise := _rise(change, tolerance.latency, MIN_LATENCY_RISE_SECONDS):
            regressions.append(f"the agent's {name} rose {rise}")

    gaps = [*_gaps(a, b, found), *_lost_scores(a, b, found)]
    if tolerance.detect and not regressions and (resolution is None or resolution > tolerance.detect):
        rate = found.pass_rate.difference(level=level(tail_of("pass_rate", False)))
        if not (rate and rate.verdict == "better"):
            gaps.append(f"a drop of {tolerance.detect * 100:g} points could have been missed")
    result = "failed" if regressions else "undecided" if gaps else "passed"
    return BaselineGate(result=result, reasons=(*regressions, *gaps), checked=checked)


def _fallen_grades(a: Side, found: Measures, tolerance: Tolerance, level: Level, share: float) -> Iterator[str]:
    both_scores = bool(found.score.scenarios and found.evaluated.scenarios)
    graded: dict[Graded, tuple[str, str]] = {
        "pass_rate": ("the pass rate", ".1%"),
        "score": ("the mean score", ".2f"),
        "evaluators": ("the evaluators' score", ".2f"),
    }
    for measure, pairs in zip(graded, (found.pass_rate, found.score, found.evaluated), strict=True):
        change = pairs.difference(level=level(tail_of(measure, both_scores)))
        yield from _fall(*graded[measure], change, getattr(tolerance, measure))
    chosen = a.run.manifest.evaluators.evaluators if a.run.manifest.evaluators else {}
    singles = {key: pairs for key, pairs in found.evaluators.items() if _SPEND_INPUTS.isdisjoint(chosen[key].needs)}
    for key, pairs in singles.items() if len(found.evaluators) > 1 else ():
        change = pairs.difference(tail_of("evaluators", both_scores) * share / len(singles))
        yield from _fall(key, ".2f", change, tolerance.evaluators)


def _fall(name: str, shown: str, change: Difference | None, tolerance: float) -> Iterator[str]:
    if change and change.verdict == "worse" and -change.difference > tolerance:
        yield f"{name} fell from {change.a:{shown}} to {change.b:{shown}}"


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
