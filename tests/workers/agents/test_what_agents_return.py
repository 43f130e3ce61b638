import pytest

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.transcript import Turn
from tokenfloor_workers.agents.returned import InvalidAgentReply, read_returned

CALL = {"name": "track", "arguments": '{"id": 7}'}
CHAT = [
    {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "type": "function", "function": CALL}]},
    {"role": "tool", "tool_call_id": "c", "content": "Ghent"},
    {"role": "assistant", "content": "Found."},
]
MESSAGES = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "track", "input": {"id": 7}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Ghent"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Found."}]},
]
RESPONSES = [
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "c", **CALL},
    {"type": "function_call_output", "call_id": "c", "output": "Ghent"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Found."}]},
]


@pytest.mark.parametrize("written", [CHAT, MESSAGES, RESPONSES])
def test_each_api_s_messages_tell_the_same_story(written):
    returned = read_returned(written, {})
    turn = Turn(number=1, user="", scripted=True, messages=returned.messages)
    [call] = turn.tool_calls
    assert (call.name, call.arguments, turn.result_of(call).text, turn.reply) == ("track", {"id": 7}, "Ghent", "Found.")
    assert returned.written == written


@pytest.mark.parametrize(
    "value",
    [
        None,
        [],
        ["text"],
        {"answer": "text"},
        [{"role": "user", "content": "The whole history."}, *CHAT],
        {"role": "assistant", "content": 7},
        {"role": "assistant", "tool_calls": [{"name": "track"}]},
        {"reply": "text", "state": []},
        {"reply": "text", "stat": {}},
        {"reply": "text", "usage": {"total_tokens": 9}},
        {"reply": "text", "usage": {"input_tokens": -1, "output_tokens": 1}},
    ],
)
def test_anything_else_is_invalid(value):
    with pytest.raises(InvalidAgentReply, match=r"^returned "):
        read_returned(value, {})


def test_a_part_that_we_do_not_know_is_an_error_and_no_failure():
    with pytest.raises(CallFailed, match="'hologram_call'"):
        read_returned([{"type": "hologram_call"}, *CHAT], {})
