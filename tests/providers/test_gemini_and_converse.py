import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.providers.builders import BOOK, encoded, key, model, prompt, sent, user
from tests.support.native_provider import aws_frame
from tokenfloor.core.prompt import Size
from tokenfloor.core.tokens import first_cap
from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.providers.errors import classify_error, read_provider_error
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.prices import dearer_tier_field, price_of
from tokenfloor.providers.wire import UnreadableReply, auth_headers, raw_request, read_output, read_reply, url_of
from tokenfloor.providers.workarounds import NO_SCHEMA
from tokenfloor.ratelimit.route import route_of
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import ModelRole
from tokenfloor.vendors import rules_for

STUDIO, BEDROCK = key("gemini", env="KEY"), key("bedrock", region="us-east-1")
PROJECT = "https://aiplatform.googleapis.com/v1/projects/p/locations/global"
VERTEX = key("gemini", PROJECT, token_command=["gcloud"])
SONNET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
POINT = {"cachePoint": {"type": "default"}}


def gemini_reply(*parts, reason="STOP", written=5):
    usage = {"promptTokenCount": 9, "thoughtsTokenCount": written}
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": reason}], "usageMetadata": usage}


def converse_reply(*blocks, reason="end_turn", written=5):
    usage = {"inputTokens": 9, "outputTokens": written}
    return {"output": {"message": {"content": list(blocks)}}, "stopReason": reason, "usage": usage}


def test_addresses_and_secrets():
    assert (
        url_of(STUDIO, "gemini", "models/g")
        == "https://generativelanguage.googleapis.com/v1beta/models/g:generateContent"
    )
    assert url_of(VERTEX, "gemini_stream", "g") == f"{PROJECT}/publishers/google/models/g:streamGenerateContent?alt=sse"
    assert (
        url_of(BEDROCK, "converse", "arn:a/b")
        == "https://bedrock-runtime.us-east-1.amazonaws.com/model/arn:a%2Fb/converse"
    )
    assert auth_headers(STUDIO, "s")["x-goog-api-key"] == "s"
    assert auth_headers(VERTEX, "s")["authorization"] == auth_headers(BEDROCK, "s")["authorization"] == "Bearer s"
    assert key("bedrock", "https://vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com").aws_region == "eu-west-1"


@pytest.mark.parametrize(
    ("provider", "fields", "said"),
    [
        ("gemini", {}, "needs `env`"),
        ("gemini", {"env": "K", "region": "us-central1"}, "only for `provider: bedrock`"),
        ("gemini", {"base_url": "https://generativelanguage.googleapis.com/v1beta/openai/"}, "provider: openai"),
        ("bedrock", {"env": "K"}, "needs a `region`"),
        ("bedrock", {"base_url": "https://proxy.example"}, "needs a `region`"),
        ("bedrock", {"base_url": BEDROCK.base_url, "region": "eu-west-1"}, "which is us-east-1"),
        ("bedrock", {"base_url": BEDROCK.base_url.replace("https", "http")}, "must start with https"),
    ],
)
def test_a_key_that_cannot_work_is_refused(provider, fields, said):
    with pytest.raises(ValidationError, match=said):
        key(provider, **fields)


def test_params_join_our_settings_and_cannot_raise_the_cost():
    thinking = {"thinkingConfig": {"thinkingBudget": 2000}}
    asked = prompt(params={"generationConfig": thinking}, temperature=0)
    assert sent(STUDIO, asked)["generationConfig"] == thinking | {"maxOutputTokens": 64, "temperature": 0}
    assert sent(BEDROCK, prompt(params={"inferenceConfig": {"topP": 1}}))["inferenceConfig"] == {
        "topP": 1,
        "maxTokens": 64,
    }
    assert sent(STUDIO, prompt(), model(flex=True))["serviceTier"] == "flex"
    claude = {"additionalModelRequestFields": {"thinking": {"budget_tokens": 2000}}}
    assert first_cap("agent", asked.params) == first_cap("agent", claude) == 3024
    assert (
        dearer_tier_field({"serviceTier": "priority"})
        == dearer_tier_field({"serviceTier": {"type": "priority"}})
        == "serviceTier"
    )
    for params in ({"generation_config": {"candidate_count": 2}}, {"inferenceConfig": {"maxTokens": 9}}):
        with pytest.raises(ValidationError, match="set by tokenfloor"):
            ModelRole(model="m", params=params)


