import json

import pytest

from tests.reports.builders import PRICE_CHECK, booking, conversation_of
from tests.reports.commands import cli
from tokenfloor.archive import Archive, folder_of
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Ending, Message, ToolCall, Turn
from tokenfloor.grading.checks import run_checks
from tokenfloor.providers.formats.items import read_messages
from tokenfloor.providers.parsing import parse_as_written, parse_reply
from tokenfloor.reports.conversations import (
    MISSING_TRANSCRIPT,
    Listed,
    conversation_row,
    conversation_view,
    searched_text,
    texts_in,
)
from tokenfloor.spec.suite import Scenario
from tokenfloor_workers.agents.returned import read_returned

SCENARIO = Scenario(id="a", script={1: "Hello."}, checks=[PRICE_CHECK])
NUMBERS = '{"id": 1234567890123456789012, "fees": [1.10, 1e3, 0.1000000000000000055], "note": "2.50"}'


def view_of(outcome, turns):
    return conversation_view(Listed(0, "a", SCENARIO, outcome), turns)


def calls_in(view):
    return [step for turn in view["turns"] for step in turn["steps"] if step["kind"] == "call"]


@pytest.mark.parametrize(
    "message",
    [
        f'{{"role": "assistant", "content": [{{"type": "tool_use", "id": "c", "name": "f", "input": {NUMBERS}}}]}}',
        json.dumps({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": NUMBERS}}]}),
        json.dumps({"type": "function_call", "call_id": "c", "name": "f", "arguments": NUMBERS}),
    ],
)
def test_numbers_are_shown_as_they_were_sent_and_checked_by_value(message):
    turn = Turn(number=1, user="Hello.", scripted=True, messages=read_messages([parse_reply(message.encode())]))
    stored = Turn.model_validate_json(turn.compact_json())
    assert calls_in(view_of(None, [stored]))[0]["text"] == NUMBERS
    assert stored.tool_calls[0].arguments == json.loads(NUMBERS)


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_breach_is_on_the_call_that_caused_it(format_version):
    outcome, _, transcript = booking()
    if format_version == 1:
        outcome = Outcome.model_validate_json(outcome.compact_json().replace(',"call":7', ""))
        assert outcome.checks[0].breaches[0].call is None
    view = view_of(outcome, transcript.turns)
    assert [call["id"] for call in calls_in(view) if "breaches" in call] == ["turn-1-call-7"]
    assert view["problems"] == [{"text": "turn 1: book price 610.10 is above 600", "at": "turn-1-call-7"}]


def test_parallel_calls_hold_their_own_results_and_no_result_is_dropped():
    calls = [ToolCall(id=name, name=name, arguments={}) for name in "abc"]
    results = [("b", "Error: no"), ("a", '"\\u00e9 \\\\u00e9 \\u202e"'), ("z", "stray")]
    messages = [Message(role="assistant", tool_calls=calls)]
    messages += [Message(role="tool", tool_call_id=call, text=text) for call, text in results]
    _, *steps = view_of(None, [Turn(number=1, user="Hello.", scripted=True, messages=messages)])["turns"][0]["steps"]
    assert [step.get("result") for step in steps[:3]] == [
        {"text": '"é \\\\u00e9 \\u202e"'},
        {"text": "Error: no", "failed": True},
        None,
    ]
    assert steps[3] == {"kind": "result", "text": "stray"}


def test_a_traceback_stands_apart_from_its_first_line():
    outcome, _, transcript = conversation_of("a", "F", words="turn 2: the agent raised KeyError\nTraceback:\n  a.py")
    crashed = outcome.model_copy(update={"ending": Ending(by="agent_failure", reason=outcome.problems[0])})
    view = view_of(crashed, transcript.turns)
    assert view["problems"] == [{"text": "turn 2: the agent raised KeyError", "at": "turn-2"}]
    assert view["traceback"] == "Traceback:\n  a.py"


def test_no_turns_is_told_from_a_lost_transcript():
    def ended(by, reason):
        return view_of(
            conversation_of("a", scores=())[0].model_copy(update={"ending": Ending(by=by, reason=reason)}), []
        )

    assert ended("script", "the script was played to its end")["missing"] == MISSING_TRANSCRIPT
    assert "missing" in ended("user", "the user ended it at turn 12")
    assert "missing" not in ended("user", "the user ended it at turn 1")
    errored = ended("error", "the provider is down")  # as format 1 has it, without the turn
    assert "missing" not in errored and errored["turns"][0]["steps"][0]["text"] == "Hello."


def test_a_row_has_the_opening_words_where_there_is_no_goal():
    outcome, _, transcript = conversation_of("a", "F", scores=(5, 2, None), words="its recorded reward is 0")
    row = conversation_row(Listed(3, "a", SCENARIO, outcome), transcript.turns)
    assert (row["about"], row["squares"], row["score"], row["number"]) == ("a asks 1", "5x-", 3.5, 3)


def test_the_server_searches_the_words_that_a_report_does():
    def said(name):
        call = ToolCall(id=name, name=f"{name}-tool", arguments={f"{name}-key": 1})
        return [
            Message(role="assistant", text=name, reasoning=f"{name}-why", tool_calls=[call], attachments=[f"{name}-a"]),
            Message(role="tool", tool_call_id=name, text=f'"{name}-r\\u00c9sult"'),
        ]

    turn = Turn(
        number=1, user="Hi", scripted=True, output="out", before=said("b"), user_steps=said("u"), messages=said("m")
    )
    listed = Listed(0, "a", SCENARIO, conversation_of("a", "F", scores=(2,), broken=[1], tags=["tag"])[0])
    words = set(searched_text(listed, [turn]).split())
    assert words == set(" ".join(texts_in(conversation_view(listed, [turn]))).lower().split())
    assert {"m-why", '"u-résult"', "because", "out"} <= words


SENT = (
    '[{"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "book", "input": {"price": 610.10}}]},'
    '{"role": "tool", "tool_call_id": "c", "content": {"paid": 610.10}}, {"role": "assistant", "content": "Done."}]'
)


def assert_numbers_are_as_sent(turns):
    stored = [Turn.model_validate_json(turn.compact_json()) for turn in turns]
    (call,) = calls_in(view_of(None, stored))
    assert (call["text"], call["result"]["text"]) == ('{"price": 610.10}', '{"paid":610.10}')
    checks = Scenario(
        id="a", turns=1, checks=[PRICE_CHECK, {"exactly": [{"tool": "book", "arguments": {"price": 5}}]}]
    ).checks
    above, other = (breach.message for check in run_checks(checks, stored) for breach in check.breaches)
    assert "610.10 is above" in above and "is 610.10, not 5" in other


def test_an_own_agents_numbers_are_as_sent_in_calls_results_and_checks():
    messages = read_returned(parse_as_written(SENT), {}).messages
    assert_numbers_are_as_sent([Turn(number=1, user="Hello.", scripted=True, messages=messages)])


def test_an_imports_numbers_are_as_sent(tmp_path):
    (tmp_path / "chat.jsonl").write_text(f'{{"messages": [{{"role": "user", "content": "Hello."}}, {SENT[1:]}}}')
    assert cli(tmp_path, "import", "chat.jsonl", "--id", "r").status == 0
    assert_numbers_are_as_sent(next(Archive(folder_of("r")).transcripts()).turns)
