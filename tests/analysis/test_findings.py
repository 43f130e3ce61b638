import random

import pytest

from tests.analysis.builders import graded, played, run_of
from tokenfloor.analysis import analyse
from tokenfloor.analysis.turns import cliffs
from tokenfloor.core.results import Verdict


def arm_of(conversations, **run):
    return analyse(run_of(conversations, **run)).arms[0]


def test_errored_ungraded_and_unscored_stand_beside_the_rate_and_not_in_it():
    rate = arm_of([*graded("P", "F", "E", "U"), played("x", scores=[4, None])]).pass_rate
    assert (rate.passed, rate.failed, rate.errored, rate.ungraded, rate.unscored) == (2, 1, 1, 1, 1)
    assert (rate.value, rate.scenarios) == (pytest.approx(2 / 3), 3)


@pytest.mark.parametrize("conversations", [[], graded("E", "U")])
def test_with_nothing_graded_there_is_no_rate(conversations):
    arm = arm_of(conversations)
    assert (arm.pass_rate.value, arm.pass_k, arm.resolution, arm.latency) == (None, {}, None, None)


def test_repeats_that_always_agree_do_not_narrow_the_interval():
    once, often = (arm_of(graded(*["P" * n] * 6, *["F" * n] * 2)).pass_rate for n in (1, 20))
    assert (often.low, often.high) == (once.low, once.high)


def test_pass_k_is_the_chance_that_k_tries_all_pass():
    found = arm_of(graded("PPP", "PPF", "PEF")).pass_k
    assert [found[k].value for k in found] == pytest.approx([(1 + 2 / 3 + 1 / 2) / 3, (1 + 1 / 3) / 3])
    assert arm_of(graded("PPP", "PPF", "PPPF")).pass_k[3].value == pytest.approx((1 + 0 + 1 / 4) / 3)


def test_rates_by_arm_and_by_tag():
    conversations = [*graded("P", "P", arm="full", tags=["x"]), *graded("F", "P", arm="short", tags=["x", "y"])]
    found = analyse(run_of(conversations, arms={"full": {}, "short": {}}))
    assert {arm.arm: arm.pass_rate.value for arm in found.arms} == {"full": 1, "short": 0.5}
    assert {tag: rate.value for tag, rate in found.tags.items()} == {"x": 0.75, "y": 0.5}
    assert list(found.pass_k) == [1]


def test_conversations_whose_user_left_its_goal_are_set_apart():
    strayed = played("x", "F", verdict=Verdict(passed=False, user_kept_to_goal=False))
    found = analyse(run_of([*graded("P"), strayed]))
    assert (found.pass_rate.value, found.set_apart.pass_rate_without.value) == (0.5, 1)
    assert found.set_apart.conversations == (strayed[0].conversation,)


def test_a_cliff_is_called_at_its_turn():
    falls = [played(n, "F", scores=[5] * 8 + [2] * 4, broken=[9]) for n in range(12)]
    arm = arm_of(falls + [played(n, scores=[5] * 12, broken=[]) for n in range(12, 40)])
    assert {(cliff.measure, cliff.turn) for cliff in arm.cliffs} == {("score", 9), ("broken", 9)}
    assert (arm.turns[8].score.value, arm.turns[8].broken.value) == pytest.approx((4.1, 0.3))


def test_noise_is_seldom_called_a_cliff():
    rng = random.Random(0)
    runs = ([played(n, scores=rng.choices([1, 3, 5], k=8)) for n in range(20)] for _ in range(300))
    assert sum(bool(cliffs([outcome for outcome, _ in run], {})) for run in runs) <= 0.05 * 300


def test_easy_conversations_that_end_early_make_no_cliff():
    arm = arm_of([played(n, scores=[5] * 2 if n % 2 else [2] * 4) for n in range(60)])
    assert ([turn.score.value for turn in arm.turns], arm.cliffs) == ([3.5, 3.5, 2, 2], ())


def test_latency_is_over_turns():
    found = arm_of([played(0, seconds=range(1, 51)), played(1, seconds=range(51, 102))]).latency
    assert (found.p50_seconds, found.p95_seconds, found.turns) == (51, 96, 101)


def test_the_noise_floor_comes_from_repeats():
    floor = arm_of(graded("PF", "PP", "FF", "PP")).noise_floor
    assert ([rate.value for rate in floor.repeats.values()], floor.flaky) == ([0.75, 0.5], ("0",))
    assert floor.pass_rate == pytest.approx(1.96 * (2 * 0.125 / 8) ** 0.5)
    assert arm_of(graded("P", "F")).noise_floor is None


def test_five_points_are_priced_from_the_run():
    found = arm_of(graded(*["PF", "PP"] * 20, cost=0.5), wall=700, floor=600).resolution
    scenarios = found.five_points.scenarios
    assert found.measured and scenarios > 40
    assert (found.five_points.cost_usd, found.five_points.minutes) == pytest.approx((scenarios, scenarios / 4))


def test_a_tiny_suite_resolves_nothing_and_an_unknown_price_stays_unknown():
    found = arm_of(graded("P", "F", "P")).resolution
    assert (found.change, found.measured, found.five_points.cost_usd) == (None, False, None)
