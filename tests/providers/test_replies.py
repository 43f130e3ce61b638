from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.builders import (
    ANTHROPIC,
    GEMINI,
    OPENAI,
    encoded,
    error,
    prompt,
    read_usage,
    sent,
    streamed_usage,
    user,
)
from tokenfloor.core.usage import Usage
from tokenfloor.providers.errors import classify_error
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.parsing import as_object, parse
from tokenfloor.providers.wire import UnreadableReply, read_output, read_reply


def reply_in(api, body):
    return read_reply(api, as_object(parse(body)), prompt(user("Go")))


def chat(finish="stop", **message):
    return reply_in("chat", b"\n " + encoded({"choices": [{"message": message, "finish_reason": finish}]}))


def call(arguments, **fields):
    return {"function": {"name": "book", "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 103}, Usage(input_tokens=9, output_tokens=94)),
        (
            {"prompt_tokens": 7, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 163}},
            Usage(input_tokens=170, cache_read_tokens=163, output_tokens=2),
        ),
        (
            {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 7, "cache_write_tokens": 7}},
            Usage(input_tokens=9, cache_read_tokens=7, cache_write_tokens=2),
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": -1}, None),
        (None, None),
    ],
)
def test_odd_usage(counts, expected):
    assert read_usage("chat", {"usage": counts}) == expected


COUNTS = {"prompt_tokens": 5, "completion_tokens": 2}


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("chat", [{"choices": []}, {"usage": COUNTS | {"completion_tokens": 1}}, {"usage": COUNTS}, {"usage": None}]),
        ("chat", [{"x_groq": {"usage": COUNTS}}]),
        (
            "responses",
            [{"response": {"usage": None}}, {"response": {"usage": {"input_tokens": 5, "output_tokens": 2}}}],
        ),
        (
            "messages",
            [
                {"message": {"usage": {"input_tokens": 5, "output_tokens": 1}}},
                {"usage": {"input_tokens": None, "output_tokens": 2}},
            ],
        ),
    ],
)
def test_streams_keep_the_newest_counts(api, events):
    assert streamed_usage(api, events) == Usage(input_tokens=5, output_tokens=2)


def test_embeddings_have_no_output():
    assert read_usage("embeddings", {"usage": {"prompt_tokens": 8, "total_tokens": 8}}) == Usage(input_tokens=8)


@pytest.mark.parametrize("written", ['{"price": 6', "[1]", '{"price": NaN}', "null", "[" * 5000])
def test_malformed_arguments_are_kept_as_written(written):
    (made,) = chat(tool_calls=[call(written, id="a")]).message.tool_calls
    assert (made.arguments, made.raw_arguments) == (None, written)


def test_every_call_gets_an_id_of_its_own():
    reply = chat(content=None, tool_calls=[call("", id="a"), call({"price": 1}, id="a"), call("{}")])
    assert reply.finish == "tool_calls"
    assert len({made.id for made in reply.message.tool_calls}) == 3
    assert [made.arguments for made in reply.message.tool_calls] == [{}, {"price": 1}, {}]


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("content_filter", "refusal"), ("content_filter: PROHIBITED_CONTENT", "refusal"), ("model_length", "length")],
)
def test_a_reply_that_was_stopped_needs_no_message(reason, finish):
    reply = chat(reason)
    assert reply.finish == reply.message.finish == finish


def test_a_refusal_in_the_models_own_words_is_speech():
    reply = chat(refusal="No.", tool_calls=[call("{}")])
    assert (reply.finish, reply.message.text, reply.message.tool_calls) == ("stop", "No.", ())


def test_tool_calls_beside_a_refusal_are_recorded_since_an_own_agent_may_make_them():
    document = {"choices": [{"message": {"refusal": "No.", "tool_calls": [call("{}")]}, "finish_reason": "tool_calls"}]}
    (message,) = read_output(format_of("chat"), document).messages
    assert (message.text, len(message.tool_calls)) == ("No.", 1)


@pytest.mark.parametrize(
    ("written", "stated", "finish"), [(64, {}, "length"), (63, {}, "stop"), (64, {"incomplete_details": None}, "stop")]
)
def test_a_response_that_fills_its_cap_was_cut_off_unless_the_server_can_say(written, stated, finish):
    output = [{"type": "message", "role": "assistant", "content": "The fare is"}]
    document = {"status": "completed", "output": output, "usage": {"input_tokens": 9, "output_tokens": written}}
    assert reply_in("responses", encoded(document | stated)).finish == finish


def test_a_refused_reply_makes_no_call():
    document = {"content": [{"type": "tool_use", "id": "a", "name": "book", "input": {}}], "stop_reason": "refusal"}
    reply = reply_in("messages", encoded(document))
    assert (reply.finish, reply.message.tool_calls) == ("refusal", ())


def test_compaction_is_added_to_the_totals():
    totals = {"input_tokens": 23_000, "output_tokens": 1000}
    steps = [{"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500}, {"type": "message"} | totals]
    usage = read_usage("messages", {"usage": totals | {"iterations": steps}})
    assert usage == Usage(input_tokens=203_000, output_tokens=4500)


def test_output_that_failed_its_schema_is_discarded():
    document = {"content": [{"type": "text", "text": '{"score": 4}'}], "stop_reason": "schema_enforcement_failed"}
    assert reply_in("messages", encoded(document)).message.text == ""


def test_thinking_goes_back_untouched_and_only_to_its_own_api():
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "text", "text": "Booking."},
        {"type": "tool_use", "id": "a", "name": "book", "input": {}},
    ]
    message = reply_in("messages", encoded({"content": blocks})).message
    assert message.text == "Booking."
    sent(ANTHROPIC, prompt(user("Go"), message))  # a cache marker must not stick to the stored blocks
    assert sent(ANTHROPIC, prompt(user("Go"), message, user("On")))["messages"][1]["content"] == blocks
    assert "Hm." not in str(sent(OPENAI, prompt(user("Go"), message)))


def test_geminis_thought_signature_goes_back_with_its_call():
    signature = {"google": {"thought_signature": "sig"}}
    message = chat(tool_calls=[call("{}", id="", extra_content=signature)]).message
    assert sent(GEMINI, prompt(user("Go"), message))["messages"][-1]["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize("body", [b"", b"<html>", b"\xff", b"[]", b'{"choices": []}', error("Overloaded")])
def test_a_200_without_a_reply_is_unreadable_and_retried(api, body):
    with pytest.raises(UnreadableReply):
        reply_in(api, body)
    assert classify_error(OPENAI, 200, {}, body).action == "retry"


FIELDS = st.sampled_from(["text", "type", "id", "name", "function", "arguments", "input", "message", "code", "details"])
RUBBISH = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "text", "tool_use", "thinking"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(RUBBISH)
def test_any_shape_is_read_or_refused_by_name(value):
    message = {"content": value, "tool_calls": [value], "refusal": value}
    body = encoded(
        {"choices": [{"message": message, "finish_reason": value}], "content": [value], "usage": value}
        | {"output": [value]}
    )
    for api in ("chat", "messages", "responses"):
        with suppress(UnreadableReply):
            assert reply_in(api, body).message.role == "assistant"
    assert classify_error(OPENAI, 429, {}, encoded({"error": value})).action == "wait"


def test_deepseeks_cache_hits_are_read():
    counts = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 6}
    assert read_usage("chat", {"usage": counts}) == Usage(input_tokens=9, cache_read_tokens=6, output_tokens=2)
