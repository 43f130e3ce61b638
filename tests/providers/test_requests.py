import json
from collections.abc import Iterable

import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from tests.providers.builders import ANTHROPIC, AZURE, BOOK, LOCAL, OPENAI, error, key, model, prompt, sent, user
from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor.providers.wire import auth_headers, build_request, url_of
from tokenfloor.providers.workarounds import workaround_for
from tokenfloor.spec.config import Key
from tokenfloor.vendors import COMPATIBLE, vendor_of

SCHEMA = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
CALLS = (
    ToolCall(id="a", name="book", arguments={"price": 610}),
    ToolCall(id="b", name="book", arguments=None, raw_arguments='{"pri'),
)
HISTORY = (
    user("To Kraków, for €600"),
    Message(role="assistant", tool_calls=CALLS),
    Message(role="tool", text="booked", tool_call_id="a"),
    Message(role="tool", text="not JSON", tool_call_id="b", is_error=True),
    Message(role="assistant", text=" "),
    user("Hello?"),
    user("Anyone?"),
)


def spelled_out(value):
    """The SDKs' lists are validated only as they are read."""
    if isinstance(value, dict):
        return {name: spelled_out(item) for name, item in value.items()}
    return (
        [spelled_out(item) for item in value] if isinstance(value, Iterable) and not isinstance(value, str) else value
    )


@pytest.mark.parametrize(
    ("on", "chosen", "shape"),
    [
        (OPENAI, model("gpt-4o", api="chat"), CompletionCreateParamsNonStreaming),
        (OPENAI, model("gpt-5.6", api="chat"), CompletionCreateParamsNonStreaming),
        (OPENAI, model("gpt-4o"), ResponseCreateParamsNonStreaming),
        (OPENAI, model("gpt-5.6"), ResponseCreateParamsNonStreaming),
        (LOCAL, model("llama"), CompletionCreateParamsNonStreaming),
        (ANTHROPIC, model("claude-sonnet-5"), MessageCreateParamsNonStreaming),
    ],
)
def test_bodies_fit_the_official_types(on, chosen, shape):
    body = sent(on, prompt(*HISTORY, tools=(BOOK,), schema=SCHEMA), chosen)
    adapter = TypeAdapter(shape)
    assert spelled_out(adapter.validate_python(body)) == body  # a field that the SDK lacks would be dropped


def test_chat_joins_user_messages_and_sends_only_valid_arguments():
    messages = sent(LOCAL, prompt(*HISTORY))["messages"]
    assert [m["role"] for m in messages] == ["system", "user", "assistant", "tool", "tool", "assistant", "user"]
    assert messages[-1]["content"] == "Hello?\n\nAnyone?"
    arguments = [json.loads(call["function"]["arguments"]) for call in messages[2]["tool_calls"]]
    assert arguments == [{"price": 610}, {"invalid_json": '{"pri'}]


def test_anthropic_groups_results_and_leaves_out_a_silent_assistant():
    messages = sent(ANTHROPIC, prompt(*HISTORY))["messages"]
    assert [[block["type"] for block in m["content"]] for m in messages] == [
        ["text"],
        ["tool_use", "tool_use"],
        ["tool_result", "tool_result"],
        ["text"],
        ["text"],
    ]
    assert messages[2]["content"][1]["is_error"] is True


def marked(body, marker):
    contents = [body.get("system", []), *(message["content"] for message in body.get("messages") or body["input"])]
    return [block["text"] for content in contents for block in content if marker in block]


@pytest.mark.parametrize(("passing", "expected"), [(0, ["c"]), (1, ["b"]), (3, []), (9, [])])
def test_anthropic_caches_the_prefix_and_what_will_be_repeated(passing, expected):
    body = sent(ANTHROPIC, prompt(*map(user, "abc"), system="S", passing_messages=passing))
    assert marked(body, "cache_control") == ["S", *expected]


def test_tools_are_the_prefix_when_there_is_no_system_prompt():
    body = sent(ANTHROPIC, prompt(system="", tools=(BOOK,)))
    assert "system" not in body
    assert "cache_control" in body["tools"][-1]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_models_that_bill_cache_writes_do_not_store_the_tail(api):
    asked = prompt(*map(user, "abc"), system="S", passing_messages=1)
    body = sent(OPENAI, asked, model("gpt-5.6", api=api))
    assert body["prompt_cache_options"] == {"mode": "explicit"}
    assert marked(body, "prompt_cache_breakpoint") == ["S", "a", "b"]
    for on, name in ((OPENAI, "gpt-5.2"), (AZURE, "gpt-35-turbo"), (LOCAL, "gpt-5.6")):
        assert "prompt_cache" not in json.dumps(sent(on, asked, model(name)))


