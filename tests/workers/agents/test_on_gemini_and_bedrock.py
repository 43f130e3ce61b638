"""Whole runs on Gemini's own API and on Bedrock: the built-in roles, and own agents with the official clients."""

import pytest
from aiohttp import web

from tests.support.in_process import play
from tests.support.native_provider import AWS_KEY_ID, AWS_SECRET, NativeProvider
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.app.proxy import command_environment
from tokenfloor.core.usage import Usage
from tokenfloor.spec.config import Config

ARN = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-4-6"
WEATHER = {"name": "weather", "description": "Look it up.", "result": "mild", "parameters": {"type": "object"}}
CHECKS = [{"called": "weather"}, {"contains": "mild and mild"}, {"lacks": "Let me think"}]


def config_on(server, provider, **key):
    return config_for(server, provider, {"base_url": server.url, **key})


@pytest.mark.parametrize("provider", ["gemini", "bedrock"])
async def test_the_built_in_agent_the_user_and_the_judge(redis_url, monkeypatch, provider):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    scenario = scripted("trip", checks=CHECKS, turns=1) | {"turns": 2}
    roles = {"user": {"model": "user"}, "judge": {"model": "judge", "rubric": "Be right."}}
    suite = suite_of([scenario], agent={"tools": [WEATHER], "greeting": "Welcome."}, **roles)
    async with NativeProvider() as server:
        config = config_on(server, provider)
        if provider == "bedrock":
            config["keys"]["main"] = {"provider": provider, "base_url": server.url, "region": "eu-west-1"}
            config["models"]["agent"]["name"] = ARN
        archive = await play(redis_url, config, suite)
    (outcome,), rows = archive.outcomes(), list(archive.ledger())
    assert (outcome.status, outcome.problems) == ("passed", ())
    assert {(row.role, row.status) for row in rows} == {(role, "ok") for role in ("agent", "user", "judge")}
    assert sum((row.usage for row in rows), Usage()) == server.usage


async def test_a_malformed_function_call_is_paid_for_and_fails_the_agent(redis_url):
    reply = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}], "usageMetadata": {"promptTokenCount": 9}}
    async with NativeProvider() as server:
        server.scripted = [web.json_response(reply)]
        archive = await play(redis_url, config_on(server, "gemini"), suite_of())
    assert [outcome.status for outcome in archive.outcomes()] == ["failed"]
    assert [row.usage.input_tokens for row in archive.ledger()] == [9]


# Each builds its client at import, from the environment alone.
AGENTS = {
    "gemini": """
from google import genai
client = genai.Client()
def weather(city: str) -> str:
    return "mild"
async def reply(turn):
    client.models.generate_content(model="agent", contents="Not awaited.")
    return (await client.aio.chats.create(model="agent", config={"tools": [weather]}).send_message("Hi")).text
""",
    "bedrock": """
import boto3
client = boto3.client("bedrock-runtime", region_name="us-east-1")
tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {}}}}]}
def ask(messages):
    return client.converse(modelId="agent", messages=messages, toolConfig=tools)["output"]["message"]
def reply(turn):
    asked = {"role": "user", "content": [{"text": "Hi"}]}
    said = ask([asked])
    ids = [block["toolUse"]["toolUseId"] for block in said["content"][1:]]
    blocks = [{"toolResult": {"toolUseId": each, "content": [{"text": "mild"}]}} for each in ids]
    results = {"role": "user", "content": blocks}
    return [said, results, ask([asked, said, results])]
""",
}


def test_sdks_are_pointed_at_us_only_for_a_provider_in_the_config(monkeypatch):
    theirs = {
        "GOOGLE_API_KEY": "a-key-for-maps",
        "AWS_ACCESS_KEY_ID": AWS_KEY_ID,
        "AWS_BEARER_TOKEN_BEDROCK": "a-bearer",
    }
    for name, value in theirs.items():
        monkeypatch.setenv(name, value)

    def variables(**key):
        config = Config.model_validate({"keys": {"main": {"env": "KEY", **key}}, "models": {}})
        found = command_environment(config, "http://proxy", "ours")
        return {
            name: found.get(name) for name in (*theirs, "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        }

    before = theirs | {"GOOGLE_GEMINI_BASE_URL": None, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": None}
    assert variables(provider="openai") == before
    assert variables(provider="gemini") == before | {"GOOGLE_API_KEY": "ours", "GOOGLE_GEMINI_BASE_URL": "http://proxy"}
    assert variables(provider="bedrock", region="us-east-1") == before | {
        "AWS_ACCESS_KEY_ID": "ours",
        "AWS_BEARER_TOKEN_BEDROCK": None,  # boto3 would refuse to send it without TLS
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "http://proxy",
    }


@pytest.mark.slow
@pytest.mark.parametrize("provider", AGENTS)
async def test_an_own_agent_needs_no_change(redis_url, own, monkeypatch, provider):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    async with NativeProvider() as server:
        suite = own(AGENTS[provider], [scripted(name, checks=CHECKS) for name in "ab"])
        archive = await play(redis_url, config_on(server, provider), suite)
    assert [(outcome.status, outcome.problems) for outcome in archive.outcomes()] == [("passed", ())] * 2
    assert sum((row.usage for row in archive.ledger()), Usage()) == server.usage
