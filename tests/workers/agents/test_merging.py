import pytest

from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor_workers.agents.returned import merge, with_finish

DONE = Message(role="assistant", text="Done.")


def step(name, call_id=None, hosted=False, result=True):
    call = ToolCall(id=call_id or name, name=name, arguments={}, hosted=hosted)
    answer = Message(role="tool", tool_call_id=call.id, text=f"{name} ran")
    return [Message(role="assistant", tool_calls=(call,)), *([answer] if result else [])]


@pytest.mark.parametrize(
    "returned",
    [
        [],
        step("refund"),
        step("search", hosted=True),
        step("search", hosted=True, result=False) + step("refund"),
        step("search", "mine-1") + step("refund", "mine-2") + step("mail", hosted=True),
    ],
)
def test_each_call_counts_once_in_order_and_with_its_result(returned):
    seen = step("search", hosted=True) + step("refund") + step("mail", hosted=True)
    story = [message.text or message.tool_calls[0].name for message in merge([*returned, DONE], seen)]
    assert story == ["search", "search ran", "refund", "refund ran", "mail", "mail ran", "Done."]


def test_an_agent_that_returns_its_own_calls_may_leave_out_only_those_with_no_result():
    returned = [*step("look_up"), DONE]
    assert merge(returned, step("route_to_clerk", result=False) + step("look_up")) == returned
    assert merge(returned, step("refund") + step("look_up")) == step("refund") + returned


def test_a_call_that_is_returned_with_another_id_and_default_arguments_counts_once():
    call = ToolCall(id="mine", name="refund", arguments={"notify": True})
    returned = [Message(role="assistant", tool_calls=(call,)), step("refund", "mine")[1], DONE]
    assert merge(returned, step("refund")) == returned


@pytest.mark.parametrize(
    ("replies", "finish"),
    [
        ([], None),
        ([("", "tool_calls"), ("**Done.", "length")], "length"),
        ([("Done.", "stop"), ("Y", "length")], "stop"),
        ([("Done.", "length"), ("safe", "stop")], "length"),
    ],
)
def test_the_answer_has_the_finish_of_the_reply_that_it_came_from(replies, finish):
    assert with_finish([*step("refund"), DONE], replies)[-1].finish == finish


@pytest.mark.parametrize(
    ("answer", "replies", "finish"),
    [
        ("It is safe to send the - Ada", [("It is safe to send the", "length"), ("safe", "stop")], "length"),
        ("Your refund is sent. - Ada", [("Your refund is sent.", "stop"), ("Y", "length")], "stop"),
        ("Your refund is sent.", [('{"say": "Your refund is sent."}', "stop"), ("Y", "length")], "stop"),
        ("Your refund is on its way.", [("Your refund is on its", "length"), ("way.", "stop")], "stop"),
        ("Your refund is on its", [("refund", "stop"), ("Your **refund** is on its", "length")], "length"),
    ],
)
def test_an_answer_that_the_agent_reworked_has_the_finish_of_its_source(answer, replies, finish):
    assert with_finish([Message(role="assistant", text=answer)], replies)[-1].finish == finish
