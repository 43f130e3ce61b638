"""Google's and AWS's own clients, through the gateway."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import boto3
import pytest
from aiohttp import web
from botocore.config import Config
from botocore.exceptions import EventStreamError
from google import genai
from google.genai import errors

from tests.support.native_provider import AWS_KEY_ID, AWS_SECRET, NativeProvider, aws_frame, aws_stream, sse
from tests.support.project import SECRET
from tests.workers.gateway.rig import rigged
from tokenfloor.core.usage import Usage
from tokenfloor_workers.gateway import delivery

WEATHER = {"Oslo": "cold", "Rome": "warm"}
HELLO = [{"role": "user", "content": [{"text": "Hello"}]}]
TOOLS = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]}
AWS = boto3.Session("unused", "unused", region_name="us-east-1")


def weather(city: str) -> str:
    """Look up the weather."""
    return WEATHER[city]


@asynccontextmanager
async def native(redis_url, provider, **key):
    async with (
        NativeProvider() as server,
        rigged(redis_url, key={"provider": provider, "base_url": server.url, **key}) as rig,
    ):
        yield rig, server


def google(rig, **options):
    return genai.Client(api_key=rig.session.api_key, http_options={"base_url": rig.gateway.url}, **options)


def bedrock(rig, key_id=None):
    """A client that signs its requests, with the gateway's key as its access key's id."""
    options = {"aws_access_key_id": key_id or rig.session.api_key, "aws_secret_access_key": "unused"}
    config = Config(retries={"total_max_attempts": 1})
    return closing(AWS.client("bedrock-runtime", endpoint_url=rig.gateway.url, config=config, **options))


def ask_gemini(client, streamed, **config):
    chat = client.chats.create(model="agent", config=config)
    return "".join(c.text or "" for c in chat.send_message_stream("Hi")) if streamed else chat.send_message("Hi").text


def converse(client, streamed, messages=HELLO, **fields):
    """The content of the reply."""
    if not streamed:
        return client.converse(modelId="agent", messages=messages, **fields)["output"]["message"]["content"]
    blocks = {}
    with closing(client.converse_stream(modelId="agent", messages=messages, **fields)["stream"]) as stream:
        for ((kind, event),) in map(dict.items, stream):
            if kind == "contentBlockStart":
                blocks[event["contentBlockIndex"]] = {"toolUse": event["start"]["toolUse"] | {"input": ""}}
            elif kind == "contentBlockDelta":
                block, delta = blocks.setdefault(event["contentBlockIndex"], {}), event["delta"]
                if "text" in delta:
                    block["text"] = block.get("text", "") + delta["text"]
                elif "toolUse" in delta:
                    block["toolUse"]["input"] += delta["toolUse"]["input"]
                else:
                    block.setdefault("reasoningContent", {"reasoningText": {}})["reasoningText"] |= delta[
                        "reasoningContent"
                    ]
    for use in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        use["input"] = json.loads(use["input"])
    return list(blocks.values())


def ask_bedrock(client, streamed):
    said = converse(client, streamed, toolConfig=TOOLS)
    uses = [block["toolUse"] for block in said if "toolUse" in block]
    results = [
        {"toolResult": {"toolUseId": u["toolUseId"], "content": [{"text": weather(**u["input"])}]}} for u in uses
    ]
    messages = [*HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": results}]
    return converse(client, streamed, messages, toolConfig=TOOLS)[-1]["text"]


async def assert_tools_seen_and_billed(rig, server, ask):
    for streamed in (False, True):
        async with rig.turn() as seen:
            assert await asyncio.to_thread(ask, streamed) == "It is cold and warm."
        asked, *results = seen.tool_messages
        assert [(call.name, call.arguments["city"]) for call in asked.tool_calls] == [("weather", c) for c in WEATHER]
        assert [(r.tool_call_id, r.text) for r in results] == [(c.id, weather(**c.arguments)) for c in asked.tool_calls]
        assert (seen.fault, seen.offered_tools, seen.replies[-1]) == (
            None,
            {"weather"},
            ("It is cold and warm.", "stop"),
        )
    rows = await rig.ledger()
    assert len(rows) == 4 and not any(row.estimated for row in rows)
    assert sum((row.usage for row in rows), Usage()) == server.usage

    await rig.admit()  # another worker takes over, and the journal answers
    for streamed in (False, True):
        async with rig.turn():
            assert await asyncio.to_thread(ask, streamed) == "It is cold and warm."
    assert len(server.requests) == 4


@pytest.mark.parametrize("vertex", [False, True])
async def test_googles_client_has_its_tools_seen_and_its_calls_billed(redis_url, vertex):
    async with native(redis_url, "gemini") as (rig, server):

        def ask(streamed):
            with google(rig, vertexai=vertex) as client:
                return ask_gemini(client, streamed, tools=[weather])

        await assert_tools_seen_and_billed(rig, server, ask)
    paths = {path for path, _ in server.requests}
    assert paths == {"/v1beta/models/agent:generateContent", "/v1beta/models/agent:streamGenerateContent?alt=sse"}


async def test_boto3_has_its_tools_seen_and_its_calls_billed_and_signed(redis_url, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    async with native(redis_url, "bedrock", env=None, region="eu-west-1") as (rig, server):

        def ask(streamed):
            with bedrock(rig) as client:
                return ask_bedrock(client, streamed)

        await assert_tools_seen_and_billed(rig, server, ask)
        with bedrock(rig) as client:
            counted = await asyncio.to_thread(
                client.count_tokens, modelId="judge", input={"converse": {"messages": HELLO}}
            )
        assert (counted["inputTokens"], server.requests[-1][0]) == (7, "/model/grader-2/count-tokens")


async def test_gemini_as_a_json_array_with_the_key_in_the_query_and_one_body_for_two_models(redis_url):
    body = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
    async with native(redis_url, "gemini") as (rig, server):

        async def ask(model):
            path = f"/v1beta/models/{model}:streamGenerateContent?key={rig.session.api_key}"
            async with rig.post(path, headers={"api-key": ""}, json=body) as response:
                return await response.json()

        async with rig.turn() as seen:
            assert len(await ask("agent")) == 3
        assert seen.replies == [("Hello there.", "stop")]
        await rig.admit()
        async with rig.turn():
            await ask("judge")  # the journal has a reply to this body, but of another model
        assert [path for path, _ in server.requests] == [
            f"/v1beta/models/{m}:streamGenerateContent" for m in ("agent", "grader-2")
        ]
        assert sum((row.usage for row in await rig.ledger()), Usage()) == server.usage


@pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession")  # in google-genai itself
async def test_googles_client_waits_counts_tokens_and_gets_errors_as_its_own(redis_url, monkeypatch):
    monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.02)
    begun = sse({"candidates": [{"content": {"parts": [{"text": "Well"}]}}]})
    failed = json.dumps({"error": {"code": 503, "message": "Overloaded."}}, indent=2).encode()
    async with native(redis_url, "gemini") as (rig, server):
        with google(rig) as client:
            async with rig.turn() as seen:
                server.delay = 0.1
                for streamed in (False, True):
                    assert await asyncio.to_thread(ask_gemini, client, streamed) == "Hello there."
                assert (
                    await asyncio.to_thread(client.models.count_tokens, model="agent", contents="Hi")
                ).total_tokens == 7
                server.scripted = [web.Response(body=failed, content_type="text/event-stream")]  # retried unseen
                assert await asyncio.to_thread(ask_gemini, client, True) == "Hello there."
                server.scripted = [web.json_response({"error": {"message": "Too long."}}, status=400) for _ in "ab"]
                with pytest.raises(errors.ClientError, match="Too long"):  # it does not retry a lost connection
                    await asyncio.to_thread(ask_gemini, client, False)
                with pytest.raises(errors.ClientError, match="Too long"):
                    await client.aio.models.generate_content(model="agent", contents="Hi")
                await client.aio.aclose()
                assert seen.fault is None
                server.scripted = [web.Response(body=begun + failed, content_type="text/event-stream")]
                with pytest.raises(errors.ServerError, match="cut short: Overloaded"):
                    await asyncio.to_thread(ask_gemini, client, True)
                assert "cut short" in str(seen.fault)
                with pytest.raises(errors.ClientError, match="'other' is not in the config"):
                    await asyncio.to_thread(client.models.generate_content, model="other", contents="Hi")


async def test_boto3_waits_gets_errors_as_its_own_and_never_the_secret(redis_url, monkeypatch):
    def delta(text):
        return aws_frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})

    start = aws_frame("messageStart", {"role": "assistant"})
    throttled = aws_frame("throttlingException", {"message": "Too many tokens, retry in 10ms."}, "exception")
    end = aws_frame("messageStop", {"stopReason": "end_turn"}) + aws_frame("metadata", {"usage": {"inputTokens": 5}})
    async with native(redis_url, "bedrock") as (rig, server), rig.turn() as seen:
        with bedrock(rig) as client, bedrock(rig, "wrong") as stranger:
            server.scripted = [web.json_response({"message": "Input is too long."}, status=400)]
            with pytest.raises(client.exceptions.ValidationException, match="too long"):
                await asyncio.to_thread(converse, client, False)
            with pytest.raises(client.exceptions.AccessDeniedException, match="not the key"):
                await asyncio.to_thread(converse, stranger, False)
            monkeypatch.setattr(delivery, "KEEP_ALIVE_SECONDS", 0.02)
            server.delay = 0.1
            server.scripted = [
                aws_stream(start, throttled),
                aws_stream(start, delta(f"{SECRET} {SECRET[:9]}"), delta(SECRET[9:]), end),
            ]
            assert await asyncio.to_thread(converse, client, True) == [{"text": "[secret] [secret]"}]
            assert (seen.fault, [row.status for row in await rig.ledger()]) == (None, ["error", "refused", "ok"])
            for rest in (throttled, end[:30] + b"?" + end[31:], b""):
                server.scripted = [aws_stream(start, delta("Well"), rest)]
                with pytest.raises(EventStreamError, match="cut short"):
                    await asyncio.to_thread(converse, client, True)
            assert "cut short" in str(seen.fault)


async def test_the_shared_key_in_a_url_errors_a_turn_only_if_the_call_may_be_its_own(redis_url):
    async with native(redis_url, "bedrock") as (rig, _), rig.turn() as seen:
        rig.session.shared_key = "shared"
        for shown, spoils in (("tokenfloor-no-turn", False), ("tf-ended", False), ("", True)):
            async with rig.post("/key/shared/model/agent/converse", {"api-key": shown}, json={}) as response:
                assert (response.status, seen.fault is not None) == (401, spoils)