def test_caching_can_be_turned_off():
    assert "cache_control" not in json.dumps(sent(ANTHROPIC, prompt(), model(cache=False)))
    assert "breakpoint" not in json.dumps(sent(OPENAI, prompt(), model("gpt-5.6", cache=False)))


@pytest.mark.parametrize(
    ("on", "name"),
    [
        (OPENAI, "max_completion_tokens"),
        (AZURE, "max_completion_tokens"),
        (LOCAL, "max_tokens"),
        (ANTHROPIC, "max_tokens"),
    ],
)
def test_output_is_capped_by_the_name_that_the_server_reads(on, name):
    body = sent(on, prompt(params={"seed": 7}))
    assert {field: value for field, value in body.items() if field.startswith("max_")} == {name: 64}
    assert body["seed"] == 7


@pytest.mark.parametrize(
    ("on", "message", "gone"),
    [
        (LOCAL, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", "max_tokens"),
        (AZURE, "Unrecognized request argument supplied: max_completion_tokens", "max_completion_tokens"),
        (OPENAI, "'response_format' of type 'json_schema' is not supported with this model.", "response_format"),
        (ANTHROPIC, "'claude-3-haiku' does not support output format.", "output_config"),
    ],
)
def test_a_workaround_removes_what_was_refused_and_keeps_the_cap(on, message, gone):
    assert gone in sent(on, prompt(schema=SCHEMA), model(api="chat"))
    cured = sent(on, prompt(schema=SCHEMA), model(api="chat"), workarounds=[workaround_for(400, error(message))])
    assert gone not in cured
    assert 64 in cured.values()


@pytest.mark.parametrize(
    "message", ["'max_tokens' or 'max_completion_tokens' is too large: 9000", "Unsupported value: 'temperature'", ""]
)
def test_other_refusals_have_no_workaround(message):
    assert workaround_for(400, error(message)) is None


@pytest.mark.parametrize("on", [OPENAI, ANTHROPIC])
def test_size_and_prefix(on):
    plain = build_request(on, model(), prompt(user("ó€😀"), system="abc"))
    assert (plain.size.text_bytes, plain.size.max_tokens, plain.prefix) == (12, 64, "abc")
    full = build_request(on, model(), prompt(user("ó€😀"), system="abc", tools=(BOOK,), schema=SCHEMA))
    assert full.size.text_bytes == 12
    assert full.size.prompt_bytes - plain.size.prompt_bytes == len(full.prefix) - 3
    assert full.prefix.index("book") < full.prefix.index("json_schema") < full.prefix.index("abc")


@pytest.mark.parametrize(
    ("base", "version", "path"),
    [
        ("", None, "/openai/v1/chat/completions"),
        ("/openai/v1/", None, "/openai/v1/chat/completions"),
        ("", "2024-10-21", "/openai/deployments/a%2Fb/chat/completions?api-version=2024-10-21"),
        ("/openai/deployments/dep", "2025-01-01", "/openai/deployments/dep/chat/completions?api-version=2025-01-01"),
        ("/models", None, "/models/chat/completions?api-version=2024-05-01-preview"),
    ],
)
def test_azure_addresses(base, version, path):
    on = key("azure", f"https://res.example{base}", env="KEY", api_version=version)
    assert url_of(on, "chat", "a/b") == f"https://res.example{path}"


def test_other_addresses():
    assert url_of(OPENAI, "embeddings", "m") == "https://api.openai.com/v1/embeddings"
    for base in ("https://api.anthropic.com", "https://api.anthropic.com/v1/"):
        assert url_of(key("anthropic", base, env="KEY"), "messages", "m") == "https://api.anthropic.com/v1/messages"


def test_each_provider_gets_the_secret_in_its_own_header():
    entra = key("azure", AZURE.base_url, token_command=["az"])
    plain = {"content-type": "application/json"}
    assert auth_headers(OPENAI, "s") == auth_headers(entra, "s") == plain | {"authorization": "Bearer s"}
    assert auth_headers(AZURE, "s") == plain | {"api-key": "s"}
    assert auth_headers(ANTHROPIC, "s") == plain | {"x-api-key": "s", "anthropic-version": "2023-06-01"}
    assert auth_headers(LOCAL, None) == plain


@pytest.mark.parametrize(
    ("host", "vendor"),
    [("jp.api.openai.com", "OpenAI"), ("mine.openai.azure.com", "Azure"), ("api.openai.com.example", COMPATIBLE.name)],
)
def test_a_host_says_whose_rules_apply(host, vendor):
    assert vendor_of(Key(provider="openai", base_url=f"https://{host}/v1", env="KEY")).name == vendor
