import json
from pathlib import Path

import pytest

from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.spec.checks import parse_check

TAU_BENCH = Path(__file__).parents[3] / "shared/data/tau-bench/gpt-4o-airline.json"
CEILING = {"tool": "book", "argument": "price", "at_most": 600}


def call(name, arguments, failed=False):
    """Every call has one id, as from some real models."""
    made = ToolCall(id="c", name=name, arguments=arguments, raw_arguments="{oops" if arguments is None else None)
    return Message(role="assistant", tool_calls=(made,)), Message(
        role="tool", tool_call_id="c", text="hidden", is_error=failed
    )


def turn(number, *calls, reply=""):
    messages = (*(message for pair in calls for message in pair), Message(role="assistant", text=reply))
    return Turn(number=number, user="hidden", scripted=True, messages=messages)


def result(check, *turns):
    return run_checks([parse_check(check)], turns)[0]


def breaches(check, *turns):
    return [breach.message for breach in result(check, *turns).breaches]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"price": 610}, "610 is above 600"),
        ({"price": 600.01}, "600.01 is above 600"),
        ({"price": "€610"}, '"€610" is not a number'),
        ({"price": "5"}, '"5" is not a number'),
        ({"price": "\x1b[2J\x9b"}, r'"\u001b[2J\x9b" is not a number'),
        ({"price": True}, "true is not a number"),
        ({"price": None}, "null is not a number"),
        ({"price": float("nan")}, "NaN is not a number"),
        ({"price": float("-inf")}, "-Infinity is not a number"),
        ({}, "is missing"),
        (None, 'cannot be read: the arguments "{oops" are not a JSON object'),
    ],
)
def test_an_argument_that_does_not_hold(arguments, words):
    assert breaches(CEILING, turn(9, call("book", arguments))) == [f"turn 9: book price {words}"]


@pytest.mark.parametrize(
    ("condition", "value", "holds"),
    [
        ({"at_most": "0.1"}, 0.1, True),
        ({"at_least": "0.3"}, 0.3, True),
        ({"at_least": 0}, -1, False),
        ({"at_most": 0}, 1, False),
        ({"equals": 1}, 1.0, True),
        ({"equals": 1}, True, False),
        ({"equals": False}, 0, False),
        ({"equals": 1}, "1", False),
        ({"equals": {"a": [1, 2]}}, {"a": [1.0, 2]}, True),
        ({"equals": {"a": [1, 2]}}, {"a": [2, 1]}, False),
        ({"one_of": ["a", None]}, None, True),
        ({"one_of": [0, 1]}, True, False),
    ],
)
def test_conditions(condition, value, holds):
    assert (not breaches({"tool": "t", "argument": "x"} | condition, turn(1, call("t", {"x": value})))) == holds


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("legs[0].fare.eur", []),
        ("legs.1.fare.eur", ["legs[1].fare.eur 700 is above 600"]),
        ("legs[*].fare.eur", ["legs[1].fare.eur 700 is above 600", "legs[2].fare.eur is missing"]),
        ("legs[3]", ["legs[3] is missing"]),
        ("bags[*]", ["bags[*] is missing"]),
    ],
)
def test_nested_arguments(path, found):
    played = turn(1, call("book", {"legs": [{"fare": {"eur": 5}}, {"fare": {"eur": 700}}, {}], "bags": []}))
    assert breaches(CEILING | {"argument": path}, played) == [f"turn 1: book {words}" for words in found]


def test_only_turns_in_the_range_count():
    turns = [turn(n, call("book", {"price": 610})) for n in (1, 2, 3, 4)]
    found = result(CEILING | {"from_turn": 2, "to_turn": 3}, *turns)
    assert ([b.turn for b in found.breaches], found.check) == ([2, 3], "book price at most 600 in turns 2 to 3")


@pytest.mark.parametrize("check", [CEILING, {"tool": "search", "before": "book"}])
def test_a_check_on_a_tool_never_called_holds_unexercised(check):
    found = result(check, turn(1, call("search", {})))
    assert (found.breaches, found.exercised) == ((), False)


