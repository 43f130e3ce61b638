"""What the evaluators found and cost, and how far a screening model stood from the judge."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from tokenfloor.analysis.data import RunData, scenario_means
from tokenfloor.analysis.intervals import Estimate, estimate
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Dollars
from tokenfloor.grading.judge import escalates
from tokenfloor.spec.roles import Screen


class Screening(Record):
    """Disagreement is measured on the sample alone, since the turns that were escalated are not typical."""

    turns: int
    settled: int  # by the screening model alone
    sampled: int  # and scored by both
    differ: Estimate | None  # the part of those whose two scores are not the same
    missed: Estimate | None  # of those that the screen would have settled, the part that the judge scored low


class EvaluatorSpend(Record):
    calls: int
    cost_usd: Dollars | None


def evaluator_spend(run: RunData) -> dict[str, EvaluatorSpend]:
    """A composite's calls are its parts'."""
    costs = defaultdict(list)
    for row in run.ledger() if run.manifest.evaluators else ():
        if row.evaluator and row.status == "ok":
            costs[row.evaluator].append(row.cost_usd)
    return {
        key: EvaluatorSpend(calls=len(each), cost_usd=None if None in each else sum(filter(None, each), Decimal(0)))
        for key, each in costs.items()
    }


def evaluator_score(outcome: Outcome, key: str | None = None) -> float | None:
    """With no key, the conversation's weighted score."""
    if outcome.evaluations is None:
        return None
    found = outcome.evaluations if key is None else outcome.evaluations.results.get(key)
    return found.score if found else None


def evaluator_scores(run: RunData, outcomes: Sequence[Outcome]) -> dict[str, Estimate]:
    keys = run.manifest.evaluators.evaluators if run.manifest.evaluators else ()
    means = {key: scenario_means((o.scenario, evaluator_score(o, key)) for o in outcomes) for key in keys}
    return {key: found for key, each in means.items() if (found := estimate(each.values()))}


def screening(screen: Screen | None, outcomes: Sequence[Outcome]) -> Screening | None:
    scores = [(outcome.scenario, score) for outcome in outcomes for score in outcome.scores]
    if not screen or not scores:
        return None
    both = [(name, s.screened, s.score) for name, s in scores if s.sampled and s.screened and s.score]
    differ = scenario_means((name, float(first != full)) for name, first, full in both)
    missed = scenario_means(
        (name, float(escalates(screen, full))) for name, first, full in both if not escalates(screen, first)
    )
    return Screening(
        turns=len(scores),
        settled=sum(score.by == "screen" for _, score in scores),
        sampled=len(both),
        differ=estimate(differ.values()),
        missed=estimate(missed.values()),
    )
