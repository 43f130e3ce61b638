"""What a reply's model gets back of it in later requests, and on which API."""

import pytest

from tests.providers.builders import (
    ANTHROPIC,
    AZURE,
    BOOK,
    LOCAL,
    OPENAI,
    error,
    key,
    model,
    prompt,
    sent,
    user,
)
from tokenfloor.core.transcript import Message
from tokenfloor.providers.errors import read_provider_error
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.wire import api_for, read_reply
from tokenfloor.providers.workarounds import NO_ENCRYPTED_REASONING, USE_CHAT, USE_RESPONSES

OPENROUTER = key("openai", "https://openrouter.ai/api/v1", env="KEY")
MISTRAL = key("openai", "https://api.mistral.ai/v1", env="KEY")
RESPONSES = model("gpt-5-mini", api="responses")
SEALED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "book", "arguments": "{}"}


def response(*output):
    return read_reply("responses", {"status": "completed", "output": list(output)}, prompt()).message


def completion(asked, **message):
    return read_reply("chat", {"choices": [{"message": message, "finish_reason": "stop"}]}, asked).message


@pytest.mark.parametrize(
    ("on", "stated", "params", "workarounds", "api"),
    [
        (OPENAI, None, {}, (), "responses"),
        (AZURE, None, {"reasoning_effort": "low"}, (), "responses"),
        (OPENAI, None, {"seed": 1}, (), "chat"),
        (OPENAI, None, {}, [USE_CHAT], "chat"),
        (OPENAI, "chat", {}, [USE_RESPONSES], "chat"),
        (LOCAL, None, {}, (), "chat"),
        (LOCAL, "responses", {}, (), "responses"),
        (LOCAL, None, {}, [USE_CHAT, USE_RESPONSES], "responses"),
        (ANTHROPIC, None, {}, [USE_CHAT], "messages"),
    ],
)
def test_which_api_is_used(on, stated, params, workarounds, api):
    assert api_for(on, model(api=stated), params, frozenset(workarounds)) == api


@pytest.mark.parametrize(
    ("api", "status", "body", "workaround"),
    [
        ("chat", 400, error("To use function tools, use /v1/responses."), USE_RESPONSES),
        ("chat", 404, error("This model is only supported in v1/responses."), USE_RESPONSES),
        ("responses", 400, error("Model 'm' is not supported with the Responses API.", param="model"), USE_CHAT),
        ("responses", 401, error("Missing scopes: api.responses.write."), USE_CHAT),
        ("responses", 404, error("Resource not found", code="404"), USE_CHAT),
        ("responses", 404, error("No such deployment.", code="DeploymentNotFound"), None),
        ("responses", 400, error("'temperature' is not supported with this model.", param="temperature"), None),
        ("responses", 400, error("Encrypted content is not supported.", param="include"), NO_ENCRYPTED_REASONING),
    ],
)
def test_a_refusal_that_names_the_other_api(api, status, body, workaround):
    assert format_of(api).workaround_for(status, read_provider_error(body)) == workaround


def test_responses_stores_nothing_and_sends_reasoning_back():
    result = Message(role="tool", tool_call_id="c", text="Booked")
    body = sent(OPENAI, prompt(user("Go"), response(SEALED, CALL), result, tools=(BOOK,)), RESPONSES)
    assert (body["store"], body["include"], body["max_output_tokens"]) == (False, ["reasoning.encrypted_content"], 64)
    assert body["tools"][0]["strict"] is False
    assert body["input"][2:] == [SEALED, CALL, {"type": "function_call_output", "call_id": "c", "output": "Booked"}]


def test_reasoning_that_the_provider_would_refuse_is_left_out():
    unsealed = response({"type": "reasoning", "id": "rs_1", "summary": []}, CALL)
    items = sent(OPENAI, prompt(user("Go"), response(SEALED), user("Well?"), unsealed), RESPONSES)["input"]
    assert [item.get("type") for item in items] == [None, None, None, "function_call"]
    assert "id" not in items[-1]


