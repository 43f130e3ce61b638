import pytest

from tests.workers.gateway.rig import PURPOSE, rigged, say
from tokenfloor.core.prompt import Prompt, ToolDefinition
from tokenfloor.core.transcript import Message

POLICY = " ".join(f"Rule {number} applies." for number in range(400))
TOOLS = tuple(ToolDefinition(name, f"Does {name}.", {"type": "object"}) for name in ("find", "book"))


async def notices_after(redis_url, system, tools=lambda number: (), **settings):
    async with rigged(redis_url, **settings) as rig:
        for number in range(14):
            prompt = Prompt(system(number), (Message(role="user", text=f"Case {number}"),), 50, tools(number))
            await rig.metered.ask("agent", prompt, PURPOSE)
        return await rig.notices()


@pytest.mark.parametrize("api", ["chat", "messages"])
async def test_a_timestamp_is_pointed_out(redis_url, api):
    (notice,) = await notices_after(redis_url, lambda n: f"Now is 2026-03-03T09:00:{n + 10}. {POLICY}", api=api)
    assert all(words in notice for words in ("The agent's", "character 25", "09:00:17", "09:00:18", "timestamp"))


async def test_another_changing_part_is_shown(redis_url):
    (notice,) = await notices_after(redis_url, lambda n: f"Trace {n:x}. {POLICY}")
    assert "Trace 8" in notice and "timestamp" not in notice


async def test_reordered_tools_are_pointed_out(redis_url):
    (notice,) = await notices_after(redis_url, lambda n: POLICY, lambda n: TOOLS[:: 1 if n % 2 else -1])
    assert "another order" in notice


@pytest.mark.parametrize(
    "system",
    [
        lambda n: POLICY,
        lambda n: f"You are desk {n % 5}. {POLICY}",
        lambda n: f"Short, at 09:{n}.",
        lambda n: f"r{n} " * 2000,
    ],
    ids=["stable", "a few", "too short to cache", "unrelated"],
)
async def test_nothing_is_said_without_cause(redis_url, system):
    assert await notices_after(redis_url, system) == []


async def test_a_cache_that_never_hits_is_pointed_out(redis_url):
    (notice,) = await notices_after(redis_url, lambda n: POLICY, caching=False)
    assert "never reported a cache hit" in notice


async def test_an_agent_that_marks_nothing_for_anthropic_gets_a_notice(redis_url):
    async with rigged(redis_url, "messages") as rig, rig.turn():
        client = rig.client("messages")
        for _ in range(10):
            await say(client, "messages", system=POLICY)
        (notice,) = await rig.notices()
        assert "no cache_control" in notice
