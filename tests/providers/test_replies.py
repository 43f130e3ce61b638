from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.providers.builders import ANTHROPIC, GEMINI, OPENAI, encoded, error, prompt, sent, streamed_usage, user
from tokenfloor.core.usage import Usage
from tokenfloor.providers.refusals import classify
from tokenfloor.providers.usage import read_usage
from tokenfloor.providers.wire import UnreadableReply, is_billed, read_reply


def chat(finish="stop", **message):
    return read_reply("chat", b"\n " + encoded({"choices": [{"message": message, "finish_reason": finish}]}))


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


def test_filters_and_refusals():
    assert chat("content_filter").finish == chat(refusal="No.").finish == "refusal"
    assert chat("length", content=None).finish == "length"
    refused = read_reply("messages", encoded({"content": [], "stop_reason": "refusal", "usage": {"input_tokens": 9}}))
    assert (refused.finish, refused.usage.input_tokens, is_billed("messages", refused)) == ("refusal", 9, False)
    assert is_billed("chat", chat("content_filter"))


def test_output_that_failed_its_schema_is_discarded():
    document = {"content": [{"type": "text", "text": '{"score": 4}'}], "stop_reason": "schema_enforcement_failed"}
    assert read_reply("messages", encoded(document)).message.text == ""


def test_thinking_goes_back_untouched_and_only_to_its_own_api():
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
        {"type": "text", "text": "Booking."},
        {"type": "tool_use", "id": "a", "name": "book", "input": {}},
    ]
    message = read_reply("messages", encoded({"content": blocks})).message
    assert message.text == "Booking."
    sent(ANTHROPIC, prompt(user("Go"), message))  # a cache marker must not stick to the stored blocks
    assert sent(ANTHROPIC, prompt(user("Go"), message, user("On")))["messages"][1]["content"] == blocks
    assert "Hm." not in str(sent(OPENAI, prompt(user("Go"), message)))


def test_geminis_thought_signature_goes_back_with_its_call():
    signature = {"google": {"thought_signature": "sig"}}
    message = chat(tool_calls=[call("{}", id="", extra_content=signature)]).message
    assert sent(GEMINI, prompt(user("Go"), message))["messages"][-1]["tool_calls"][0]["extra_content"] == signature


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize("body", [b"", b"<html>", b"\xff", b"[]", b'{"choices": []}', error("Overloaded")])
def test_a_200_without_a_reply_is_unreadable_and_retried(api, body):
    with pytest.raises(UnreadableReply):
        read_reply(api, body)
    assert classify(OPENAI, 200, {}, body).action == "retry"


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
    body = encoded({"choices": [{"message": message, "finish_reason": value}], "content": [value], "usage": value})
    for api in ("chat", "messages"):
        with suppress(UnreadableReply):
            assert read_reply(api, body).message.role == "assistant"
    assert classify(OPENAI, 429, {}, encoded({"error": value})).action == "wait"


def test_deepseeks_cache_hits_are_read():
    counts = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 6}
    assert read_usage("chat", {"usage": counts}) == Usage(input_tokens=9, cache_read_tokens=6, output_tokens=2)