def test_gemini_gets_back_its_signature_and_only_the_ids_that_it_gave():
    parts = [
        {"functionCall": {"name": "book", "id": "a"}, "thoughtSignature": "c2ln"},
        {"functionCall": {"name": "book"}},
    ]
    said = read_reply("gemini", gemini_reply(*parts), prompt()).message
    results = [Message(role="tool", tool_call_id=c.id, text="No.", is_error=c.id == "a") for c in said.tool_calls]
    *_, called, answered = sent(STUDIO, prompt(user("Hi"), said, *results, tools=(BOOK,)))["contents"]
    assert called == {"role": "model", "parts": parts}
    assert [part["functionResponse"] for part in answered["parts"]] == [
        {"name": "book", "id": "a", "response": {"error": "No."}},
        {"name": "book", "response": {"output": "No."}},
    ]


def test_a_result_finds_its_call_when_the_client_has_made_up_ids():
    calls = [ToolCall(id=f"ours{n}", name="book", arguments={"n": n}) for n in (1, 2, 3)]
    contents = [
        {
            "role": "model",
            "parts": [{"functionCall": {"id": f"x{n}", "name": "book", "args": {"n": n}}} for n in (1, 2)],
        },
        {
            "parts": [
                {"functionResponse": {"id": f"x{n}", "name": "book", "response": {"output": str(n)}}} for n in (2, 1)
            ]
        },
    ]
    found = format_of("gemini").results_in({"contents": contents}, calls)
    assert [result and (result.tool_call_id, result.text) for result in found] == [("ours1", "1"), ("ours2", "2"), None]


def test_only_claude_gets_cache_points_and_only_signed_reasoning_that_is_current_goes_back():
    signed, unsigned = (
        {"reasoningContent": {"reasoningText": {"text": "Hm."} | more}} for more in ({"signature": "s"}, {})
    )
    said, plain = (
        read_reply("converse", converse_reply(b, {"text": "Yes."}), prompt()).message for b in (signed, unsigned)
    )
    assert (said.text, said.reasoning, plain.native) == ("Yes.", "Hm.", None)
    body = sent(BEDROCK, prompt(user("Hi"), said, user("More"), user("Grade it"), passing_messages=1), model(SONNET))
    assert body["system"][-1] == POINT
    assert [m["content"] for m in body["messages"][1:]] == [
        [signed, {"text": "Yes."}],
        [{"text": "More"}, POINT, {"text": "Grade it"}],
    ]
    changed = sent(BEDROCK, prompt(user("Another start"), said, user("More")), model("us.meta.llama4-v1:0"))
    assert "reasoningContent" not in json.dumps(changed) and "cachePoint" not in json.dumps(changed)


def test_a_history_that_converse_would_refuse_is_mended():
    called = Message(role="assistant", tool_calls=(ToolCall(id="a", name="book", arguments={}),))
    history = (Message(role="assistant", text="Welcome."), called, Message(role="tool", tool_call_id="a"), user(" "))
    messages = sent(BEDROCK, prompt(*history))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user"]
    assert all(block["text"].strip() for message in messages for block in message["content"])


