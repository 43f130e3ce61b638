"""Whole runs of the built-in roles on Responses: chosen, taken up after a refusal, and kept on resume."""

from tests.providers.builders import prompt
from tests.support.in_process import load, play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, suite_of
from tokenfloor.metering.adapter import PromptCall
from tokenfloor.ratelimit.route import route_of

ONLY_RESPONSES = RawResponse(400, body={"error": {"message": "To use function tools, use /v1/responses."}})


def provider_without_chat(sandbox):
    return sandbox(intercept=lambda _, body: ONLY_RESPONSES if "messages" in body else None)


def on_api(config, api):
    return config | {"models": {name: model | {"api": api} for name, model in config["models"].items()}}


async def test_a_refusal_moves_the_run_to_responses_and_is_told(sandbox, redis_url):
    archive = await play(redis_url, config_for(provider_without_chat(sandbox)), suite_of(2, turns=2))
    assert [outcome.status for outcome in archive.outcomes()] == ["passed"] * 2
    assert any("Responses API" in notice for notice in archive.summary.notices)


async def test_a_stated_api_is_not_overruled(sandbox, redis_url):
    config = on_api(config_for(provider_without_chat(sandbox)), "chat")
    archive = await play(redis_url, config, suite_of())
    assert [outcome.status for outcome in archive.outcomes()] == ["errored"]
    assert not any("Responses API" in notice for notice in archive.summary.notices)


def test_a_run_keeps_its_api_whatever_the_config_says_later():
    models = {"gpt": {"key": "openai", "name": "gpt-5", "api": "responses"}}
    models["claude"] = {"key": "router", "name": "anthropic/claude-sonnet-5"}
    keys = {"openai": {"provider": "openai", "env": "SANDBOX_KEY"}}
    keys["router"] = keys["openai"] | {"base_url": "https://openrouter.ai/api/v1"}
    config, _ = load({"keys": keys, "models": models})

    def request(key, model, frozen):
        return PromptCall(prompt(), frozen).request(route_of(config, key, model), frozenset())

    assert [request("openai", "gpt", frozen).api for frozen in ("auto", "chat")] == ["responses", "chat"]
    messages = b'"messages":[{"role":"system","content":"You book flights."},{"role":"user","content":"Hi"}]}'
    assert request("openai", "gpt", None).body == b'{"model":"gpt-5","max_completion_tokens":64,' + messages
    assert request("router", "claude", None).body.endswith(messages)