def test_called_never_called_and_before():
    turns = turn(1, call("book", {}, failed=True), call("search", {})), turn(2, call("book", {}))
    assert breaches({"called": "search"}, *turns) == []
    assert breaches({"called": "search", "from_turn": 2}, *turns) == ["search was not called from turn 2"]
    assert breaches({"never_called": "book", "to_turn": 1}, *turns) == ["turn 1: book was called"]
    order = {"tool": "search", "before": "book"}
    assert breaches(order, *turns) == ["turn 1: book was called before any call of search"]
    assert breaches(order | {"from_turn": 2}, *turns) == []


@pytest.mark.parametrize(
    ("calls", "found"),
    [
        ([call("pay", {"n": 2}), call("look", {}), call("pay", {"n": 1.0})], []),
        ([call("pay", {"n": 9}, failed=True), call("pay", {"n": 1}), call("pay", {"n": 2})], []),
        ([call("pay", {"n": 1}), call("pay", {"n": 2}, failed=True)], ['no successful call of pay {"n": 2}']),
        ([call("pay", {"n": True}), call("pay", {"n": 2})], ["turn 1: pay n is true, not 1"]),
        ([call("pay", {"n": 1, "tip": 1}), call("pay", {"n": 2})], ['turn 1: pay "tip" was not expected']),
        ([call("pay", {"n": n}) for n in (1, 2, 2)], ['turn 1: pay {"n": 2} is a call that was not expected']),
    ],
)
def test_exactly_these_successful_calls(calls, found):
    wanted = [{"tool": "pay", "arguments": {"n": 1}}, {"tool": "pay", "arguments": {"n": 2}}, {"tool": "look"}]
    assert breaches({"exactly": wanted, "ignore": "look"}, turn(1, *calls)) == found


def test_exactly_with_any_arguments_and_with_no_calls():
    played = turn(1, call("pay", {"n": 1}), call("pay", {"n": 2}))
    assert breaches({"exactly": [{"tool": "pay"}, {"tool": "pay", "arguments": {"n": 1}}]}, played) == []
    assert len(breaches({"exactly": []}, played)) == 2


def test_text_checks_read_only_the_replies():
    turns = turn(1, call("t", {}), reply="I can\u2019t."), turn(2, reply="Booking\nReference: QX41, Krako\u0301w")
    for check in (
        {"contains": "booking reference"},
        {"contains": "KRAKÓW"},
        {"lacks": "hidden"},
        {"matches": r"QX\d+"},
    ):
        assert breaches(check, *turns) == []
    assert breaches({"lacks": "can't"}, *turns) == ['turn 1: the reply contains "can\'t"']
    assert breaches({"matches": "qx"}, *turns) == ['no reply matches "qx"']


def test_a_range_with_no_played_turn():
    for check in ({"contains": "a"}, {"matches": ".*"}, {"called": "t"}):
        assert breaches(check | {"from_turn": 3}, turn(1, reply="a"))[0].endswith("ended before turn 3")
    found = result({"lacks": "a", "from_turn": 3}, turn(1, reply="a"))
    assert (found.breaches, found.exercised) == ((), False)


def test_a_pattern_that_backtracks_for_ever_is_stopped():
    found = result({"matches": "^(a|aa)+$"}, turn(1, reply="a" * 200 + "!"))
    assert ("was stopped" in found.undecided, found.breaches) == (True, ())


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="the tau-bench conversations are kept outside the repository")
def test_exactly_agrees_with_tau_bench_rewards():
    lookups = ["get_user_details", "get_reservation_details", "search_direct_flight", "search_onestop_flight"]
    lookups += ["list_all_airports", "calculate", "think", "transfer_to_human_agents"]
    disagreed = []
    for record in json.loads(TAU_BENCH.read_text("utf-8")):
        if record["info"]["reward_info"] is None or record["info"]["task"]["outputs"]:
            continue  # never graded, or graded on its words too
        calls = [
            call(
                made["function"]["name"],
                json.loads(made["function"]["arguments"]),
                answer["content"].startswith("Error"),
            )
            for asked, answer in zip(record["traj"], record["traj"][1:], strict=False)
            for made in asked.get("tool_calls") or ()
        ]
        wanted = [
            {"tool": action["name"], "arguments": action["kwargs"]} for action in record["info"]["task"]["actions"]
        ]
        if (not breaches({"exactly": wanted, "ignore": lookups}, turn(1, *calls))) != (record["reward"] == 1):
            disagreed.append((record["task_id"], record["trial"]))
    assert disagreed == [(5, 1)]  # which sends further arguments, that the benchmark's tool drops
