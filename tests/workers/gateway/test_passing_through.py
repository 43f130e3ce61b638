import json
from decimal import Decimal
from hashlib import sha256

import openai
import pytest

from tests.support.mock_provider import Answer, RawResponse
from tests.support.project import SECRET
from tests.workers.gateway.rig import APIS, HELLO, create, rigged, say

either_way = pytest.mark.parametrize("stream", [False, True])
every_api = pytest.mark.parametrize("api", APIS)


def events(*documents):
    text = "".join(f"event: {d.get('type')}\n" * ("type" in d) + f"data: {json.dumps(d)}\n\n" for d in documents)
    return RawResponse(200, {"content-type": "text/event-stream"}, text)


@every_api
@either_way
async def test_the_ledger_equals_the_books_and_a_replay_is_free(redis_url, api, stream):
    async with rigged(redis_url, api) as rig:
        answers = iter(["Olá, one.", "Olá, two."])
        rig.sandbox.respond = lambda body: next(answers)
        for _ in range(2):
            client = rig.client(api)
            async with rig.turn() as seen:
                assert [await say(client, api, stream) for _ in range(2)] == ["Olá, one.", "Olá, two."]
            assert (seen.calls, seen.fault, len(rig.books.calls)) == (2, None, 2)
            await rig.assert_books_agree()
            await rig.admit()


async def test_embeddings_are_metered(redis_url):
    async with rigged(redis_url) as rig, rig.turn():
        reply = await rig.client().embeddings.create(model="user", input=["one", "two"])
        assert [len(item.embedding) for item in reply.data] == [8, 8]
        await rig.assert_books_agree()


@pytest.mark.parametrize("asked", [False, True])
async def test_only_a_client_that_asked_sees_the_usage_chunk(redis_url, asked):
    async with rigged(redis_url) as rig, rig.turn():
        options = {"stream_options": {"include_usage": True}} if asked else {}
        chunks = [chunk async for chunk in await create(rig.client(), "chat", stream=True, **options)]
        assert any(chunk.usage for chunk in chunks) == any(not chunk.choices for chunk in chunks) == asked
        await rig.assert_books_agree()


async def test_a_server_that_refuses_stream_options_is_asked_without(redis_url):
    refusal = RawResponse(400, body={"error": {"message": "Unrecognized request argument supplied: stream_options"}})
    async with rigged(redis_url, intercept=lambda _, body: refusal if "stream_options" in body else None) as rig:
        async with rig.turn():
            assert await say(rig.client(), stream=True)
        assert [(row.status, row.estimated) for row in await rig.ledger()] == [("error", False), ("ok", True)]


async def test_the_bytes_and_only_safe_headers_go_on(redis_url):
    body = b'{ "max_tokens":5,"x": 1.50, "model":"agent", "messages":[{"role":"user","content":"\\u00e9"}] }'
    safe = {"anthropic-version": "2026-10-21", "anthropic-beta": "a,b"}
    unsafe = {"authorization": "Bearer mine", "openai-organization": "org", "openai-project": "p", "cookie": "a=b"}
    async with rigged(redis_url, "messages") as rig, rig.turn():
        async with rig.post("/v1/messages?beta=true", safe | unsafe, data=body) as response:
            assert response.status == 200
        (call,) = rig.books.calls
        assert call.body_hash == sha256(body).hexdigest()
        assert call.headers.items() >= (safe | {"x-api-key": SECRET}).items()
        assert call.headers.keys().isdisjoint([*unsafe, "api-key"])


async def test_any_model_of_the_config_by_either_name_and_by_azures_paths(redis_url):
    async with rigged(redis_url) as rig, rig.turn():
        azure = openai.AsyncAzureOpenAI(
            azure_endpoint=rig.gateway.url, api_key=rig.session.api_key, api_version="2024-10-21"
        )
        for client in (rig.client(), rig.closing(azure), rig.client(base_url=f"{rig.gateway.url}/openai/v1")):
            await say(client, model="judge", stream=True)
            await say(client, "responses", model="grader-2")
            await client.embeddings.create(model="judge", input="one")
        assert [call.model for call in rig.books.calls] == ["grader-2"] * 9
        assert {row.model for row in await rig.ledger()} == {"judge"}


