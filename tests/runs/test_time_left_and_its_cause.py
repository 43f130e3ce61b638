import math
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support import in_process
from tests.support.in_process import playing
from tests.support.project import config_for, suite_of
from tests.support.service import standing, submit
from tests.support.waiting import eventually
from tests.web.rig import leave_waiting
from tokenfloor.core.summary import Summary
from tokenfloor.reports.progress import progress_line
from tokenfloor.reports.wording import bottleneck_in_words, time_left
from tokenfloor.runs import start
from tokenfloor.runs.forecast import Load, seconds_until_done
from tokenfloor.runs.pace import with_pace
from tokenfloor.runs.service import status_of
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore

NOW = 1000
ALLOWANCE = {"keys": ["main"], "models": ["agent"], "meter": "tokens", "limit": 60_000, "period_seconds": 60}
ALLOWANCE |= {"burst_seconds": 2, "source": "config", "charged": 1}
RATE_LIMITED = {"waited_ms": 90_000, "busy_ms": 10_000}


def load(priority, seconds, allowance=1.0, workers=0.0):
    return Load(priority, seconds, {"allowance": allowance, "workers": workers})


@pytest.mark.parametrize(
    ("own", "others", "seconds"),
    [
        (load(0, 30), [load(5, 33)], 63),
        (load(0, 30), [load(0, 10)], 40),
        (load(0, 10), [load(0, 300)], 20),
        (load(0, 30), [load(5, 20, allowance=0.5)], 40),  # it gets the half that the other leaves
        (load(0, 30, allowance=0.2), [load(5, 20)], 50),  # it cannot make up the time afterwards
        (load(0, 30, allowance=0.2), [load(0, 500)], 30),  # it needs less than its share
        (load(0, 30, 0, workers=1), [load(5, 20, 0, workers=1), load(1, 7, 0, workers=1)], 57),
        (load(0, 30), [load(5, math.inf, allowance=0.25)], 40),
        (load(0, 30), [load(5, math.inf)], None),
    ],
)
def test_the_time_left_allows_for_other_runs(own, others, seconds):
    assert seconds_until_done(own, others) == pytest.approx(seconds)


def paced(state, wall, floor, progress, totals, **fields):
    summary = Summary.model_validate(
        {"run_id": "a", "suite": "a", "state": state, "created_at": 0, "conversations": {"total": 9, "playing": 3}}
        | {"progress": progress, "usage": {}, "cost_usd": 0, "wall_seconds": wall, "floor_seconds": floor}
        | {"roles": {}, "attempts": {}, "scores": {}, "allowances": [ALLOWANCE | {"floor_seconds": floor}]}
    )
    header = {"advanced_at": NOW, "queue": STANDING_QUEUE, "delay": ""} | fields
    manifest = SimpleNamespace(proxy=False, plan=None)
    return with_pace(summary, manifest, header, Counter({"status:ok": 50} | totals), NOW)


@pytest.mark.parametrize("delay", ["no_worker", "provider_errors", "stalled", "shared_allowance", "shared_workers"])
def test_lost_time_is_not_taken_for_the_pace(delay):
    summary = paced("running", 110, 10, 0.25, RATE_LIMITED | {f"lost_ms:{delay}": 100_000})
    assert (summary.seconds_left, summary.binding) == (30, "allowance")
    assert "For 1 min 40 s of its 1 min 50 s" in bottleneck_in_words(summary)


@pytest.mark.parametrize(
    ("fields", "cause", "seconds"),
    [
        ({"advanced_at": NOW - 6}, "no_worker", None),
        ({"delay": "stalled"}, "stalled", None),
        ({"slow_call_until": NOW + 1}, "stalled", None),
        ({"delay": "provider_errors", "delay_since": NOW - 60}, "provider_errors", None),
        ({"delay": "provider_errors", "delay_since": NOW - 1, "paused_until": NOW + 20}, "provider_errors", 21),
        ({"delay": "provider_errors", "delay_since": NOW - 1}, "latency", 1),
    ],
)
def test_a_run_that_is_held_up_says_why_and_promises_no_end_that_it_cannot_know(fields, cause, seconds):
    summary = paced("running", 9, 0, 0.9, {"busy_ms": 9000}, **fields)
    assert (summary.pace.cause, summary.seconds_left) == (cause, seconds)
    assert ("time left unknown" in progress_line(summary)) == (seconds is None)
    assert summary.conversations.playing == (0 if cause == "no_worker" else 3)


@pytest.mark.parametrize(
    ("floor", "totals", "queue", "binding", "words"),
    [
        (
            33,
            RATE_LIMITED | {"lost_ms:no_worker": 50_000},
            STANDING_QUEUE,
            "workers",
            "For 50.0 s of its 1 min 24 s, no",
        ),
        (83, RATE_LIMITED | {"lost_ms:no_worker": 50_000}, STANDING_QUEUE, "allowance", "A higher limit"),
        (33, RATE_LIMITED | {"lost_ms:shared_allowance": 50_000}, "own", "allowance", "other runs used the rate limit"),
        (3, RATE_LIMITED | {"lost_ms:provider_errors": 50_000}, "own", "provider_errors", "the provider's errors"),
        (1, {"short_of_workers_ms": 80_000}, "own", "workers", "A higher `--workers`"),
        (1, {"short_of_workers_ms": 80_000}, STANDING_QUEUE, "workers", "Another `tokenfloor worker`"),
        (1, {"cpu_bound_ms": 80_000}, "own", "workers", "CPU set the pace"),
        (1, {}, "own", "latency", "Response time set the pace"),
    ],
)
def test_what_bound_a_run_and_what_would_help(floor, totals, queue, binding, words):
    summary = paced("finished", 84, floor, 1, totals, queue=queue)
    assert summary.binding == binding and words in bottleneck_in_words(summary) and not time_left(summary)
    assert queue == "own" or "--workers" not in bottleneck_in_words(summary)


