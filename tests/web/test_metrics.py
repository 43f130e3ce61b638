import re
import socket
from datetime import UTC, datetime
from urllib.request import urlopen

import pytest
from redis import Redis

from tests.support.in_process import load, play, playing, working
from tests.support.mock_provider import RawResponse
from tests.support.project import Project, config_for, suite_of
from tests.support.waiting import eventually
from tests.web.rig import Scrape, leave_waiting, read, scrape, served
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.runs import scheduler
from tokenfloor.store import counters, keys
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE, open_queue
from tokenfloor.store.roster import Member
from tokenfloor.store.run import RunStore
from tokenfloor.web.metrics import exposition
from tokenfloor.web.snapshot import Observer

LIMITS = {"limits": {"tokens_per_minute": 10**9}}


async def test_the_counters_agree_with_the_ledger_and_outlive_the_run(redis_url, sandbox):
    throttled = RawResponse(429, {"retry-after-ms": "10"}, {"error": {"code": "rate_limit_exceeded"}})
    provider = sandbox(intercept=lambda number, _: throttled if number == 2 else None)
    summary = (await play(redis_url, config_for(provider, key=LIMITS), suite_of(3, turns=2))).summary
    async with served(redis_url) as client:
        recent = await scrape(client)
        with Redis.from_url(redis_url) as redis:
            redis.delete(*keys.RunKeys("trial").all(3))
        expired = await scrape(client)

    assert recent.total("run_floor_seconds", run="trial") == summary.floor_seconds
    assert recent.total("run_elapsed_seconds", run="trial") == summary.wall_seconds
    assert recent.total("run_conversations", run="trial") == summary.conversations.total
    assert expired.total("run_floor_seconds") is None
    for seen in (recent, expired):
        assert seen.total("calls_total", key="main", model="agent", role="agent") == 6
        assert seen.total("tokens_total") == summary.usage.input_tokens + summary.usage.output_tokens
        assert seen.total("tokens_total", kind="output") == summary.usage.output_tokens
        assert seen.total("cost_usd_total") == pytest.approx(float(summary.cost_usd), rel=1e-9)
        assert seen.total("refusals_total", key="main") == 1
        assert seen.total("bucket_wait_seconds_count") == seen.total("bucket_wait_seconds_bucket", le="+Inf") == 7


@pytest.mark.slow
async def test_more_jobs_and_a_restarted_worker_add_no_series_and_no_work_to_a_scrape(redis_url, sandbox):
    jobs = 300
    config, suite = config_for(sandbox(), key=LIMITS), suite_of(20, repeats=jobs // 20)
    async with connected(redis_url) as db, playing(redis_url, config, suite, workers=3, capacity=5) as run:
        observer, calls, commands = Observer(db), [0], []
        execute = db.execute_command
        db.execute_command = lambda *args, **options: commands.append(args[0]) or execute(*args, **options)

        async def scrape_from(least):
            async def reached():
                return (await run.store.totals())["agent:calls"] >= least

            await eventually(reached, 100)
            commands.clear()
            seen = Scrape(exposition(await observer.snapshot()).decode())
            calls.append(seen.total("calls_total"))
            return seen, len(commands)

        await scrape_from(1)
        early, early_commands = await scrape_from(jobs // 20)
        await scrape_from(jobs // 2)
        run.workers[0].drain()
        async with working(redis_url, load(config)[0], run.queue, capacity=5):
            await scrape_from(jobs * 3 // 4)
            await run.ended()
            late, late_commands = await scrape_from(jobs)

    assert calls == sorted(calls) and calls[-1] == jobs
    assert len(late.samples) <= len(early.samples) + 1  # a run has no time left until it has a pace
    assert late_commands <= early_commands < 30
    assert (early.total("workers"), late.total("workers")) == (3, 0)


async def test_the_queue_counts_what_waits_and_a_dead_worker_counts_for_nothing(redis_url, sandbox):
    await leave_waiting(redis_url, config_for(sandbox()), suite_of(7))
    async with connected(redis_url) as db, served(redis_url) as client:
        await db.zadd(keys.workers(STANDING_QUEUE), {str(Member("dead", "", 500)): await db.seconds() - 1})
        store, queue = RunStore(db, "trial"), open_queue(redis_url, STANDING_QUEUE)
        with queue.connection:
            assert 0 < len((await scheduler.advance(store, await store.manifest(), queue, 3)).released) < 7
        seen = await scrape(client)
    assert (seen.total("queue_depth", queue="standing"), seen.total("workers")) == (7, 0)


async def test_labels_are_bounded_and_a_row_counts_once(redis_url):
    async with connected(redis_url) as db:
        hold = ConversationClaim(RunStore(db, "trial"), 0, 1, {})
        common = {"at": datetime.now(UTC), "conversation": "c", "turn": 1, "status": "ok", "key": 'a"\nb'}
        for number in [*range(counters.MAX_SOURCES + 50), 0]:
            await hold.record(LedgerRow(attempt=f"a{number}", role="agent", model=f"m{number}", **common))
            await hold.record(LedgerRow(attempt=f"t{number}", role="tool", model=f"t{number}", **common))
        seen = Scrape(exposition(await Observer(db).snapshot()).decode())
    assert seen.total("calls_total", role="agent") == seen.total("calls_total", role="tool") == 150
    assert seen.total("calls_total", key='a"\nb', model="m0") == 1
    assert seen.total("unpriced_calls_total") == 150
    assert len({s.labels["model"] for s in seen.samples if "model" in s.labels}) == counters.MAX_SOURCES + 1


async def test_with_redis_down_it_says_so_and_gives_no_other_figure(own_redis):
    async with served(own_redis.url) as client:

        async def the_page_is_told():
            return "Redis does not answer" in ((await read(client, "/live/overview"))["trouble"] or "")

        own_redis.stop()
        await eventually(the_page_is_told)
        assert [(s.name, s.value) for s in (await scrape(client)).samples] == [("tokenfloor_redis_up", 0)]
        assert (await client.get("/healthz")).status == 503
        own_redis.start()
        assert (await scrape(client)).total("redis_up") == 1
        assert (await client.get("/healthz")).status == 200


def test_run_serves_metrics_meanwhile_and_spends_nothing_if_the_port_is_taken(tmp_path, sandbox, wait_until):
    provider = sandbox(latency_seconds=0.2)
    with Project(tmp_path, config_for(provider, key=LIMITS), suite_of(2, turns=100)) as project:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            refused = project.cli("run", "suite.yaml", "--metrics-port", taken.getsockname()[1])
        assert refused.status == 2 and "already in use" in refused.stderr and not provider.books.calls

        run = project.start("run", "suite.yaml", "--id", "trial", "--workers", 1, "--metrics-port", 0)
        address = wait_until(lambda: re.search(r"http://\S+/metrics", run.stderr), 60)[0]

        def after_a_call():
            with urlopen(address) as response:
                seen = Scrape(response.read().decode())
            return seen if seen.total("calls_total") else None

        seen = wait_until(after_a_call, 60)
        assert seen.total("workers") == seen.total("run_running", run="trial") == 1
        assert seen.total("bucket_saturation_ratio", key="main", dimension="tokens") is not None
        run.process.terminate()
        assert run.wait().status == 3 and "Traceback" not in run.stderr
