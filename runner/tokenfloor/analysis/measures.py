"""The measures on which two sides are compared, paired by scenario, and the change in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Literal

import numpy as np

from tokenfloor.analysis.data import Spend, evaluator_score, trials_of
from tokenfloor.analysis.intervals import TAIL, Values, mean_difference, ratio_of_totals
from tokenfloor.analysis.permutation import PValues, Stratum, permutation_test
from tokenfloor.analysis.sequential import strata_of
from tokenfloor.analysis.sides import Side, chosen_for_failing, new_trials, same_evaluators
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import mean_score, passed

Judgement = Literal["better", "worse", "within noise"]


class Difference(Record):
    """The change in a measure where more is better. `difference` is b - a."""

    a: float
    b: float
    difference: float
    verdict: Judgement  # on this suite, by the test within scenarios
    p_value: float  # of that test, two-sided
    on_scenarios_like_these: Judgement  # by `low` and `high`, which take the scenario as the unit
    low: float
    high: float
    scenarios: int


class Ratio(Record):
    """The change in a measure where less is better. `low` and `high` bound `ratio`, which is b / a."""

    a: float
    b: float
    ratio: float | None  # None when a is zero
    low: float | None  # None, like `high`, when there are too few scenarios, and for a percentile
    high: float | None
    scenarios: int
    verdict: Judgement
    p_value: float | None = None  # only for a percentile


@dataclass(frozen=True)
class Pairs:
    """One measure on both sides, with a mean for each scenario that both have."""

    scenarios: list[str]
    a: Values
    b: Values
    strata: dict[str, Stratum]  # the conversations' own values, without any that both sides hold
    favoured: Literal["a", "b"] | None = None  # by the choice of scenarios, so that its lead proves nothing

    @cached_property
    def tested(self) -> PValues:
        found = permutation_test(self.strata.values())
        if self.favoured:
            return replace(found, lower=1) if self.favoured == "a" else replace(found, higher=1)
        return found

    def difference(self, tail: float = TAIL, level: float | None = None) -> Difference | None:
        """`level` replaces `tail` in the test of a run that was looked at after each round."""
        if not self.scenarios:
            return None
        low, high = mean_difference(self.b - self.a, tail)
        above, below = low > 0 and self.favoured != "b", high < 0 and self.favoured != "a"
        difference = round(float((self.b - self.a).mean()), 12)
        return Difference(
            a=float(self.a.mean()),
            b=float(self.b.mean()),
            difference=difference,
            verdict=_judgement(self.tested, difference, tail if level is None else level),
            p_value=self.tested.two_sided,
            on_scenarios_like_these="better" if above else "worse" if below else "within noise",
            low=float(low),
            high=float(high),
            scenarios=len(self.scenarios),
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


def _judgement(tested: PValues, gain: float, level: float) -> Judgement:
    """The test weighs scenarios by their repeats and the figure does not, so both must point the same way."""
    if gain < 0 and tested.lower <= level:
        return "worse"
    return "better" if gain > 0 and tested.higher <= level else "within noise"


def paired(a: Side, b: Side, measure: Callable[[Side, Outcome], float | None]) -> Pairs:
    first, second = trials_of(a.outcomes, partial(measure, a)), trials_of(b.outcomes, partial(measure, b))
    both = [scenario for scenario in first if scenario in second]
    means = (np.array([fmean(side[name]) for name in both], float) for side in (first, second))
    if len(fresh := new_trials(a, b)) < len(b.outcomes):
        second = trials_of(fresh, partial(measure, b))
    return Pairs(both, next(means), next(means), strata_of(first, second))


@dataclass(frozen=True)
class SlowTurns:
    """The 95th percentile of a turn's time on each side, and a test of which side has the slowest turns."""

    a: float
    b: float
    in_time: Pairs  # the part of a conversation's turns that are not among the slowest 5% of both sides together

    def ratio(self, tail: float = TAIL) -> Ratio:
        tested = self.in_time.tested
        return Ratio(
            a=self.a,
            b=self.b,
            ratio=self.b / self.a,
            low=None,
            high=None,
            scenarios=len(self.in_time.scenarios),
            verdict=_judgement(tested, self.a - self.b, tail),
            p_value=tested.two_sided,
        )


def _slow_turns(a: Side, b: Side, scenarios: set[str]) -> SlowTurns | None:
    def seconds(side: Side, outcome: Outcome) -> tuple[float, ...]:
        counts = outcome.scenario in scenarios and outcome.status != "errored"
        return side.run.spend[outcome.conversation].agent_seconds if counts else ()

    if not scenarios:
        return None
    first, second = ([turn for outcome in side.outcomes for turn in seconds(side, outcome)] for side in (a, b))
    limit = float(np.quantile(first + second, 0.95))
    if limit == max(first + second):  # more than 5% tie for the slowest
        limit = float(np.nextafter(limit, 0))

    def in_time(side: Side, outcome: Outcome) -> float | None:
        return fmean(turn <= limit for turn in turns) if (turns := seconds(side, outcome)) else None

    return SlowTurns(float(np.quantile(first, 0.95)), float(np.quantile(second, 0.95)), paired(a, b, in_time))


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
    slow_turns: SlowTurns | None


def measures(a: Side, b: Side) -> Measures:
    def of_outcomes(measure: Callable[[Outcome], float | None]) -> Pairs:
        pairs = paired(a, b, lambda _, outcome: measure(outcome))
        return replace(pairs, favoured="b" if chosen_for_failing(b, a) else "a" if chosen_for_failing(a, b) else None)

    def of_spend(measure: Callable[[Spend], float | None]) -> Pairs:
        return paired(a, b, lambda side, outcome: measure(side.run.spend[outcome.conversation]))

    chosen = a.run.manifest.evaluators if same_evaluators(a, b) else None
    latency = of_spend(lambda spend: fmean(spend.agent_seconds) if spend.agent_seconds else None)
    return Measures(
        pass_rate=of_outcomes(passed),
        score=of_outcomes(mean_score),
        evaluated=of_outcomes(evaluator_score if chosen else lambda _: None),
        evaluators={key: of_outcomes(partial(evaluator_score, key=key)) for key in (chosen.weights if chosen else ())},
        tokens=of_spend(lambda spend: spend.agent_tokens),
        cost=of_spend(lambda spend: None if spend.agent_cost_usd is None else float(spend.agent_cost_usd)),
        latency=latency,
        slow_turns=_slow_turns(a, b, set(latency.scenarios)),
    )
