"""Pass rates, in which every scenario weighs the same."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from tokenfloor.analysis.intervals import Estimate, estimate
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import passed, scenario_means

PASS_K_COVERAGE = 0.9


class Rate(Record):
    value: float | None  # None, like `low` and `high`, when nothing was graded
    low: float | None
    high: float | None
    scenarios: int  # that have a graded conversation
    passed: int
    failed: int
    errored: int
    ungraded: int  # imported without a grade
    unscored: int  # turn scores and verdicts that the judge did not give


def pass_rate(outcomes: Sequence[Outcome]) -> Rate:
    found = estimate(scenario_means((outcome.scenario, passed(outcome)) for outcome in outcomes).values())
    counts = Counter(outcome.status for outcome in outcomes)
    return Rate(
        **(found.model_dump() if found else {"value": None, "low": None, "high": None, "scenarios": 0}),
        passed=counts["passed"],
        failed=counts["failed"],
        errored=counts["errored"],
        ungraded=counts["ungraded"],
        unscored=sum(map(_unscored, outcomes)),
    )


def rates_by_tag(outcomes: Sequence[Outcome]) -> dict[str, Rate]:
    tagged = defaultdict(list)
    for outcome in outcomes:
        for tag in set(outcome.tags):
            tagged[tag].append(outcome)
    return {tag: pass_rate(tagged[tag]) for tag in sorted(tagged)}


def pass_k(outcomes: Sequence[Outcome]) -> dict[int, Estimate]:
    """The chance that k tries of a scenario all pass, for each k that nearly all graded scenarios have repeats for.

    The few that are left when a run is cut short are not typical. Nor are they if more tries seem easier to pass.
    """
    chances: dict[int, list[tuple[str, float]]] = defaultdict(list)
    for (scenario, _), grades in grades_by_scenario(outcomes).items():
        chance, passes = 1.0, sum(grades)
        for drawn in range(len(grades)):
            chance *= max(0, passes - drawn) / (len(grades) - drawn)
            chances[drawn + 1].append((scenario, chance))
    found: dict[int, Estimate] = {}
    for k in sorted(chances):
        each = estimate(scenario_means(chances[k]).values())
        if not each or len(chances[k]) < PASS_K_COVERAGE * len(chances[1]):
            break
        if k > 1 and each.value > found[k - 1].value + 1e-9:
            break
        found[k] = each
    return found


def grades_by_scenario(outcomes: Sequence[Outcome]) -> dict[tuple[str, str | None], list[float]]:
    """Each scenario's grades over its repeats, keyed by arm too, since each arm is another agent."""
    grades = defaultdict(list)
    for outcome in outcomes:
        if (grade := passed(outcome)) is not None:
            grades[outcome.scenario, outcome.arm].append(grade)
    return grades


def user_left_goal(outcome: Outcome) -> bool:
    return outcome.verdict is not None and outcome.verdict.user_kept_to_goal is False


def _unscored(outcome: Outcome) -> int:
    no_verdict = outcome.verdict is not None and outcome.verdict.passed is None
    return no_verdict + sum(score.score is None for score in outcome.scores)
