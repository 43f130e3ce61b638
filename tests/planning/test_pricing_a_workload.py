from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.planning.profiles import MEANS, ledger_of, named, plan_of, workload_of
from tokenfloor.core.plan import Plan
from tokenfloor.core.price import Price, Tier
from tokenfloor.planning.levers import compacted
from tokenfloor.planning.pricing import price
from tokenfloor.planning.workload import AllowanceLimits, CallGroup, Workload
from tokenfloor.spec.config import Limits
from tokenfloor.vendors import Rules

CALLS = CallGroup(
    role="agent",
    turn=1,
    conversations=Decimal(100),
    calls=Decimal(100),
    model="m",
    price=Price(input=1, output=2),
    allowances=("key",),
    rules=Rules("input"),
    query_tokens=Decimal(1_000),
    output_tokens=Decimal(100),
    max_tokens=4_000,
    seconds=2,
)


def planned(limits, max_at_once=None, **changes):
    parts = {"groups": (replace(CALLS, **changes),), "allowances": (AllowanceLimits("key", Limits(**limits)),)}
    return price(Workload(name="w", basis="suite", scenarios=100, conversations=100, max_at_once=max_at_once, **parts))


@pytest.mark.parametrize(
    ("limits", "changes", "floor", "wall", "binding"),
    [
        ({"tokens_per_minute": 10_000}, {}, 600, 542, "allowance"),
        ({"tokens_per_minute": 10_000, "burst_seconds": 5}, {}, 600, 597, "allowance"),
        ({"tokens_per_minute": 10_000}, {"rules": Rules("larger_of_input_and_cap")}, 2400, 2342, "allowance"),
        ({"tokens_per_minute": 40_000}, {"rules": Rules("input", fixed_windows=True)}, 150, 122, "allowance"),
        ({"tokens_per_minute": 10**6, "requests_per_minute": 20}, {}, 300, 242, "allowance"),
        ({"tokens_per_minute": 10**6}, {}, 6, 2, "latency"),
        ({"tokens_per_minute": 10**6, "max_in_flight": 4}, {}, 6, 52, "allowance"),
        ({"tokens_per_minute": 10**6}, {"max_at_once": 30}, 6, 8, "workers"),
        ({"max_in_flight": 4}, {}, None, None, None),
    ],
)
def test_what_binds(limits, changes, floor, wall, binding):
    plan = planned(limits, **changes)
    assert (plan.floor_seconds, plan.wall_seconds, plan.binding) == (floor, wall, binding)


def test_an_unknown_price_is_not_free():
    plan = plan_of(MEANS, "user.price=")
    assert (plan.cost_usd, plan.roles["user"].cost_usd, plan.roles["agent"].share) == (None, None, None)
    assert plan.roles["agent"].cost_usd == Decimal("29.0304")
    assert "No price is known for user" in plan.notices[0]


def test_a_limit_for_the_day_is_a_notice():
    plan = planned({"tokens_per_minute": 10_000, "tokens_per_day": 50_000})
    assert plan.floor_seconds == 600
    assert "needs 100,000 tokens" in plan.notices[0]


def test_uncertain_counts_give_a_range():
    plan = planned({}, fewest_calls=Decimal(0), most_calls=Decimal(200))
    assert (plan.cost_low_usd, plan.cost_usd, plan.cost_high_usd) == (0, Decimal("0.12"), Decimal("0.24"))


@pytest.mark.parametrize(("threshold", "cost"), [(999, "1.2"), (1_000, "0.12")])
def test_the_length_of_one_prompt_decides_its_tier(threshold, cost):
    tiered = Price(input=1, output=2, tiers=[Tier(above_input_tokens=threshold, price=Price(input=10, output=20))])
    assert planned({}, price=tiered).cost_usd == Decimal(cost)


def test_a_role_with_its_own_key_leaves_the_shared_one():
    assert plan_of(MEANS, "judge.limits.tokens_per_minute=400000").floor_seconds == 1311.84


def test_a_plan_survives_being_frozen():
    plan = plan_of(MEANS)
    assert Plan.model_validate_json(plan.compact_json()) == plan


@given(st.integers(1, 30), st.integers(1, 9_000), st.floats(0, 1))
def test_the_stated_means_hold_exactly_and_the_ledger_adds_up(turns, tokens, part):
    cached = int(tokens * part)
    changes = (f"turns={turns}", f"measured_at_turns={turns}", f"input_tokens={tokens}", f"cached_tokens={cached}")
    plan, ledger = price(workload_of(MEANS, *changes)), ledger_of(MEANS, *changes)
    each = ((tokens - cached) * 3 + cached * Decimal("0.3") + 320 * 15) / 10**6
    assert plan.roles["agent"].cost_usd == 96 * turns * each
    assert float(40 * sum(line.cost_usd for line in ledger)) == pytest.approx(float(plan.cost_usd))


def test_a_summary_is_paid_for():
    after = [group for group in compacted(workload_of(MEANS), 3_000, 400).groups if group.role == "agent"]
    summaries = [group for group in after if group.step == "summary"]
    assert [(group.turn, group.calls, group.output_tokens) for group in summaries] == [(5, 40, 400), (9, 40, 400)]
    assert all((group.history_tokens > 3_000) == (group.step == "summary") for group in after)


def test_levers_are_ranked_and_those_already_pulled_are_left_out():
    plan = plan_of(MEANS)
    levers = named(plan.levers)
    assert list(levers) == [
        *("fewer_scenarios", "compaction", "another_allowance", "one_pass", "caching"),
        *("judge_from_turn", "screening_judge", "more_scenarios"),
    ]
    assert (levers["another_allowance"].saves_usd, levers["another_allowance"].floor_seconds) == (0, 772.92)
    assert levers["more_scenarios"].saves_usd == -plan.cost_usd
    assert levers["screening_judge"].saves_seconds < 0  # on one key, screening adds tokens
    pulled = plan_of(MEANS, "cached_tokens=2400", "from_turn=5", "context.window=6")
    assert named(pulled.levers).keys().isdisjoint({"caching", "judge_from_turn", "compaction"})
