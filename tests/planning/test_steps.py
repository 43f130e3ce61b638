from decimal import Decimal

from tests.planning.profiles import ledger_of, named, plan_of
from tokenfloor.planning.drafting import draft

STEPS = """\
name: steps
scenarios: 1
turns: 1
roles:
  agent:
    instruction_tokens: 100
    query_tokens: 10
    output_tokens: 50
    price: {input: 10, output: 10}
    cheaper_price: {input: 1, output: 1}
    tools:
      search: {definition_tokens: 20, result_tokens: 200, fee_usd: 0.5}
      read: {definition_tokens: 30, result_tokens: 1000}
    steps:
      - {tool: search, output_tokens: 5}
      - {repeat: 2, steps: [{tool: read, output_tokens: 5}]}
"""
CONTRACTS = "read ten contracts and prepare a report"


def histories(*overrides):
    return [line.history_tokens for line in ledger_of(STEPS, *overrides)]


def test_each_step_carries_what_came_before():
    assert histories() == [0, 205, 1210, 2215]
    assert histories("turns=2")[4:] == [2275, 2480, 3485, 4490]
    plan = plan_of(STEPS)
    assert (plan.usage.input_tokens, plan.usage.output_tokens, plan.tool_fees_usd) == (4270, 65, Decimal("0.5"))
    assert plan.cost_usd == Decimal("0.54335")


def test_a_window_discards_and_adds_no_call():
    assert histories("context.window_tokens=1000") == [0, 205, 1000, 1000]
    assert histories("turns=2", "context.window=1") == histories() * 2


def test_a_fallback_bills_both_requests_and_the_tool_once():
    assert histories("steps.1.fallback=true") == [0, 0, 205, 1210, 2215]
    assert plan_of(STEPS, "steps.1.fallback=true").cost_usd - plan_of(STEPS).cost_usd == Decimal("0.00165")


def test_a_bounded_decision_is_cheaper_and_a_hypothesis():
    bounded = "steps.1.bounded_decision=true"
    plan = plan_of(STEPS, bounded)
    assert plan_of(STEPS).cost_usd - plan.cost_usd == 165 * Decimal("0.000009")
    assert [a.name for a in plan.assumptions if a.hypothesis] == ["agent.steps.1.bounded_decision"]
    models = [line.model for line in ledger_of(STEPS, bounded, "steps.1.fallback=true")]
    assert models == ["cheaper", "agent", "agent", "agent", "agent"]


def test_an_edited_quantity_loses_its_phrase_and_a_reviewed_draft_is_a_profile():
    text = draft(CONTRACTS)
    assert (plan_of(text).basis, plan_of(text).usage.calls) == ("draft", 11)
    edited = plan_of(text.replace("repeat: 10", "repeat: 4").replace("reviewed: false", "reviewed: true"))
    assert (edited.basis, named(edited.assumptions)["agent.steps.1.repeat"].source) == ("profile", "profile")


def test_a_summary_is_never_left_to_the_cheaper_model():
    lines = ledger_of(STEPS, "steps.2.steps.1.bounded_decision=true", "context.summarise_after_tokens=1000")
    assert {line.model for line in lines if line.step == "summary"} == {"agent"}


def test_a_default_that_no_step_uses_is_not_listed():
    name = "agent.tools.read.result_tokens"
    assert name not in named(plan_of(draft(CONTRACTS)).assumptions)
    assert named(plan_of(draft(CONTRACTS), "steps.1.result_tokens=").assumptions)[name].value == 500