@every_api
@either_way
async def test_tool_calls_are_seen_with_their_results(redis_url, api, stream):
    script = {1: Answer("Looking.", [("find", {"to": "Lisbon"}), ("hours", {})])}
    async with rigged(redis_url, api) as rig:
        rig.sandbox.respond = lambda body: script.get(len(rig.books.calls))
        for _ in ("live", "replayed"):
            client = rig.client(api)
            async with rig.turn() as seen:
                await say(client, api, stream)
                call_id = seen.tool_messages[0].tool_calls[0].id
                block = {"type": "tool_result", "tool_use_id": call_id, "content": "none", "is_error": True}
                result = {
                    "chat": {"role": "tool", "tool_call_id": call_id, "content": "none"},
                    "responses": {"type": "function_call_output", "call_id": call_id, "output": "none"},
                    "messages": {"role": "user", "content": [block]},
                }[api]
                await say(client, api, stream, messages=[*HELLO, result])
            asked, answered = seen.tool_messages
            assert [(c.name, c.arguments) for c in asked.tool_calls] == [("find", {"to": "Lisbon"}), ("hours", {})]
            assert call_id.endswith(rig.books.calls[0].body_hash[:16] + "0")
            assert (answered.tool_call_id, answered.text, answered.is_error) == (
                call_id,
                "none",
                api == "messages" or None,
            )
            await rig.admit()


CHAT = {"prompt_tokens": 12000, "prompt_tokens_details": {"cached_tokens": 9000}, "completion_tokens": 500}
MESSAGES = {"input_tokens": 3000, "cache_read_input_tokens": 9000, "output_tokens": 500}
RESPONSES = {"input_tokens": 12000, "input_tokens_details": {"cached_tokens": 9000}, "output_tokens": 500}
HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}
HALF_DAY = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}


def reply_with(api, stream, usage):
    if api == "chat":
        choice = {"index": 0, "finish_reason": "stop", "message": {"content": "Hi"}, "delta": {"content": "Hi"}}
        whole = {"choices": [choice], "usage": usage}
        parts = [{"choices": [choice]}, {"choices": [], "usage": usage}]
    elif api == "responses":
        whole = {"output": [], "usage": usage}
        parts = [{"type": "response.completed", "response": whole}]
    else:
        whole = {"content": [], "usage": usage}
        parts = [{"type": "message_start", "message": whole}, {"type": "message_stop"}]
    return events(*parts) if stream else RawResponse(200, body=whole)


@either_way
@pytest.mark.parametrize(
    ("api", "usage", "usd", "uncached", "estimated"),
    [
        ("chat", CHAT, "0.0118", "0.028", False),
        ("messages", MESSAGES, "0.0118", "0.028", False),
        ("responses", RESPONSES, "0.0118", "0.028", False),
        ("messages", MESSAGES | HOUR, "0.0152", "0.03", False),  # 600 at twice the input price, 400 at 1.25 times
        ("responses", RESPONSES | {"input_tokens_details": HALF_DAY}, "0.031", "0.028", False),
        ("messages", MESSAGES | {"inference_geo": "us"}, "0.01298", "0.0308", False),
        ("messages", MESSAGES | {"server_tool_use": {"web_search_requests": 1}}, "0.0118", "0.028", True),
    ],
)
async def test_a_call_is_priced_right_or_flagged(redis_url, stream, api, usage, usd, uncached, estimated):
    async with rigged(redis_url, api, intercept=lambda *_: reply_with(api, stream, usage)) as rig:
        async with rig.turn():
            await say(rig.client(api), api, stream)
        (row,) = await rig.ledger()
        assert (row.cost_usd, row.uncached_cost_usd, row.estimated) == (Decimal(usd), Decimal(uncached), estimated)
