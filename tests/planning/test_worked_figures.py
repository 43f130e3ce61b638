"""A suite of 40 scenarios and 12 turns, whose every figure can be worked by hand."""

from decimal import Decimal

import pytest

from tests.planning.profiles import MEANS, named, plan_of

BILL = Decimal("35.7252")
COSTS = f"""{MEANS}\
costs:
  max_minutes: 20
  cadence:
    pull request: {{runs_per_month: 60, scenarios: 8, max_minutes: 5}}
    nightly: {{runs_per_month: 30}}
    weekly: {{runs_per_month: 4, repeats: 5}}
    release: {{runs_per_month: 1, repeats: 15}}
  maintenance:
    day_rate: 600
    currency: EUR
    chores:
      scripts: {{hours_per_quarter: 3.75, grows_with_scenarios: true}}
      the rest: {{hours_per_quarter: 30.75}}
  not_covered: [Refunds]
"""


def test_the_shared_orbit_profile(shared):
    text = (shared / "data/orbit-profile.yaml").read_text("utf-8")
    plan = plan_of(text)
    assert (plan.cost_usd, plan.usage.input_tokens, plan.floor_seconds) == (BILL, 10_305_600, 1545.84)
    cached = plan_of(text.replace("cached_tokens: 0 ", "cached_tokens: 2400 "))
    assert round(1 - cached.cost_usd / BILL, 2) == Decimal("0.21")
    assert plan_of(text.replace("scenarios: 40", "scenarios: 160")).cost_usd == 4 * BILL


def test_each_role():
    plan = plan_of(MEANS)
    assert {name: (role.calls, str(role.cost_usd)) for name, role in plan.roles.items()} == {
        "agent": (1152, "29.0304"),
        "user": (480, "0.8448"),
        "judge": (520, "5.85"),
    }
    assert (plan.cost_usd, round(plan.roles["agent"].share, 2)) == (BILL, 0.81)
    assert plan_of(MEANS, "calls_per_turn=1").roles["agent"].cost_usd < plan.roles["agent"].cost_usd / 2


def test_the_floor_and_not_the_workers_sets_the_time():
    plan = plan_of(MEANS)
    assert (plan.serial_seconds, plan.naive_seconds, plan.floor_seconds) == (68 * 60, 8.5 * 60, 1545.84)
    assert (plan.binding, plan.wall_seconds) == ("allowance", pytest.approx(1545.84 - 60 + 2.5))
    assert plan_of(MEANS, "workers=64").wall_seconds == plan.wall_seconds
    roomy = plan_of(MEANS, "tokens_per_minute=40000000")
    assert (roomy.binding, roomy.wall_seconds) == ("latency", 102)


def test_caching_cuts_the_bill_and_only_on_some_providers_the_floor():
    cached = plan_of(MEANS, "agent.cached_tokens=2400")
    assert cached.usage.cache_read_tokens == 2_764_800
    assert BILL - cached.cost_usd == Decimal("8.2944") - Decimal("0.82944")
    assert cached.floor_seconds == 1545.84
    exempt = plan_of(MEANS, "cached_tokens=2400", "provider=anthropic", "limits={input_tokens_per_minute: 400000}")
    assert exempt.floor_seconds == 1131.12
    assert named(plan_of(MEANS, "instruction_tokens=2400").levers)["caching"].cost_usd == cached.cost_usd


def test_judging_from_turn_five_removes_160_calls():
    trimmed = plan_of(MEANS, "judge.from_turn=5")
    assert (trimmed.roles["judge"].calls, trimmed.roles["judge"].cost_usd) == (360, Decimal("4.05"))
    assert named(plan_of(MEANS).levers)["judge_from_turn"].cost_usd == trimmed.cost_usd
    assert plan_of(MEANS, "per_turn=false").roles["judge"].calls == 40


def test_all_three_trims_take_a_run_to_about_25_dollars():
    plan = plan_of(MEANS, "cached_tokens=2400", "from_turn=5")
    screening = named(plan.levers)["screening_judge"]
    assert screening.saves_usd == 320 * (Decimal("0.8") * Decimal("0.01125") - Decimal("0.003"))
    assert round(screening.cost_usd) == 25


@pytest.mark.parametrize(
    ("change", "times"), [("scenarios=160", 4), ("scenarios=70", 1.75), ("arms=5", 5), ("repeats=3", 3)]
)
def test_conversations_multiply_the_bill_and_the_floor(change, times):
    plan = plan_of(MEANS, change)
    assert (plan.cost_usd, plan.floor_seconds) == (BILL * Decimal(times), pytest.approx(1545.84 * times))


def test_an_agent_without_compaction_costs_more_than_twice_as_much():
    assert plan_of(MEANS, "input_tokens=16000").roles["agent"].cost_usd == Decimal("60.8256")


def test_twice_the_turns_is_more_than_twice_the_bill_unless_context_is_held():
    def growth(*policy):
        longer, usual = (plan_of(MEANS, turns, *policy).roles["agent"].cost_usd for turns in ("turns=24", "turns=12"))
        return longer / usual

    assert plan_of(MEANS, "turns=24").cost_usd > 3 * BILL
    assert growth() > 3
    assert growth("context.flat=true") == growth("context.window=1") == 2
    assert 2 < growth("context.window=3") < 2.1
    assert 2 <= growth("context.summarise_after_tokens=3000") < 2.2


def test_the_cadence_sums_to_a_month_and_a_year():
    costs = plan_of(COSTS).costs
    assert [line.month_usd for line in costs.cadence] == [12 * BILL, 30 * BILL, 20 * BILL, 15 * BILL]
    assert (costs.month_usd, costs.year_usd) == (77 * BILL, 924 * BILL)
    assert (costs.in_time, costs.cadence[0].in_time, costs.not_covered) == (False, True, ("Refunds",))


@pytest.mark.parametrize(("times", "month"), [(1, 2_760), (4, 11_040)])
def test_known_costs_of_runs_stand_in_for_planned_ones(times, month):
    known = {"pull request": 7, "nightly": 36, "weekly": 180, "release": 540}
    costs = plan_of(COSTS, *(f"costs.cadence.{name}.run_usd={usd * times}" for name, usd in known.items())).costs
    assert [line.month_usd / times for line in costs.cadence] == [420, 1_080, 720, 540]
    assert (costs.month_usd, costs.year_usd) == (month, 33_120 * times)


def test_maintenance_says_which_route_priced_it():
    by_hours, by_days = (
        plan_of(COSTS, f"costs.maintenance.route={r}").costs.maintenance for r in ("hours", "whole_days")
    )
    assert (by_hours.year_cost, by_days.year_cost) == (10_350, 7_200)
    assert "138.0 hours a year" in by_hours.route
    assert "11.5 hours a month" in by_days.route


def test_only_some_maintenance_grows_with_scenarios():
    upkeep = plan_of(COSTS, "scenarios=160").costs.maintenance
    assert (upkeep.growing_hours, upkeep.fixed_hours) == (15, 30.75)
