"""Computes a run's headline figures, which the summary, the reports and the pages all show.

Each scenario weighs the same, and each arm has figures of its own. The analysis adds intervals around the same means.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from tokenfloor.core.results import Outcome, RunEvaluations
from tokenfloor.core.summary import Headline, Summary
from tokenfloor.grading.evaluators import EvaluatedRun, Selection, evaluate_run


def scores_by_arm(
    summary: Summary, outcomes: Sequence[Outcome], selection: Selection | None
) -> dict[str | None, RunEvaluations]:
    """The evaluators' scores of each arm. A run without arms has them under None."""
    if not (selection and summary.arms):
        return {None: summary.evaluations} if summary.evaluations else {}
    return {
        arm: evaluate_run(selection, EvaluatedRun.of([outcome for outcome in outcomes if outcome.arm == arm]))
        for arm in summary.arms
    }


def with_headline(summary: Summary, outcomes: Sequence[Outcome], selection: Selection | None) -> Summary:
    """Return the summary with the figures that take all of the run's outcomes to compute."""
    headline, scores = [], scores_by_arm(summary, outcomes, selection)
    for arm in summary.counts_by_arm:
        own = [outcome for outcome in outcomes if outcome.arm == arm]
        headline.append(
            Headline(
                arm=arm,
                pass_rate=mean_over_scenarios(own, passed),
                mean_score=mean_over_scenarios(own, mean_score),
                evaluators_score=scores[arm].score if arm in scores else None,
            )
        )
    judged = summary.scores.model_copy(update={"mean": mean_over_scenarios(outcomes, mean_score)})
    return summary.model_copy(update={"headline": tuple(headline), "scores": judged})


def mean_over_scenarios(outcomes: Iterable[Outcome], measure: Callable[[Outcome], float | None]) -> float | None:
    means = scenario_means((outcome.scenario, measure(outcome)) for outcome in outcomes)
    return fmean(means.values()) if means else None


def scenario_means(values: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """Averages each scenario's values, since its repeats are not independent. None is left out."""
    grouped = defaultdict(list)
    for scenario, value in values:
        if value is not None:
            grouped[scenario].append(value)
    return {scenario: fmean(found) for scenario, found in grouped.items()}


def passed(outcome: Outcome) -> float | None:
    return {"passed": 1.0, "failed": 0.0}.get(outcome.status)


def scores_of(outcome: Outcome) -> dict[int, int]:
    """A conversation's scores by turn, without the unscored turns."""
    return {score.turn: score.score for score in outcome.scores if score.score is not None}


def mean_score(outcome: Outcome) -> float | None:
    """A conversation's mean score. None if it errored, since it then lacks its later and harder turns."""
    scores = scores_of(outcome)
    return fmean(scores.values()) if scores and outcome.status != "errored" else None