@pytest.mark.parametrize(
    ("api", "document", "expected"),
    [
        ("gemini", gemini_reply(reason="MAX_TOKENS"), "length"),
        ("gemini", gemini_reply({"text": "It"}, reason="RECITATION"), "refusal"),
        ("gemini", gemini_reply(reason="MALFORMED_FUNCTION_CALL"), "malformed"),
        ("gemini", gemini_reply(reason="MALFORMED_FUNCTION_CALL", written=63), "length"),
        ("gemini", gemini_reply({"text": "It"}, reason="OTHER"), "unknown"),
        ("gemini", gemini_reply({"hologram": {}}), "unknown"),
        ("gemini", gemini_reply({"functionCall": {"name": "book", "willContinue": True}}), "unknown"),
        ("converse", converse_reply({"text": "No."}, reason="guardrail_intervened"), "refusal"),
        ("converse", converse_reply(reason="model_context_window_exceeded"), "length"),
        ("converse", converse_reply(reason="malformed_tool_use"), "malformed"),
        ("converse", converse_reply(reason="malformed_tool_use", written=64), "length"),
        ("converse", converse_reply({"text": "It"}, reason="bored"), "unknown"),
        ("converse", converse_reply({"hologram": {}}), "unknown"),
    ],
)
def test_a_reply_that_is_not_whole_never_passes_for_one(api, document, expected):
    reply = read_reply(api, document, prompt())
    assert ("malformed" if reply.malformed else "unknown" if reply.unknown else reply.finish) == expected


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("anthropic.claude-3-haiku-20240307-v1:0", 5),
        ("us.anthropic.claude-3-7-sonnet-20250219-v1:0", 5),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", 5),
        (SONNET, 5),
        ("global.anthropic.claude-opus-4-8", 15),
        ("global.anthropic.claude-sonnet-5", 10),
        ("us.openai.gpt-5.6-terra", 10),
        ("openai.gpt-oss-120b-1:0", 1),
        ("us.amazon.nova-pro-v1:0", 1),
    ],
)
def test_bedrock_holds_the_cap_and_then_charges_output_at_its_burndown_rate(name, rate):
    rules, usage = rules_for(BEDROCK, name), Usage(input_tokens=8000, cache_read_tokens=4000, output_tokens=1000)
    assert (
        rules.reserve(Size(0, 0, 32_000), usage)["tokens"]
        == rules.reserve(Size(0, 0, None), usage, 32_000)["tokens"]
        == 40_000
    )
    assert rules.charge(Size(0, 0, 32_000), usage)["tokens"] == 4000 + rate * 1000


def test_gemini_charges_only_input():
    usage = Usage(input_tokens=8000, cache_read_tokens=4000, output_tokens=1000)
    assert rules_for(VERTEX, "g").reserve(Size(0, 0, 32_000), usage)["tokens"] == 8000


def test_prices_and_what_changes_them():
    pro, sonnet = price_of(VERTEX, model("gemini-3.1-pro-preview")), price_of(BEDROCK, model(SONNET))
    assert pro == price_of(STUDIO, model("models/gemini-3.1-pro-preview"))
    assert (pro.input, pro.at(300_000).input, sonnet.input) == (2, 4, Decimal("3.3"))
    assert price_of(BEDROCK, model("us.amazon.nova-pro-my-own-v1:0")) is None
    flex = format_of("gemini").price_modifiers({"usageMetadata": {"trafficType": "ON_DEMAND_FLEX"}})
    assert flex.bill(pro, Usage(input_tokens=1000), Decimal("0.5")).cost == Decimal("0.001")
    hour = format_of("converse").price_modifiers({"usage": {"cacheDetails": [{"ttl": "1h", "inputTokens": 1000}]}})
    assert hour.bill(sonnet, Usage(input_tokens=1000, cache_write_tokens=1000)).cost == Decimal("0.0066")


DAILY = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel", "quotaValue": "250"}]}


@pytest.mark.parametrize(
    ("on", "status", "body", "action"),
    [
        (STUDIO, 429, {"error": {"message": "Quota.", "details": [DAILY, {"retryDelay": "9s"}]}}, "stop"),
        (STUDIO, 403, {"error": {"message": "CachedContent not found (or permission denied)"}}, "fail"),
        (STUDIO, 200, [gemini_reply({"text": "It"}), {"error": {"code": 429, "message": "Later."}}], "wait"),
        (BEDROCK, 429, {"message": "Too many tokens, please wait before trying again."}, "wait"),
        (BEDROCK, 429, {"message": "Too many tokens per day, please wait before trying again."}, "stop"),
        (BEDROCK, 429, {"message": "Model is not ready for inference. Wait and try your request again."}, "retry"),
        (BEDROCK, 400, {"message": "Invocation of model ID m with on-demand throughput isn't supported."}, "stop"),
        (BEDROCK, 424, {"message": "Model produced invalid sequence as part of ToolUse."}, "malformed"),
        (BEDROCK, 200, {"error": {"type": "validationException", "message": "Input is too long."}}, "fail"),
        (BEDROCK, 200, {"error": {"type": "serviceUnavailableException", "message": "Later."}}, "retry"),
    ],
)
def test_errors(on, status, body, action):
    decision = classify_error(on, status, {}, encoded(body))
    assert ("malformed" if decision.malformed_output else decision.action) == action


