import json
import re
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.planning.suites import JUDGE, LOOK_UP, assumed, config_of, plan_of, small_suite
from tests.support.in_process import load
from tests.support.project import TOKENFLOOR, Project
from tokenfloor.core.errors import InputError
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.planning.suite import workload as suite_workload


def calls(plan):
    return {name: role.calls for name, role in plan.roles.items()}


def test_the_command_needs_no_secret_no_redis_and_no_numpy(tmp_path):
    Project(tmp_path, config_of(limits={"tokens_per_minute": 10_000}), small_suite(costs={"max_minutes": 1}))
    (tmp_path / ".env").unlink()
    options = ["--only", "trip-1", "--repeats", "5", "--set", "turns=2", "--preset", "conversational"]
    command = [sys.executable, "-X", "importtime", *TOKENFLOOR[1:], "plan", "suite.yaml", *options]
    done = subprocess.run(
        [*command, "--budget-tier", "medium", "--ledger", "--json"], cwd=tmp_path, capture_output=True, text=True
    )

    plan = json.loads(done.stdout)
    assert not re.search(r"\| +(numpy|scipy)$", done.stderr, re.MULTILINE)
    assert (plan["conversations"], plan["binding"], plan["costs"]["in_time"]) == (5, "allowance", False)
    assert plan["roles"]["agent"]["calls"] == 5 * 2 * 2.4
    assert plan["roles"]["judge"]["calls"] > 5 * 3
    assert plan["cost_usd"] == pytest.approx(5 * sum(line["cost_usd"] for line in plan["ledger"]))
    assert plan["usage"]["input_tokens"] / 10_000 * 60 <= plan["floor_seconds"]


def test_calls_follow_from_turns_scripts_arms_and_repeats():
    arms = {"whole": {}, "late": {"judge": {"from_turn": 4}}}
    plan = plan_of(small_suite(4, 5, arms=arms, repeats=3))

    assert plan.conversations == 24
    assert calls(plan) == {"agent": 24 * 5 * 2.4, "user": 24 * 4, "judge": 12 * 6 + 12 * 3}
    assert assumed(plan, "judge.from_turn (late)").value == 4


def test_twice_the_turns_is_more_than_twice_the_input_unless_a_window_holds_it():
    def growth(**agent):
        short, long = (plan_of(small_suite(1, turns, agent)).roles["agent"].input_tokens for turns in (10, 20))
        return long / short

    assert growth() > 3
    assert 2 < growth(context={"window": 2}) < 2.1


def test_a_summary_is_a_call_of_its_own():
    plain, compacted = (plan_of(small_suite(1, 20, a)) for a in ({}, {"context": {"summarise_after_tokens": 3000}}))

    assert compacted.roles["agent"].calls > plain.roles["agent"].calls
    assert compacted.roles["agent"].input_tokens < 0.7 * plain.roles["agent"].input_tokens


def test_each_assumption_says_where_it_came_from():
    plan = plan_of(small_suite(), "agent.output_tokens=300")
    names = ("scenarios", "main.tokens_per_minute", "agent.output_tokens", "user.output_tokens")

    assert [assumed(plan, name).source for name in names] == ["suite", "config", "override", "default"]
    assert all(assumption.detail for assumption in plan.assumptions if assumption.source == "default")
    assert plan.roles["agent"].output_tokens == 4 * 3 * 2.4 * 300
    assert (plan.basis, plan.calibrated_from) == ("suite", None)


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("agent.output_token=3", "agent.output_tokens"),
        ("turns=nan", "name=number"),
        ("turns=2.5", "whole number"),
        ("limits.tokens_per_minute=400.000", "two things; for thousands, write 400,000"),
        ("agent.prefix_tokens=1.500", "two things; for thousands, write 1,500"),
        ("agent.output_tokens=401", "from 0 to 400"),
    ],
)
def test_a_bad_override_is_named(override, complaint):
    with pytest.raises(InputError, match=complaint):
        plan_of(small_suite(1), override)


def test_an_unknown_limit_or_price_is_never_zero():
    config = config_of()
    del config["models"]["user"]["price"]
    plan = plan_of(small_suite(1), config=config)

    assert (plan.cost_usd, plan.floor_seconds, len(plan.notices)) == (None, None, 2)
    assert plan_of(small_suite(1), "limits.tokens_per_minute=1000", config=config).floor_seconds > 60


def test_a_live_tools_fee_counts():
    live = {"name": LOOK_UP["name"], "description": "Finds a fare.", "python": "fares:find", "fee_usd": 0.01}

    assert plan_of(small_suite(10, 5, {"tools": [live]})).tool_fees_usd == 10 * 5 * Decimal("1.4") * Decimal("0.01")


def test_a_rubric_is_certain_and_a_hybrid_gives_a_range():
    rubric, hybrid = (
        plan_of(small_suite(evaluators={"include": [key]})) for key in ("goal_tracking", "task_navigation_efficiency")
    )

    assert calls(rubric)["judge"] == 4 * (3 + 1 + 1)
    assert rubric.cost_low_usd == rubric.cost_usd == rubric.cost_high_usd
    assert plan_of(small_suite()).cost_usd == hybrid.cost_low_usd < hybrid.cost_usd < hybrid.cost_high_usd


def test_a_screen_scores_every_turn_and_the_judge_a_part():
    plan = plan_of(small_suite(10, 5, judge=JUDGE | {"screen": {"model": "user"}}), "screen.escalated=0.4")

    assert calls(plan)["judge"] == 50 + 20 + 10
    assert plan.cost_low_usd < plan.cost_usd < plan.cost_high_usd
    assert "screening_judge" not in [lever.name for lever in plan.levers]


def test_a_conversation_that_may_end_early_gives_a_range():
    suite = small_suite(2)
    for scenario in suite["scenarios"]:
        scenario["max_turns"] = scenario.pop("turns")
    plan = plan_of(suite)

    assert plan.cost_low_usd < plan.cost_usd < plan.cost_high_usd
    assert plan.cost_high_usd == pytest.approx(plan_of(small_suite(2)).cost_usd, rel=Decimal("0.02"))


def test_a_large_suite_is_planned_from_a_sample_that_keeps_its_calls_and_its_bill(monkeypatch):
    config, suite = load(config_of(), small_suite(1))
    first = suite.scenarios[0]
    varied = [{"id": f"s{n}", "turns": 2 + n % 3, "script": {1: "word " * (7 * n)}} for n in range(150)]
    suite = suite.model_copy(update={"scenarios": [first.model_copy(update=fields) for fields in varied]})
    whole = plan_to_freeze(suite, config)
    monkeypatch.setattr(suite_workload, "MAX_WALKED_TURNS", 20)
    sampled = plan_to_freeze(suite, config)

    assert sampled.usage.calls == whole.usage.calls
    assert 0 < abs(sampled.cost_usd / whole.cost_usd - 1) < 0.01
