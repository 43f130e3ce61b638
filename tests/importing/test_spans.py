"""OpenTelemetry GenAI spans."""

import json

import pytest

from tokenfloor.core.errors import InputError


def says(role, words):
    return {"role": role, "parts": [{"type": "text", "content": words}]}


ASK, ANSWER = says("user", "Is room 4 free?"), says("assistant", "Yes.")
THANKS, BYE = says("user", "Thanks."), says("assistant", "Bye.")
CALL = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "look", "arguments": {"room": 4}}]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "down"}]}
FAILED = {"status": {"code": 2, "message": "down"}}
WHOLE = [("Is room 4 free?", "Yes.", ["look"]), ("Thanks.", "Bye.", [])]


def typed(value):
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value)}


def attributes(values):
    return [{"key": f"gen_ai.{name}", "value": typed(value)} for name, value in values.items() if value is not None]


def span(second, values, trace="t", parent="", seconds=0.5, **fields):
    times = {"startTimeUnixNano": str(second * 10**9), "endTimeUnixNano": str(int((second + seconds) * 10**9))}
    ids = {"traceId": trace, "spanId": f"s{second}", "parentSpanId": parent}
    return ids | times | {"attributes": attributes(values)} | fields


def chat(second, sent, reply, conversation=None, operation="chat", system=None, **fields):
    values = {"operation.name": operation, "conversation.id": conversation, "system_instructions": system}
    messages = {"input.messages": sent, "output.messages": reply and [reply]}
    return span(second, values | messages | {"usage.input_tokens": 100, "usage.output_tokens": 5}, **fields)


def tool(second, call_id="c", **fields):
    return span(second, {"operation.name": "execute_tool", "tool.name": "look", "tool.call.id": call_id}, **fields)


def otlp(*spans):
    return "\n".join(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [each]}]}]}) for each in spans)


def read(run):
    return {
        each.conversation: [(t.user, t.reply, [call.name for call in t.tool_calls]) for t in each.turns]
        for each in run.transcripts()
    }


@pytest.mark.parametrize(
    ("conversation", "second_input", "third_input"),
    [
        ("a", [ASK, CALL, RESULT], [ASK, CALL, RESULT, ANSWER, THANKS]),
        (None, [ASK, CALL, RESULT], [ASK, CALL, RESULT, ANSWER, THANKS]),
        ("a", [ASK, CALL, RESULT], [says("user", "A summary."), ANSWER, THANKS]),
        ("a", [RESULT], [THANKS]),
    ],
    ids=["whole history", "no id", "summary", "history kept by the server"],
)
def test_calls_are_joined_and_nothing_is_repeated(imported, conversation, second_input, third_input):
    thought = CALL | {"parts": [{"type": "reasoning", "content": "Hm."}, *CALL["parts"]]}
    spans = [
        chat(0, [ASK], ANSWER, conversation, "invoke_agent", seconds=4),
        chat(1, [ASK], thought, conversation, parent="s0"),
        tool(2, parent="s0", **FAILED),
        chat(3, second_input, ANSWER | {"finish_reason": "stop"}, conversation, parent="s0"),
        chat(5, third_input, BYE, conversation, trace="later"),
    ]
    run = imported(otlp(*reversed(spans), spans[1]))
    assert list(read(run).values()) == [WHOLE]
    turn = next(run.transcripts()).turns[0]
    assert (turn.result_of(turn.tool_calls[0]).is_error, turn.messages[-1].finish) == (True, "stop")
    assert run.summary.usage.input_tokens == 300


def test_conversations_that_begin_alike_stay_apart(imported):
    firsts = [chat(n, [ASK], ANSWER, trace=str(n)) for n in (0, 1)]
    seconds = [chat(n, [ASK, ANSWER, THANKS], BYE, trace=str(n)) for n in (2, 3)]
    assert [len(turns) for turns in read(imported(otlp(*firsts, *seconds))).values()] == [2, 2]


def test_a_call_that_only_its_tool_span_records_is_kept(imported):
    agent = chat(0, [ASK], ANSWER, "a", "invoke_agent", seconds=4)
    inside_the_tool = chat(2, [THANKS], BYE, parent="s1")
    run = imported(otlp(agent, tool(1, call_id=None, parent="s0"), inside_the_tool))
    assert read(run) == {"a": WHOLE[:1]}


def test_a_side_call_is_not_the_agents_speech(imported):
    title = chat(1, [says("user", "Name this chat.")], says("assistant", "Rooms"), "a", system=THANKS["parts"])
    run = imported(otlp(chat(0, [ASK], ANSWER, "a"), title, chat(2, [ASK, ANSWER, THANKS], BYE, "a")))
    assert {name: [reply for _, reply, _ in turns] for name, turns in read(run).items()} == {
        "a": ["Yes.", "Bye."],
        "a-2": ["Rooms"],
    }


def test_a_failed_call_is_an_error_unless_it_was_tried_again(imported):
    passed = [{"name": "gen_ai.evaluation.result", "attributes": attributes({"evaluation.score.label": "pass"})}]
    failures = [chat(0, [ASK], None, name, trace=name, events=passed, **FAILED) for name in "ab"]
    run = imported(otlp(*failures, chat(1, [ASK], ANSWER, "b", trace="b")))
    assert {outcome.conversation: outcome.status for outcome in run.outcomes} == {"a": "errored", "b": "passed"}
    assert read(run)["b"] == [("Is room 4 free?", "Yes.", [])]


def test_an_agent_that_crashed_after_its_last_call_is_an_error(imported):
    run = imported(otlp(span(0, {}, seconds=4, **FAILED), chat(1, [ASK], CALL, parent="s0")))
    assert [(o.status, o.problems) for o in run.outcomes] == [("errored", ("it ended in an error: down",))]


@pytest.mark.parametrize(
    ("broken", "said"),
    [
        (chat(1, None, None), "has no `gen_ai.input.messages`"),
        (chat(1, json.dumps([ASK])[:30], ANSWER), "length limit"),
        (chat(1, [ASK], {"role": "assistant", "parts": [{"type": "hologram"}]}), "unknown type 'hologram'"),
    ],
)
def test_a_span_that_cannot_be_read_is_refused(imported, broken, said):
    with pytest.raises(InputError, match=f"chats.json:2: span s1 .*{said}"):
        imported(otlp(chat(0, [ASK], ANSWER), broken))
