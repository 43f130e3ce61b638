"""Everything that a report says about one run."""

from tokenfloor.analysis.data import RunData, mean_score, scenario_means
from tokenfloor.analysis.graders import EvaluatorSpend, Screening, evaluator_scores, evaluator_spend, screening
from tokenfloor.analysis.intervals import HIGHEST_SCORE, LOWEST_SCORE, Estimate, estimate
from tokenfloor.analysis.noise import NoiseFloor, Resolution, noise_floor, resolution
from tokenfloor.analysis.rates import Rate, pass_k, pass_rate, rates_by_tag, user_left_goal
from tokenfloor.analysis.turns import Cliff, Latency, TurnPoint, by_turn, cliffs, latency
from tokenfloor.core.record import Record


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


class SetApart(Record):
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
    set_apart: SetApart | None
    evaluator_spend: dict[str, EvaluatorSpend]  # of those that called a model


def analyse(run: RunData) -> Findings:
    strayed = tuple(outcome.conversation for outcome in run.outcomes if user_left_goal(outcome))
    kept = [outcome for outcome in run.outcomes if not user_left_goal(outcome)]
    return Findings(
        pass_rate=pass_rate(run.outcomes),
        pass_k=pass_k(run.outcomes),
        tags=rates_by_tag(run.outcomes),
        evaluators=evaluator_scores(run, run.outcomes),
        latency=latency(run.outcomes, run.spend),
        arms=tuple(_of_arm(run, arm) for arm in run.arms),
        set_apart=SetApart(conversations=strayed, pass_rate_without=pass_rate(kept)) if strayed else None,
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
