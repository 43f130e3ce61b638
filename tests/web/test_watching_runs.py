import pytest
from redis import Redis

from tests.support.in_process import playing
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, scripted, suite_of
from tests.support.service import standing
from tests.support.waiting import eventually
from tests.web.rig import leave_waiting, read, served
from tokenfloor.archive import HEAD_FILE, Archive, folder_of
from tokenfloor.store import keys
from tokenfloor.web import snapshot
from tokenfloor.web.snapshot import QueueLoad, Snapshot

TIGHT = {"tokens_per_minute": 60_000, "burst_seconds": 0.3}
THROTTLED = RawResponse(429, {"retry-after": "20"}, {"error": {"code": "rate_limit_exceeded"}})


async def headline_when(client, cause):
    async def found():
        headline = (await read(client, "/live/overview"))["headline"]
        return headline.get("cause") == cause and headline

    return await eventually(found)


@pytest.mark.parametrize(
    ("provider", "key", "capacity", "cause", "advice"),
    [
        (TIGHT, {"limits": TIGHT}, 500, "allowance", "fewer tokens would help, and more workers would not"),
        ({"latency_seconds": 0.2}, {}, 500, "latency", "a higher limit would not"),
        ({"latency_seconds": 0.2}, {}, 1, "workers", "A higher `--workers` would help"),
        ({"intercept": lambda *_: THROTTLED}, {}, 500, "provider_errors", "the provider's errors"),
    ],
)
async def test_one_sentence_says_what_binds(redis_url, sandbox, provider, key, capacity, cause, advice):
    config = config_for(sandbox(**provider), key=key)
    async with served(redis_url) as client, playing(redis_url, config, suite_of(6, turns=40), capacity=capacity):
        assert advice in (await headline_when(client, cause))["sentence"]


async def test_a_run_that_is_overtaken_names_the_one_ahead(redis_url, sandbox):
    config, suite = config_for(sandbox(**TIGHT), key={"limits": TIGHT}), suite_of(6, turns=40)
    async with (
        served(redis_url) as client,
        playing(redis_url, config, suite, run_id="urgent", priority=5),
        playing(redis_url, config, suite, run_id="nightly"),
    ):

        async def told():
            said = {run["id"]: run["sentence"] for run in (await read(client, "/live/overview"))["running"]}
            return "behind urgent" in said.get("nightly", "") and said

        assert "behind" not in (await eventually(told))["urgent"]


async def test_a_standing_run_is_archived_and_reads_the_same_from_there(redis_url, sandbox):
    config, failing = config_for(sandbox()), scripted("failing", checks=[{"contains": "never said"}])
    await leave_waiting(redis_url, config, suite_of([scripted("fine"), failing], repeats=30))
    paths = ["", "?page=2", "?status=failed", "?status=passed&page=2", "/59"]
    async with served(redis_url) as client:
        assert "No worker is playing it" in (await headline_when(client, "no_worker"))["sentence"]
        before = await read(client, "/live/runs/trial/results")
        assert {row["status"] for row in before["rows"]} == {"waiting"} and before["gate"] is None
        assert (await read(client, f"/live/runs/trial/results?since={before['revision']}"))["rows"] == []
        async with standing(redis_url, config):
            await eventually((folder_of("trial") / HEAD_FILE).exists)
        assert Archive(folder_of("trial")).summary.conversations.failed == 30
        live = [await read(client, f"/api/runs/trial/conversations{path}") for path in paths]
        after = await read(client, f"/live/runs/trial/results?since={before['revision']}")
        assert [row["status"] for row in after["rows"]] == ["passed", "failed"] * 30
        assert after["gate"]["word"] == "Failed"

        async def stopped():  # the page's sample of Redis, and its list of archives, can be two seconds old
            found = (await read(client, "/live/runs/trial/progress"))["run"]
            return found["state"] != "running" and found["arms"][0]["figures"] and found

        run = await eventually(stopped)

    with Redis.from_url(redis_url) as redis:
        redis.delete(*keys.RunKeys("trial").all(60))
    async with served(redis_url) as client:
        assert [await read(client, f"/api/runs/trial/conversations{path}") for path in paths] == live

        async def listed():
            return (await read(client, "/live/overview"))["stopped"]

        assert await eventually(listed) == [run | {"gate": "failed"}]
        for wrong in ("trial/conversation?name=x", "other/results", "..%2Ftrial/search"):
            assert (await client.get(f"/live/runs/{wrong}")).status == 400, wrong
    assert [(len(page["conversations"]), page["more"]) for page in live[:4]] == [
        (50, True),
        (10, False),
        (30, False),
        (0, False),
    ]
    assert live[4]["name"] == "failing#30" and live[4]["turns"][0]["user"] == "failing says 1"


def test_the_history_keeps_an_hour_and_sends_a_bounded_part_of_it():
    kept = snapshot.History()
    for tick in range(20_000):
        kept.add(tick / 2, Snapshot([], {"queue": QueueLoad(tick, 1, 500)}, [], []))
    depths = kept.last(10_000, now=10_000).series["depth"]
    assert min(depth for _, depth in depths) >= 20_000 - 7200
    assert len(kept.last(3600, now=10_000).series["depth"]) <= snapshot.MAX_POINTS + 1
    assert kept.last(60, now=10_000).series["depth"][-1] == (0, 19_998.5)
