"""One measure on two sides, paired by scenario."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

import numpy as np

from tokenfloor.analysis.data import Spend, mean_score, passed
from tokenfloor.analysis.graders import evaluator_score
from tokenfloor.analysis.intervals import TAIL, Values, mean_difference, ratio_of_totals
from tokenfloor.analysis.sides import Side, same_evaluators
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome

Judgement = Literal["better", "worse", "within noise"]


class Difference(Record):
    """Of a measure in which more is better. `low` and `high` bound `difference`, which is b - a."""

    a: float
    b: float
    difference: float
    low: float
    high: float
    scenarios: int
    verdict: Judgement


class Ratio(Record):
    """Of a measure in which less is better. `low` and `high` bound `ratio`, which is b / a."""

    a: float
    b: float
    ratio: float | None  # None when a is zero
    low: float | None  # None, like `high`, when there are too few scenarios
    high: float | None
    scenarios: int
    verdict: Judgement


@dataclass(frozen=True)
class Pairs:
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
    """Tokens and cost are the agent's, for a conversation: the judge and the simulated user are not on trial."""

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
