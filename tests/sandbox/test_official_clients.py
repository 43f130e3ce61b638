"""The providers' own SDKs read the sandbox as they would the real thing."""

import json

import anthropic
import openai
import pytest

from tests.support.mock_provider import Answer, read_request
from tokenfloor.core.usage import Usage

HELLO = [{"role": "user", "content": "Hello"}]
BOOKING = Answer("Booking Tromsø now.", [("book_flight", {"price": 610})])
LONG = "x" * 7992  # 2,000 tokens with its role


@pytest.fixture
def chat():
    def create(provider, secret="sk-test", **fields):
        with openai.OpenAI(base_url=f"{provider.url}/v1", api_key=secret, max_retries=0) as client:
            fields = {"model": "m", "messages": HELLO} | fields
            if fields.pop("stream", False):
                with client.chat.completions.stream(**fields) as stream:
                    return stream.get_final_completion()
            return client.chat.completions.create(**fields)

    return create


@pytest.fixture
def messages():
    def create(provider, secret="sk-test", **fields):
        with anthropic.Anthropic(base_url=provider.url, api_key=secret, max_retries=0) as client:
            fields = {"model": "m", "messages": HELLO, "max_tokens": 100} | fields
            if fields.pop("stream", False):
                with client.messages.stream(**fields) as stream:
                    return stream.get_final_message()
            return client.messages.create(**fields)

    return create


def marked(text):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


@pytest.mark.parametrize("options", [{}, {"stream": True, "stream_options": {"include_usage": True}}])
def test_chat_carries_text_tool_calls_and_usage(sandbox, chat, options):
    provider = sandbox(respond=lambda body: BOOKING)
    reply = chat(provider, **options)
    (choice,) = reply.choices
    (call,) = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == (BOOKING.text, "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == BOOKING.tool_calls[0]
    told = Usage(input_tokens=reply.usage.prompt_tokens, output_tokens=reply.usage.completion_tokens)
    assert provider.books.usage == told == Usage(input_tokens=3, output_tokens=12)


def test_a_chat_stream_has_no_usage_unless_asked(sandbox, chat):
    assert chat(sandbox(), stream=True).usage is None


@pytest.mark.parametrize("stream", [False, True])
def test_messages_carry_text_tool_calls_and_usage(sandbox, messages, stream):
    reply = messages(sandbox(respond=lambda body: BOOKING), stream=stream)
    text, call = reply.content
    assert (text.text, reply.stop_reason) == (BOOKING.text, "tool_use")
    assert (call.name, call.input) == BOOKING.tool_calls[0]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (3, 12)


def test_a_tool_loop_reads_the_same_on_both_wires(sandbox, chat, messages):
    provider = sandbox(respond=lambda body: BOOKING)
    asked = chat(provider).choices[0].message
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "done"}
    chat(provider, messages=[*HELLO, asked, result])
    blocks = messages(provider).content
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": blocks[1].id, "content": "done"}]}
    messages(provider, messages=[*HELLO, {"role": "assistant", "content": blocks}, result])
    for call in provider.books.calls[1::2]:
        read = [(m.role, m.text, [c.arguments for c in m.tool_calls]) for m in read_request(call.body).messages]
        assert read == [("user", "Hello", []), ("assistant", BOOKING.text, [{"price": 610}]), ("tool", "done", [])]


def test_max_tokens_cuts_a_reply_off(sandbox, chat, messages):
    provider = sandbox(respond=lambda body: "one two three four")
    (choice,) = chat(provider, max_completion_tokens=2).choices
    assert (choice.message.content, choice.finish_reason) == ("one two ", "length")
    assert messages(provider, max_tokens=2).stop_reason == "max_tokens"


def test_a_wrong_secret_is_refused_and_openai_echoes_it(sandbox, chat, messages):
    provider = sandbox(secrets={"sk-right": "org"})
    with pytest.raises(openai.AuthenticationError, match="sk-wrong"):
        chat(provider, "sk-wrong")
    with pytest.raises(anthropic.AuthenticationError):
        messages(provider, "sk-wrong")
    messages(provider, "sk-right")
    assert [call.status for call in provider.books.calls] == [401, 401, 200]


def test_chat_charges_the_larger_of_prompt_and_cap_to_the_account(sandbox, chat):
    secrets = {"sk-1": "org-a", "sk-2": "org-a", "sk-3": "org-b"}
    provider = sandbox(tokens_per_minute=60, burst_seconds=1000, secrets=secrets)
    chat(provider, "sk-1", max_completion_tokens=900)
    with pytest.raises(openai.RateLimitError, match="Rate limit reached") as refused:
        chat(provider, "sk-2", max_completion_tokens=900)
    headers = refused.value.response.headers
    assert (headers["openai-organization"], headers["x-ratelimit-limit-tokens"]) == ("org-a", "60")
    assert int(headers["x-ratelimit-remaining-tokens"]) + int(headers["retry-after"]) == pytest.approx(900, abs=1)
    assert headers["x-ratelimit-reset-tokens"].startswith("14m")
    chat(provider, "sk-3", max_completion_tokens=900)
    assert [call.status for call in provider.books.calls] == [200, 429, 200]


def test_output_may_overdraw_and_later_calls_wait_for_the_debt(sandbox, messages):
    provider = sandbox(output_tokens_per_minute=60, respond=lambda body: "x" * 4000)
    messages(provider, max_tokens=2000)
    with pytest.raises(anthropic.RateLimitError, match="60 output tokens per minute") as refused:
        messages(provider)
    headers = refused.value.response.headers
    assert 880 < int(headers["retry-after"]) <= 940
    assert headers["anthropic-ratelimit-output-tokens-remaining"] == "0"


def test_a_request_beyond_the_whole_limit_is_given_no_time_to_retry(sandbox, chat, messages):
    provider = sandbox(tokens_per_minute=1000)
    with pytest.raises(openai.RateLimitError, match=r"Request too large.*Limit 1000, Requested 2000") as refused:
        chat(provider, messages=[{"role": "user", "content": LONG}])
    assert "retry-after" not in refused.value.response.headers
    with pytest.raises(anthropic.RateLimitError) as refused:
        messages(provider, system=LONG)
    assert "retry-after" not in refused.value.response.headers
    assert refused.value.response.headers["x-should-retry"] == "false"


@pytest.mark.parametrize(("caching", "cached"), [(True, 1920), (False, 0)])
def test_chat_caches_a_long_prefix_in_steps_and_still_counts_it(sandbox, chat, caching, cached):
    provider = sandbox(caching=caching)
    for words in ("Hello", "Howdy"):
        reply = chat(provider, messages=[{"role": "system", "content": LONG}, {"role": "user", "content": words}])
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (2003, cached)
    assert provider.books.calls[1].charged["tokens"] == 2003


@pytest.mark.parametrize(("reads_count", "charged"), [(None, 3), (True, 2003)])
def test_messages_cache_only_what_is_marked(sandbox, messages, reads_count, charged):
    provider = sandbox(cache_reads_count=reads_count)
    usages = [messages(provider, system=system).usage for system in (LONG, LONG, marked(LONG), marked(LONG))]
    split = [(u.input_tokens, u.cache_creation_input_tokens, u.cache_read_input_tokens) for u in usages]
    assert split == [(2003, 0, 0), (2003, 0, 0), (3, 2000, 0), (3, 0, 2000)]
    assert provider.books.calls[-1].charged["input_tokens"] == charged


def test_a_fifth_cache_marker_is_refused(sandbox, messages):
    with pytest.raises(anthropic.BadRequestError, match="maximum of 4"):
        messages(sandbox(), system=marked("a") * 5)
