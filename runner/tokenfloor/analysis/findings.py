"""Everything that a report says about one run, with what its evaluators found and cost and how its screening did."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from tokenfloor.analysis.data import RunData, evaluator_score
from tokenfloor.analysis.intervals import HIGHEST_SCORE, LOWEST_SCORE, Estimate, estimate
from tokenfloor.analysis.noise import NoiseFloor, Resolution, noise_floor, resolution
from tokenfloor.analysis.rates import Rate, pass_k, pass_rate, rates_by_tag, user_left_goal
from tokenfloor.analysis.turns import Cliff, Latency, TurnPoint, by_turn, cliffs, latency
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Dollars
from tokenfloor.grading.headline import mean_score, scenario_means
from tokenfloor.grading.judge import escalates
from tokenfloor.spec.roles import Screen


class Screening(Record):
    """How a screening model compares with the judge, on the random sample: escalated turns are not typical."""

    turns: int
    settled: int  # by the screening model alone
    sampled: int  # and scored by both
    differ: Estimate | None  # the part of those whose two scores are not the same
    missed: Estimate | None  # of those that the screen would have settled, the part that the judge scored low


class EvaluatorSpend(Record):
    calls: int
    cost_usd: Dollars | None


def evaluator_spend(run: RunData) -> dict[str, EvaluatorSpend]:
    """The calls and cost of each evaluator. A composite's calls count under its parts."""
    costs = defaultdict(list)
    for row in run.ledger() if run.manifest.evaluators else ():
        if row.evaluator and row.status == "ok":
            costs[row.evaluator].append(row.cost_usd)
    return {
        key: EvaluatorSpend(calls=len(each), cost_usd=None if None in each else sum(filter(None, each), Decimal(0)))
        for key, each in costs.items()
    }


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


class ArmFindings(Record):
    arm: str | None  # None for a suite without arms
    pass_rate: Rate
    pass_k: dict[int, Estimate]
    tags: dict[str, Rate]
    score: Estimate | None
    evaluators: dict[str, Estimate]  # those that scored a conversation
    screening: Screening | None
    turns: tuple[TurnPoint, ...]
    cliffs: tuple[Cliff, ...]
    latency: Latency | None
    noise_floor: NoiseFloor | None  # None without repeats
    resolution: Resolution | None  # None when nothing was graded


class OffGoal(Record):
    """Conversations whose simulated user left its goal, and the pass rate without them."""

    conversations: tuple[str, ...]
    pass_rate_without: Rate


class Findings(Record):
    pass_rate: Rate
    pass_k: dict[int, Estimate]
    tags: dict[str, Rate]
    evaluators: dict[str, Estimate]
    latency: Latency | None
    arms: tuple[ArmFindings, ...]  # at least one
    set_apart: OffGoal | None
    evaluator_spend: dict[str, EvaluatorSpend]  # of those that called a model


def analyse(run: RunData) -> Findings:
    off_goal = tuple(outcome.conversation for outcome in run.outcomes if user_left_goal(outcome))
    kept = [outcome for outcome in run.outcomes if not user_left_goal(outcome)]
    return Findings(
        pass_rate=pass_rate(run.outcomes),
        pass_k=pass_k(run.outcomes),
        tags=rates_by_tag(run.outcomes),
        evaluators=evaluator_scores(run, run.outcomes),
        latency=latency(run.outcomes, run.spend),
        arms=tuple(_of_arm(run, arm) for arm in run.arms),
        set_apart=OffGoal(conversations=off_goal, pass_rate_without=pass_rate(kept)) if off_goal else None,
        evaluator_spend=evaluator_spend(run),
    )


def _of_arm(run: RunData, arm: str | None) -> ArmFindings:
    outcomes = [outcome for outcome in run.outcomes if outcome.arm == arm]
    judge = run.manifest.suite.arm(arm).judge
    scores = scenario_means((outcome.scenario, mean_score(outcome)) for outcome in outcomes)
    return ArmFindings(
        arm=arm,
        pass_rate=pass_rate(outcomes),
        pass_k=pass_k(outcomes),
        tags=rates_by_tag(outcomes),
        score=estimate(scores.values(), LOWEST_SCORE, HIGHEST_SCORE),
        evaluators=evaluator_scores(run, outcomes),
        screening=screening(judge.screen if judge else None, outcomes),
        turns=by_turn(outcomes, run.spend),
        cliffs=cliffs(outcomes, run.spend),
        latency=latency(outcomes, run.spend),
        noise_floor=noise_floor(outcomes),
        resolution=resolution(run, outcomes),
    )
