import asyncio
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually
from tests.support.books import opening
from tests.support.project import config_for, scripted, suite_of
from tests.support.service import ended, standing, submit
from tokenfloor.runs import scheduler
from tokenfloor_workers.jobs import OpenRun


def run(priority=0, need=200, out=0):
    return scheduler.Demand(priority, need, out)


@pytest.mark.parametrize(
    ("rivals", "places"),
    [
        ([], 80),
        ([run()], 40),
        ([run(out=75)], 5),
        ([run(need=10, out=10)], 70),
        ([run(priority=-1, out=80)], 16),
        ([run(priority=-2, out=80), run(priority=-1, out=15)], 4),
        ([run(priority=1, need=30)], 50),
    ],
)
def test_a_runs_part_of_a_hundred_places(rivals, places):
    assert scheduler.share_of_room(100, run(), rivals) == places


@given(st.integers(1, 500), st.lists(st.tuples(st.integers(-2, 2), st.integers(1, 400)), min_size=1, max_size=8))
def test_runs_that_arrive_in_any_order_fit_the_room(room, arrivals):
    present = []
    for priority, size in arrivals:
        present.append(run(priority, size, min(size, scheduler.share_of_room(room, run(priority, size), present))))
    assert 0 < sum(each.out for each in present) <= room


async def playing_now(store):
    return await store.db.zcard(store.keys.released)


async def test_an_urgent_run_finds_room_beside_one_that_would_fill_the_workers(provider, redis_url, db):
    config = config_for(provider)
    async with standing(redis_url, config, capacity=10):
        nightly = await submit(db, config, suite_of(30, turns=200), "nightly")
        await eventually(lambda: len(provider.books.calls) >= 8)
        assert (await ended(await submit(db, config, suite_of(2), "urgent", priority=5))).complete
        assert (await playing_now(nightly), await db.hlen(nightly.keys.outcomes)) == (8, 0)


async def test_workers_take_jobs_by_their_capacity(provider, redis_url, db):
    config = config_for(provider)
    async with standing(redis_url, config, capacity=100), standing(redis_url, config, capacity=300):
        await submit(db, config, suite_of(16, turns=200))

        async def by_worker():
            names = [await db.hget(job, "worker_name") for job in await db.keys("rq:job:*")]
            return len(names) == 16 and all(names) and Counter(names)

        assert sorted((await eventually(by_worker)).values()) == [4, 12]


async def test_an_urgent_run_overtakes_at_the_bucket_and_equals_share_it_evenly(sandbox, redis_url, db):
    provider = sandbox(latency_seconds=0.01)
    config = config_for(provider, key={"limits": {"max_in_flight": 1}})

    def suite(name, scenarios, turns):
        return suite_of([scripted(f"{name} {number}", turns) for number in range(scenarios)])

    def callers():
        return [opening(call.body).split()[0] for call in provider.books.calls]

    async with standing(redis_url, config):
        await submit(db, config, suite("wide", 8, 200), "wide")
        await submit(db, config, suite("narrow", 4, 200), "narrow")
        await eventually(lambda: callers().count("narrow") >= 20)
        await ended(await submit(db, config, suite("urgent", 4, 5), "urgent", priority=1))
    order = callers()
    opened = order.index("urgent")
    assert Counter(order[opened : opened + 15])["urgent"] >= 11  # an even share would be 5
    side_by_side = Counter(order[order.index("narrow") : opened])
    assert 0.75 < side_by_side["wide"] / side_by_side["narrow"] < 1.33  # by their conversations, it would be 2


async def test_a_run_is_not_forgotten_before_it_has_been_closed(provider, pace, redis_url, db, monkeypatch):
    pace.hurry.set()
    closings = []

    async def close(run):
        closings.append(run.store.run_id)
        if len(closings) == 1:
            await asyncio.Future()

    monkeypatch.setattr(OpenRun, "close", close)
    async with standing(redis_url, config_for(provider)):
        await submit(db, config_for(provider), suite_of())
        await eventually(lambda: closings)
    assert closings == ["trial", "trial"]
