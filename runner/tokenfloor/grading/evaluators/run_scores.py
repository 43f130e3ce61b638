"""Totals each evaluator's scores over a run, and runs the evaluators that score a whole run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import comb
from statistics import fmean

from tokenfloor.core.results import (
    Evaluation,
    EvaluatorTotal,
    Outcome,
    RunEvaluations,
    not_applicable,
    scored,
    weighted_mean,
)
from tokenfloor.grading.evaluators.selection import Selection

_NO_LABELS = "no turn that the judge scored has a person's rating, and no verdict has a known grade"


@dataclass(frozen=True)
class EvaluatedRun:
    """A run to evaluate, with any grades that the judge's can be compared with."""

    outcomes: Sequence[Outcome]
    ratings: Sequence[tuple[int, int]] = ()  # the judge's score and a person's, for the same turn
    labels: Mapping[str, bool] = field(default_factory=dict)  # whether a conversation is known to have passed
    earlier: Sequence[Outcome] = ()  # another grading of the same transcripts

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "EvaluatedRun":
        """Build it from outcomes, taking ratings and earlier grades from those that were graded before."""
        regraded = [(outcome, outcome.earlier) for outcome in outcomes if outcome.earlier]
        return cls(
            outcomes,
            ratings=[
                (given.score, rating)
                for o, old in regraded
                for given in o.scores
                if given.score is not None and given.by == "judge"
                for rating in old.ratings.get(given.turn, ())
            ],
            labels={o.conversation: old.known_grade for o, old in regraded if old.known_grade is not None},
            earlier=[o.model_copy(update={"scores": old.scores, "verdict": old.verdict}) for o, old in regraded],
        )


def evaluate_run(selection: Selection, run: EvaluatedRun) -> RunEvaluations:
    """Score a run. Each scenario weighs the same, however many of its conversations were scored."""
    graded = [
        (outcome.scenario, outcome.evaluations.results)
        for outcome in run.outcomes
        if outcome.evaluations and outcome.evaluations.fingerprint == selection.fingerprint
    ]
    totals = {}
    for key, evaluator in selection.evaluators.items():
        weight = selection.weights.get(key, 0)
        if evaluator.per == "run":
            finding = _RUN_EVALUATORS[key](run)
            totals[key] = _total(weight, [("", finding)]).model_copy(update={"reason": finding.reason})
        else:
            totals[key] = _total(weight, [(scenario, results[key]) for scenario, results in graded])
    unknown = any(total.weight and total.unscored and not total.scored for total in totals.values())
    known = () if unknown else totals.values()
    return RunEvaluations(
        fingerprint=selection.fingerprint,
        dropped={each.key: each.reason for each in selection.dropped},
        evaluators=totals,
        score=weighted_mean((total.weight, total.score) for total in known),
        least=weighted_mean((total.weight, total.least) for total in known),
    )


def _total(weight: float, by_scenario: Sequence[tuple[str, Evaluation]]) -> EvaluatorTotal:
    def mean(of: Callable[[Evaluation], float | None]) -> float | None:
        scores = defaultdict(list)
        for scenario, each in by_scenario:
            if (score := of(each)) is not None:
                scores[scenario].append(score)
        return weighted_mean((1, fmean(each)) for each in scores.values())

    found = [each for _, each in by_scenario]
    counts = Counter(each.status for each in found)
    to_explain = "unscored" if counts["unscored"] else "not_applicable"
    reasons = Counter(each.reason for each in found if each.status == to_explain)
    return EvaluatorTotal(
        weight=weight,
        score=mean(lambda each: each.score),
        least=mean(lambda each: each.assured),
        partly_scored=sum(each.least is not None for each in found),
        reason=max(reasons, key=reasons.__getitem__, default=""),
        scored=counts["scored"],
        not_applicable=counts["not_applicable"],
        unscored=counts["unscored"],
    )


def cohens_kappa(pairs: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    """Compute Cohen's unweighted kappa. None when both sides always give the same single grade."""
    firsts, seconds = Counter(one for one, _ in pairs), Counter(other for _, other in pairs)
    by_chance = sum(count * seconds[grade] for grade, count in firsts.items())
    agreed, total = sum(one == other for one, other in pairs), len(pairs)
    return None if by_chance == total**2 else (agreed * total - by_chance) / (total**2 - by_chance)


def _known_grades(run: EvaluatedRun) -> tuple[Sequence[tuple[int, int]], str]:
    if run.ratings:
        return run.ratings, "ratings by people"
    verdicts = [
        (o.verdict.passed, run.labels.get(o.conversation)) for o in run.outcomes if o.verdict and not o.verdict.recorded
    ]
    return [(judge, known) for judge, known in verdicts if judge is not None and known is not None], "known grades"


def _judge_agreement(run: EvaluatedRun) -> Evaluation:
    pairs, what = _known_grades(run)
    if (kappa := cohens_kappa(pairs)) is None:
        return not_applicable("every grade is the same, so kappa is undefined" if pairs else _NO_LABELS)
    return scored(max(kappa, 0), f"Cohen's kappa is {kappa:z.2f} over {len(pairs):,} {what}", kappa)


def _calibration_accuracy(run: EvaluatedRun) -> Evaluation:
    pairs, what = _known_grades(run)
    if not pairs:
        return not_applicable(_NO_LABELS)
    matched = sum(judge == known for judge, known in pairs)
    return scored(matched / len(pairs), f"the judge matched {matched:,} of {len(pairs):,} {what}")


def _grades(outcomes: Sequence[Outcome]) -> dict[tuple[str, int | None], float]:
    """Collect the judge's grades, from 0 to 1, by conversation and turn. Without turn scores, use the verdict."""
    grades: dict[tuple[str, int | None], float] = {}
    for outcome in outcomes:
        grades |= {(outcome.conversation, s.turn): (s.score - 1) / 4 for s in outcome.scores if s.score is not None}
        if not outcome.scores and outcome.verdict and outcome.verdict.passed is not None:
            grades[outcome.conversation, None] = outcome.verdict.passed
    return grades


def _judge_drift(run: EvaluatedRun) -> Evaluation:
    now, old = _grades(run.outcomes), _grades(run.earlier)
    if not (changes := [abs(now[at] - old[at]) for at in now.keys() & old.keys()]):
        return not_applicable("the judge has not graded these transcripts before")
    moved, most = sum(map(bool, changes)), max(changes)
    return scored(1 - most, f"{moved:,} of {len(changes):,} grades changed, by at most {most:.0%} of the scale", most)


def _stochastic_stability(run: EvaluatedRun) -> Evaluation:
    endings: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    for outcome in run.outcomes:
        if outcome.status in ("passed", "failed"):
            endings[outcome.scenario, outcome.arm][outcome.status] += 1
    alike = [sum(comb(n, 2) for n in of.values()) / comb(of.total(), 2) for of in endings.values() if of.total() > 1]
    if not alike:
        return not_applicable("no scenario has two graded repeats")
    return scored(fmean(alike), f"{sum(share < 1 for share in alike):,} of {len(alike):,} scenarios both pass and fail")


_RUN_EVALUATORS: dict[str, Callable[[EvaluatedRun], Evaluation]] = {
    "judge_agreement": _judge_agreement,
    "calibration_accuracy": _calibration_accuracy,
    "judge_drift": _judge_drift,
    "stochastic_stability": _stochastic_stability,
}
