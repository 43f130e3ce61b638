"""The one rule for a failed tool call, as checks, evaluators and the judge each apply it."""

import pytest

from tests.grading.evaluators.subjects import only, run, subject
from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.core.transcript import Ending, Message, ToolCall, Turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.judge import turn_element, turn_prompt
from tokenfloor.grading.status import status_from_checks_and_verdict
from tokenfloor.grading.tool_calls import with_failures_flagged
from tokenfloor.spec.checks import parse_check
from tokenfloor.spec.suite import Judge

ONE_REFUND, NO_CALL = {"exactly": [{"tool": "refund", "arguments": {"order": 5}}]}, {"exactly": []}
STATED = {"starts_with": ["Fehler"], "contains": ['"code": 500']}


def refund(text=None, flag=None, order=5, hosted=False):
    call = ToolCall(id="c", name="refund", arguments={"order": order}, hosted=hosted)
    result = [] if text is None else [Message(role="tool", tool_call_id="c", text=text, is_error=flag)]
    return [Message(role="assistant", tool_calls=(call,)), *result]


def turn(*messages):
    return Turn(number=1, user="Refund it.", scripted=True, messages=messages)


def status(check, played, tool_errors=None):
    results = run_checks([parse_check(check)], [played], tool_errors)
    return status_from_checks_and_verdict(Ending(by="script", reason=""), results, None)[0]


@pytest.mark.parametrize(
    ("text", "flag", "rule", "failed", "certain"),
    [
        ("refunded", None, None, False, True),
        ("refunded", True, None, True, True),
        ("Error: down", None, None, True, False),
        ("Error: down", False, None, False, True),
        ('"Error: down"', None, None, True, False),
        ("requests.HTTPError: 502", None, None, True, False),
        ("Error executing tool refund: down", None, None, True, False),
        ("Terror: A Novel", None, None, False, True),
        ('{"error": "busy"}', None, None, True, False),
        ('{"error": null, "ok": true}', None, None, False, True),
        ('{"content": [], "isError": true}', None, None, True, True),
        ('{"status": "error"}', False, None, True, True),
        ('{"isError": false, "error": "the one you asked about"}', None, None, False, True),
        ("FEHLER 7", False, STATED, True, True),
        ('{"code": 500}', None, STATED, True, True),
        ("Error: down", None, STATED, False, True),
        ("Error: down", None, {"starts_with": []}, False, True),
        ('{"status": "error"}', None, {"ignore": ["refund"]}, False, True),
        ("no", True, {"ignore": ["refund"]}, True, True),
    ],
)
async def test_every_grader_agrees(text, flag, rule, failed, certain):
    played = turn(*refund(text, flag))
    conversation = subject(played, scenario={"tool_errors": rule})
    rule = conversation.scenario.tool_errors
    shown = turn_prompt(Judge(model="m", rubric="r"), conversation.scenario, [played]).messages[1].text
    assert ("<tool_error" in shown) == failed
    assert any(message.is_error for message in with_failures_flagged([played], rule)[0].messages) == failed
    assert (await run(only("tool_call_success"), conversation)).score == (not failed)
    assert status(ONE_REFUND, played, rule) == ("failed" if failed else "passed")
    assert status(NO_CALL, played, rule) == ("passed" if failed and certain else "failed")


@pytest.mark.parametrize(
    ("check", "messages", "expected"),
    [
        (ONE_REFUND, [*refund("Error: down"), *refund("done")], "passed"),
        (ONE_REFUND, refund("done", hosted=True), "passed"),
        (NO_CALL, refund("done", hosted=True), "failed"),
        (NO_CALL, refund(), "errored"),
        (ONE_REFUND, refund(), "errored"),
        (ONE_REFUND, [*refund("done"), *refund()], "errored"),
        (ONE_REFUND, refund(order=6), "failed"),  # whatever its result was
        (NO_CALL, [*refund(), *refund("done")], "failed"),
        (NO_CALL | {"ignore": "refund"}, refund(), "passed"),
    ],
)
def test_exactly_with_retries_hosted_calls_and_unseen_results(check, messages, expected):
    assert status(check, turn(*messages)) == expected


def test_a_result_may_come_after_another_call():
    first, result = refund("done")
    other = Message(role="assistant", tool_calls=(ToolCall(id="d", name="look", arguments={}),))
    assert status(ONE_REFUND | {"ignore": "look"}, turn(first, other, result)) == "passed"


def test_a_grader_is_shown_no_reasoning_and_only_the_kind_of_an_attachment():
    said = Message(role="assistant", text="Done.", reasoning="secret", native={"k": "secret"}, attachments=("image",))
    assert turn_element(turn(*refund("ok"), said)) == (
        '<turn number="1">\n<user>Refund it.</user>\n<tool_call name="refund">{"order": 5}</tool_call>\n'
        '<tool_result name="refund">ok</tool_result>\n<agent>Done.</agent>\n<attachment>image</attachment>\n</turn>'
    )


async def test_a_slow_pattern_errors_a_conversation_unless_it_has_failed(sandbox, redis_url):
    slow = {"matches": r"(?s)(.|..?|...?)+\1\1\1\1"}
    scenarios = [scripted("slow", checks=[slow]), scripted("wrong", checks=[slow, "contains never said"])]
    finished = await play(redis_url, config_for(sandbox()), suite_of(scenarios))
    assert {o.scenario: o.status for o in finished.outcomes()} == {"slow": "errored", "wrong": "failed"}
