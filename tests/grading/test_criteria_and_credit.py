"""Criteria as a list, partial credit, and text checks on a tool's arguments."""

import json

import pytest

from tests.support.books import calls_by
from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.core.prompt import Reply
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.checks import end_state_result, run_checks
from tokenfloor.grading.judge import read_verdict
from tokenfloor.spec.checks import PythonCheck, parse_check

CRITERIA = ["Asks first.", "Gives the price."]
YES, NO = {"reason": "It did.", "verdict": "pass"}, {"reason": "No price.", "verdict": "fail"}


def answer(criteria, verdict="pass"):
    return json.dumps({"criteria": criteria, "reason": "Helpful on the whole.", "score": 4, "verdict": verdict})


@pytest.mark.parametrize(
    ("given", "passed", "met"),
    [
        ({"criterion_1": YES, "criterion_2": YES}, True, [True, True]),
        ({"criterion_2": NO, "criterion_1": YES}, False, [True, False]),
        ([{"met": True}, {"met": False}], False, [True, False]),
        ([NO | {"number": 2}, YES | {"number": 1}], False, [True, False]),
        ([YES | {"number": 1}, YES | {"number": 1}], None, []),
        ({"criterion_1": YES}, None, []),
        ([YES], None, []),
        (None, None, []),
    ],
)
def test_a_pass_needs_a_result_for_each_criterion_and_each_met(given, passed, met):
    verdict = read_verdict(Reply(message=Message(role="assistant", text=answer(given)), usage=None), criteria=CRITERIA)
    assert (verdict.passed, [each.met for each in verdict.criteria]) == (passed, met)


async def test_one_call_judges_every_criterion(sandbox, redis_url):
    judged = answer({"criterion_1": YES, "criterion_2": NO})
    provider = sandbox(respond=lambda body: judged if body["model"] == "judge" else None)
    suite = suite_of([scripted("a", criteria=CRITERIA[1:])], judge={"model": "judge", "rubric": "Be fair."})
    (outcome,) = (
        await play(redis_url, config_for(provider), suite | {"defaults": {"criteria": CRITERIA[:1]}})
    ).outcomes()

    assert outcome.problems == ("the judge: not met: Gives the price. (No price.)",)
    (call,) = calls_by("judge", provider)
    assert call.body["response_format"]["json_schema"]["schema"]["properties"]["criteria"]["required"] == [
        "criterion_1",
        "criterion_2",
    ]


@pytest.mark.parametrize(
    ("value", "score", "holds"),
    [(True, None, True), (False, None, False), (0.7 + 0.1, 0.8, True), (0, 0, False), ({"score": 0.5}, 0.5, False)],
)
def test_partial_credit_holds_from_the_pass_score(value, score, holds):
    result = end_state_result(PythonCheck(python="a:b", pass_score=0.8), value)
    assert (result.score, not result.breaches) == (score, holds)


@pytest.mark.parametrize("value", [2, -1, "", [], {"score": True}, {"score": "1"}, {"score": 1, "passed": False}])
def test_any_other_value_is_no_result(value):
    assert end_state_result(PythonCheck(python="a:b"), value) is None


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ("send note contains it's LATE", None),
        ("send note contains early", 'does not contain "early"'),
        ("send note lacks late", 'contains "late"'),
        (r"send note matches A-\d$", None),
        ("send note matches ^A", 'does not match "^A"'),
        ("send count lacks 4", "is not text"),
        ({"tool": "send", "argument": "nothing", "lacks": "x"}, "is missing"),
    ],
)
def test_text_checks_on_an_argument(check, problem):
    call = ToolCall(id="1", name="send", arguments={"note": "It\u2019s late: A-1", "count": 3})
    turn = Turn(number=1, user="Hi", scripted=True, messages=(Message(role="assistant", tool_calls=(call,)),))
    (result,) = run_checks([parse_check(check)], [turn])
    assert [breach.message.endswith(problem) for breach in result.breaches] == ([True] if problem else [])