def test_a_model_that_refuses_caching_or_a_schema_is_asked_without():
    def workaround(status, message):
        return format_of("converse").workaround_for(status, read_provider_error(encoded({"message": message})))

    found = [
        workaround(403, "You invoked an unsupported model or your request did not allow prompt caching."),
        workaround(400, "This model doesn't support the outputConfig field."),
    ]
    body = json.dumps(sent(BEDROCK, prompt(schema={"type": "object"}), model(SONNET), found))
    assert "cachePoint" not in body and "outputConfig" not in body


def test_a_schema_that_claude_itself_refuses_on_bedrock_is_left_out():
    message = "The model returned the following errors: output_config.format: Extra inputs are not permitted"
    assert format_of("converse").workaround_for(400, read_provider_error(encoded({"message": message}))) == NO_SCHEMA


@pytest.mark.parametrize("api", ["gemini", "gemini_array", "gemini_stream", "converse", "converse_stream"])
def test_numbers_in_arguments_stay_as_they_were_written(api):
    wire, written = format_of(api), '{"version": 1.10, "id": 12345678901234567890123}'
    if "gemini" in api:
        reply = gemini_reply({"functionCall": {"name": "book", "args": "?"}})
    else:
        reply = converse_reply({"toolUse": {"toolUseId": "a", "name": "book", "input": "?"}})
    body = json.dumps([reply] if api == "gemini_array" else reply).replace('"?"', written).encode()
    if wire.streamed:
        pieces = {"start": {"toolUse": {"name": "book"}}}, {"delta": {"toolUse": {"input": written}}}
        frames = b"".join(map(aws_frame, ("contentBlockStart", "contentBlockDelta"), pieces))
        splitter, assembly = wire.splitter(), wire.assembly()
        for raw in splitter.feed(b"data: " + body + b"\r\n\r\n" if "gemini" in api else frames):
            assembly.feed(splitter.read(raw))
    (call,) = read_output(wire, assembly.document if wire.streamed else wire.document(body)).messages[0].tool_calls
    assert call.written_arguments == written


def test_aws_accounts_have_buckets_of_their_own_and_temporary_keys_do_not(monkeypatch):
    config = Config(keys={"aws": BEDROCK}, models={"m": {"key": "aws", "name": SONNET}})

    def bucket(**variables):
        for name in ("PROFILE", "ACCESS_KEY_ID", "ACCOUNT_ID"):
            monkeypatch.setenv(f"AWS_{name}", variables.get(name, ""))
        return route_of(config, "aws", "m").described["credential"]

    assert len({bucket(**{name: value}) for name in ("PROFILE", "ACCESS_KEY_ID") for value in (name, name * 2)}) == 4
    assert bucket(ACCESS_KEY_ID="ASIA1") == bucket(ACCESS_KEY_ID="ASIA2") == bucket(PROFILE="default")
    assert bucket(ACCOUNT_ID="1", PROFILE="a") == bucket(ACCOUNT_ID="1", PROFILE="b") != bucket(ACCOUNT_ID="2")


NAMES = st.sampled_from(
    "role content parts text thought functionCall functionResponse response name id toolUse toolResult json status "  # noqa: SIM905
    "source image guardContent reasoningContent inlineData toolCall functionDeclarations tools toolSpec".split()
)
JUNK = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["model", "assistant", "user", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(JUNK, JUNK)
def test_no_shape_of_json_breaks_the_readers(part, other):
    message = {"role": "user", "parts": [part], "content": [part]}
    request = {"contents": [message, other], "messages": [message, other], "tools": other, "toolConfig": other}
    for api, reply in (("gemini", gemini_reply(part, other)), ("converse", converse_reply(part, other))):
        wire = format_of(api)
        assert raw_request(wire, b"", request, "m", frozenset()).size.prompt_bytes > 0
        assert wire.results_in(request, []) == []
        assert read_output(wire, reply).finish in ("stop", "tool_calls")
        with pytest.raises(UnreadableReply):
            read_output(wire, {"output": other})
