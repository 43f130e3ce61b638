"""What a plan takes from scripts, canned results and limits, and how it shows what it had to guess."""

import pytest

from tests.planning.suites import assumed, config_of, plan_of, small_suite
from tests.support.in_process import load, play
from tests.support.mock_provider import Answer
from tests.support.project import suite_of
from tokenfloor.planning.planner import plan_to_freeze
from tokenfloor.planning.suite import workload
from tokenfloor.reports.plan_wording import cost_in_words, plan_in_brief
from tokenfloor.sandbox.request import read_request

ORDERS = {
    "name": "order",
    "parameters": {"properties": {"id": {"type": "string"}, "store": {"enum": ["near", "far"]}}},
    "results": [
        {"when": {"id": "lost-3", "store": "near"}, "error": "Try the far store."},
        {"when": {"id": "small-1"}, "result": "one bolt " * 10},
        {"when": {"id": "large-2"}, "result": "one bolt " * 1000},
        {"when": {"id": "lost-3"}, "result": "one bolt " * 10},
    ],
}


def about(*orders, words="Where is {}?"):
    script = [{1: words.format(order), 2: "Thanks."} for order in orders]
    cases = [{"id": f"s{n}", "script": each, "checks": ["lacks sorry"]} for n, each in enumerate(script)]
    return suite_of(cases, agent={"tools": [ORDERS]})


@pytest.mark.parametrize("words", ["Where is {}?", "订单{}在哪里"])
def test_a_turn_gets_the_canned_result_that_it_names(words):
    small, large, lost, other = (
        plan_of(about(order, words=words)).usage for order in ("SMALL-1", "large-2", "lost-3", "small-11")
    )

    assert [usage.calls for usage in (small, large, lost, other)] == [3, 3, 4, 5]
    assert large.input_tokens - small.input_tokens == pytest.approx(2 * 990 * 2, rel=0.15)  # two calls read it


def test_an_override_wins_over_what_the_script_names():
    small, large = (
        plan_of(about(order), "tools.order.result_tokens=50", "agent.calls_per_turn=3").usage
        for order in ("small-1", "large-2")
    )

    assert (large.calls, large.input_tokens) == (6, small.input_tokens)


@pytest.mark.parametrize("fetched", [None, "small-1"])
async def test_a_run_shows_whether_the_agent_fetches_what_is_named(redis_url, sandbox, fetched):
    def respond(body):
        last = read_request(body).messages[-1]
        if last.text.startswith("Where"):
            return Answer("", [("order", {"id": fetched or last.text[9:-1]})])
        return "It is on its way."

    config = config_of(sandbox(respond=respond, caching=False))
    await play(redis_url, config, about("small-1", "large-2"), run_id="both")
    alone = await play(redis_url, config, about("large-2"), run_id="alone")

    assert float(alone.manifest.plan.cost_usd / alone.summary.cost_usd) == pytest.approx(1, abs=0.03)


def test_a_sample_of_a_large_suite_keeps_what_its_scripts_name(monkeypatch):
    config, many = load(config_of(), about(*["small-1", "large-2", "lost-3"] * 10))
    whole = plan_to_freeze(many, config)
    monkeypatch.setattr(workload, "MAX_WALKED_TURNS", 12)
    sampled = plan_to_freeze(many, config)

    assert sampled.usage.calls == whole.usage.calls
    assert float(sampled.cost_usd / whole.cost_usd) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("name", "offered"), [("claude-sonnet-4-5", True), ("claude-haiku-4-5", False)])
def test_caching_is_a_lever_only_if_the_model_caches_a_prefix_so_short(name, offered):
    config = config_of(provider="anthropic")
    config["models"]["agent"] |= {"name": name, "cache": False}

    assert ("caching" in [lever.name for lever in plan_of(small_suite(2, 1), config=config).levers]) == offered


def test_a_reply_is_taken_to_stay_well_under_max_tokens():
    tight, loose = (plan_of(small_suite(1, agent={"max_tokens": most})) for most in (100, 100_000))

    assert [assumed(plan, "agent.output_tokens").value for plan in (tight, loose)] == [25, 200]


def test_an_agent_without_tools_makes_one_call_a_turn_and_leaves_no_tool_call_to_grade():
    plan = plan_of(small_suite(2, 3, {"tools": []}, evaluators={"include": ["tool_input_accuracy"]}))

    assert (plan.roles["agent"].calls, plan.roles["judge"].calls) == (2 * 3, 2 * (3 + 1))


def test_a_hybrid_is_taken_to_ask_nearly_always():
    assert plan_of(small_suite(20, 1, evaluators={"include": ["prohibited_actions"]})).roles["judge"].calls == 20 + 19


def test_a_bill_from_defaults_is_shown_as_a_guess_until_they_are_stated():
    guess = plan_of(small_suite(1, 1), "scenarios=4000")
    stated = plan_of(small_suite(1, 1), "agent.output_tokens=90", "agent.calls_per_turn=2", "judge.output_tokens=50")

    assert cost_in_words(guess) == f"a guess of ${guess.cost_usd:.0f}"
    assert "several times too high or too low" in " ".join(plan_in_brief(guess))
    assert "guess of" not in " ".join(plan_in_brief(stated))