def test_params_of_chat_completions_are_translated():
    params = {
        "reasoning_effort": "low",
        "verbosity": "high",
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
        "tool_choice": {"type": "function", "function": {"name": "book"}},
    }
    body = sent(OPENAI, prompt(params=params), RESPONSES)
    assert body["reasoning"] == {"effort": "low"}
    assert body["text"] == {"verbosity": "high", "format": {"type": "json_schema", "name": "a", "schema": {}}}
    assert body["tool_choice"] == {"type": "function", "name": "book"}
    assert body.keys().isdisjoint({"reasoning_effort", "verbosity", "response_format"})


def test_with_tools_every_earlier_reply_brings_its_reasoning_content():
    history = (user("Go"), completion(prompt(), content="Where to?", reasoning_content="Hm."), user("Oslo"))
    assert sent(LOCAL, prompt(*history, tools=(BOOK,)))["messages"][2]["reasoning_content"] == "Hm."
    assert "Hm." not in str(sent(LOCAL, prompt(*history)))


def test_signed_thinking_goes_back_only_after_the_history_that_it_followed():
    def answered(*history):
        blocks = [{"type": "thinking", "thinking": "", "signature": history[-1].text}, {"type": "text", "text": "Ok"}]
        return [*history, read_reply("messages", {"content": blocks}, prompt(*history)).message]

    def signatures(*history):
        blocks = [block for message in sent(ANTHROPIC, prompt(*history))["messages"] for block in message["content"]]
        return [block["signature"] for block in blocks if block["type"] == "thinking"]

    two_turns = answered(*answered(user("1")), user("2"))
    assert signatures(*two_turns, user("3")) == ["1", "2"]
    windowed = answered(*two_turns[2:], user("3"))
    assert signatures(*windowed, user("4")) == ["3"]
    assert signatures(*windowed[2:], user("4")) == []


def test_thinking_of_format_1_goes_back_until_its_signature_is_refused():
    blocks = [{"type": "thinking", "thinking": "", "signature": "old"}, {"type": "text", "text": "Ok"}]
    asked = prompt(user("2"), Message(role="assistant", text="Ok", native={"messages": blocks}), user("3"))
    assert sent(ANTHROPIC, asked)["messages"][1]["content"] == blocks
    refusal = read_provider_error(error("messages.1.content.0: Invalid `signature` in `thinking` block."))
    cured = sent(ANTHROPIC, asked, workarounds=[format_of("messages").workaround_for(400, refusal)])
    assert cured["messages"][1]["content"] == blocks[1:]


def test_claude_on_openrouter_gets_cache_marks_and_its_signed_reasoning():
    claude, first = model("anthropic/claude-sonnet-5"), prompt(user("Go"), tools=(BOOK,))
    details = [{"type": "reasoning.text", "text": "Hm.", "signature": "sig"}]
    reply = completion(first, content="Where to?", reasoning_details=details)
    messages = sent(OPENROUTER, prompt(user("Go"), reply, user("Oslo"), tools=(BOOK,)), claude)["messages"]
    assert ["cache_control" in str(message) for message in messages] == [True, False, False, True]
    assert messages[2]["reasoning_details"] == details
    assert "sig" not in str(sent(OPENROUTER, prompt(user("Summary"), reply, tools=(BOOK,)), claude))
    assert "cache_control" not in str(sent(OPENROUTER, first, model("qwen/qwen3")))


def test_mistral_gets_no_empty_assistant_message():
    asked = prompt(user("Go"), Message(role="assistant"), user("Well?"))
    assert sent(MISTRAL, asked)["messages"][2]["content"]


def test_hosted_calls_are_recorded_and_go_back_as_they_came():
    blocks = [
        {"type": "mcp_tool_use", "id": "m", "name": "close", "input": {}},
        {"type": "mcp_tool_result", "tool_use_id": "m", "content": "Closed"},
        {"type": "text", "text": "Done."},
    ]
    reply = read_reply("messages", {"content": blocks, "stop_reason": "end_turn"}, prompt())
    assert (reply.finish, reply.message.tool_calls, reply.hosted[0].tool_calls[0].name) == ("stop", (), "close")
    messages = sent(ANTHROPIC, prompt(user("Hi"), *reply.hosted, reply.message, user("Thanks")))["messages"]
    assert (len(messages), messages[1]["content"]) == (3, blocks)
