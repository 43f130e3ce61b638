"""Whole runs on Gemini's own API and on Bedrock: the built-in roles, and own agents with the official clients."""

import asyncio
import os
import sys

import pytest
from aiohttp import web

from tests.support.in_process import play
from tests.support.native_provider import AWS_KEY_ID, AWS_SECRET, NativeProvider
from tests.support.project import SECRET, Project, config_for, scripted, suite_of
from tokenfloor.app.proxy import command_environment
from tokenfloor.core.sdk_variables import BEDROCK_KEY, url_token
from tokenfloor.core.usage import Usage
from tokenfloor.metering import opening_call
from tokenfloor.spec.config import Config
from tokenfloor_workers.agents.own import wiring_error
from tokenfloor_workers.host import CodeFailed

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


def variables(**key):
    config = Config.model_validate({"keys": {"main": {"env": "KEY", **key}}, "models": {}})
    return command_environment(config, "http://proxy", "ours", "run")


def test_sdks_are_pointed_at_us_only_for_a_provider_in_the_config(monkeypatch):
    theirs = {"GOOGLE_API_KEY": "a-key-for-maps", "AWS_ACCESS_KEY_ID": AWS_KEY_ID, BEDROCK_KEY: "a-bearer"}
    for name, value in theirs.items():
        monkeypatch.setenv(name, value)
    urls = ("GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL")
    before = theirs | dict.fromkeys(urls)

    def changes(**key):
        found = variables(**key)
        return {name: found.get(name) for name in before if found.get(name) != before[name]}

    assert changes(provider="openai") == {}
    assert changes(provider="gemini") == {"GOOGLE_API_KEY": "ours", "GOOGLE_GEMINI_BASE_URL": "http://proxy"}
    keyed = dict.fromkeys(urls[1:], f"http://proxy/key/{url_token('ours', 'run')}")
    assert changes(provider="bedrock", region="us-east-1") == keyed | {BEDROCK_KEY: None}


def test_a_program_with_only_a_bedrock_api_key_gets_something_to_sign_with(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def has_placeholder():
        return "AWS_ACCESS_KEY_ID" in variables(provider="bedrock", region="us-east-1")

    assert not has_placeholder()  # it may have an instance's role
    monkeypatch.setenv(BEDROCK_KEY, "a-bearer")
    assert has_placeholder()
    (tmp_path / "AWS_CONFIG_FILE").write_text("[default]\nsso_session = work\n")
    assert not has_placeholder()


# Each has a cloud's credentials of its own, and no line about us.
PROGRAMS = {
    "gemini": """
from google import genai
from google.oauth2.credentials import Credentials
client = genai.Client(vertexai=True, project="p", location="global", credentials=Credentials("its-own-token"))
print(json.dumps(client.models.generate_content(model="agent", contents="Hi").text))
""",
    "bedrock": f"""
import boto3, sys
own = boto3.Session().get_credentials()
assert own.access_key == {AWS_KEY_ID!r}
print(own.secret_key, file=sys.stderr)
client = boto3.client("bedrock-runtime", region_name="us-east-1")
reply = client.converse_stream(modelId={ARN!r}, messages=[{{"role": "user", "content": [{{"text": "Hi"}}]}}])
deltas = [event["contentBlockDelta"]["delta"] for event in reply["stream"] if "contentBlockDelta" in event]
print(json.dumps("".join(delta.get("text", "") for delta in deltas)))
""",
}


def program_on(server, provider, monkeypatch):
    """The config and the command. Bedrock's key signs, and Vertex AI's has a `token_command`."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", AWS_KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    config = config_on(server, provider)
    if provider == "bedrock":
        config["keys"]["main"] = {"provider": provider, "base_url": server.url, "region": "eu-west-1"}
        config["models"]["agent"]["name"] = ARN
    else:
        vertex = f"{server.url}/v1/projects/ours/locations/global"
        config["keys"]["main"] = {"provider": provider, "base_url": vertex, "token_command": ["printenv", "TOKEN"]}
        monkeypatch.setenv("TOKEN", SECRET)
    return config, [sys.executable, "-c", "import json" + PROGRAMS[provider]]


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROGRAMS)
async def test_a_command_keeps_its_cloud_credentials_and_is_billed(redis_url, monkeypatch, tmp_path, provider):
    async with NativeProvider() as server:
        config, command = program_on(server, provider, monkeypatch)
        suite = suite_of([scripted("one", checks=[{"contains": "Hello there."}])], folder=str(tmp_path))
        archive = await play(redis_url, config, suite | {"agent": {"model": "agent", "command": command}})
    assert [(outcome.status, outcome.problems) for outcome in archive.outcomes()] == [("passed", ())]
    assert sum((row.usage for row in archive.ledger()), Usage()) == server.usage
    assert AWS_SECRET not in str(list(archive.transcripts()))
    paths = {"gemini": "/v1/projects/ours/locations/global/publishers/google/models/agent:", "bedrock": "/model/arn"}
    assert server.requests[0][0].startswith(paths[provider])


@pytest.mark.parametrize("provider", ["gemini", "bedrock"])
async def test_the_opening_call_is_billed_and_drops_the_thinking_budget(redis_url, monkeypatch, provider):
    monkeypatch.setattr(opening_call, "MIN_CALLS", 0)
    monkeypatch.setattr(opening_call, "MIN_BUCKETS", 0)
    params = {
        "gemini": {"generationConfig": {"thinkingConfig": {"thinkingBudget": 2000}}},
        "bedrock": {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 2000}}},
    }
    suite = suite_of(3, agent={"tools": [WEATHER], "params": params[provider], "max_tokens": 3000})
    async with NativeProvider() as server:
        config = config_on(server, provider, limits={"tokens_per_minute": 1_200_000, "burst_seconds": 0.5})
        archive = await play(redis_url, config, suite)
    rows = list(archive.ledger())
    assert [row.status for row in rows if row.conversation == opening_call.OPENING_CALL] == ["ok"]
    assert ["thinking" in str(body) for _, body in server.requests if "connection test" in str(body)] == [False]
    assert (archive.summary.conversations.passed, sum((row.usage for row in rows), Usage())) == (3, server.usage)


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


@pytest.mark.slow
async def test_a_command_under_the_proxy_keeps_its_aws_credentials(redis_url, monkeypatch, tmp_path):
    async with NativeProvider() as server:
        config, command = program_on(server, "bedrock", monkeypatch)
        command[-1] += "client.invoke_model(modelId='agent', body='{}')"
        with Project(tmp_path, config | {"redis_url": redis_url}) as project:
            ran = await asyncio.to_thread(project.cli, "proxy", "--id", "trial", "--", *command)
            assert (ran.status, ran.json) == (1, "Hello there."), ran.stderr
            assert "POST /model/agent/invoke " in ran.stderr  # with no key in the path
            assert sum((row.usage for row in project.archive().ledger()), Usage()) == server.usage


def test_an_agent_that_finds_no_cloud_credentials_is_errored_and_not_failed():
    assert wiring_error(CodeFailed("exited", "botocore.exceptions.NoCredentialsError: Unable to locate credentials"))