async def test_the_scheduler_records_each_kind_of_lost_time(redis_url, sandbox):
    """Each step is made to seem some seconds after the last, by moving the run's clock back."""
    await leave_waiting(redis_url, config_for(sandbox()), suite_of(8))
    async with connected(redis_url) as db:
        store = RunStore(db, "trial")

        async def lost_in(seconds, room=4, totals=(), **from_now):
            now, before = await db.seconds(), await store.totals()
            times = {name: now + ahead for name, ahead in (from_now | {"advanced_at": -seconds}).items()}
            await db.hset(store.keys.run, mapping={"paused_until": 0, "held_until": 0, "outranked_until": 0} | times)
            for name, amount in dict(totals).items():
                await db.hincrby(store.keys.totals, name, amount)
            await store.advance(STANDING_QUEUE, "lane", "job-", 4, room, most=4, room_alone=4)
            added = (await store.totals() - before).items()
            return {name[8:]: ms / 1000 for name, ms in added if name.startswith("lost_ms:")}

        def about(**seconds):
            return pytest.approx(seconds, abs=0.9)

        answered = {"status:ok": 4, "busy_ms": 4000}
        assert await lost_in(2, room=1) == about(no_worker=2)
        assert await lost_in(4, room=1, totals=answered) == about(shared_workers=3)
        assert await lost_in(2, totals=answered) == {}
        assert await lost_in(50) == about(no_worker=50)
        assert await lost_in(3, totals=answered, outranked_until=1) == about(shared_allowance=2)
        assert await lost_in(2, totals={"status:error": 1}) == about(provider_errors=2)
        assert await lost_in(2) == about(provider_errors=2)
        assert await lost_in(2, totals=answered) == {}
        assert await lost_in(2, paused_until=5) == about(provider_errors=2)
        assert await lost_in(2, held_until=1, quiet_since=-60) == {}
        assert await lost_in(2, quiet_since=-8) == {}
        assert await lost_in(2, quiet_since=-12) == about(stalled=12)


@pytest.mark.slow
async def test_a_run_behind_another_names_it_and_ends_later(redis_url, sandbox):
    limits = {"tokens_per_minute": 120_000, "burst_seconds": 0.3}
    config = config_for(sandbox(**limits), key={"limits": limits})
    async with playing(redis_url, config, suite_of(40, turns=6), run_id="nightly") as nightly:

        async def status(run):
            return await status_of(run.store, run.manifest, with_problems=False)

        async def has_a_pace():
            return (await status(nightly)).seconds_left

        await eventually(has_a_pace)
        async with playing(redis_url, config, suite_of(40, turns=6), run_id="urgent", priority=5) as urgent:

            async def waits():
                ahead, behind = await status(urgent), await status(nightly)
                return ahead.seconds_left and behind.seconds_left and behind.pace.runs_ahead and (ahead, behind)

            ahead, behind = await eventually(waits)
            alone = await nightly.summary()
    assert behind.pace.runs_ahead == ("urgent",) and not ahead.pace.runs_ahead
    assert behind.seconds_left > alone.seconds_left


async def test_a_run_that_waits_for_the_workers_names_the_one_that_has_them(redis_url, sandbox):
    config = config_for(sandbox(latency_seconds=0.1))
    async with standing(redis_url, config, capacity=5), connected(redis_url) as db:
        await submit(db, config, suite_of(50, turns=5), "urgent", priority=5)
        store = await submit(db, config, suite_of(50, turns=5), "nightly")

        async def waits():
            summary = await status_of(store, await store.manifest(), with_problems=False)
            return summary.pace.cause == "shared_workers" and summary

        assert "for the workers behind urgent" in bottleneck_in_words(await eventually(waits))


async def test_a_run_that_is_stored_and_not_yet_started_has_a_status(redis_url, sandbox):
    config, suite = in_process.load(config_for(sandbox()), suite_of())
    async with connected(redis_url) as db:
        store, manifest = RunStore(db, "trial"), start.freeze(suite, config, "trial")
        async with start.taken_over(store):
            await store.create(manifest, suite.scenarios)
            assert (await status_of(store, manifest)).state == "running"


@pytest.mark.parametrize(("wall", "binding"), [(8, "latency"), (1.5, "allowance")])
def test_a_slow_trip_to_redis_is_not_put_down_to_a_limit_that_was_hardly_used(wall, binding):
    assert paced("finished", wall, 0.8, 1, RATE_LIMITED | {"status:ok": 300}).binding == binding
