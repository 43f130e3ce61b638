"""Who is served first."""

import asyncio

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import client, config_with
from tokenfloor.core.errors import CallFailed, Halted

CONFIG = config_with({"tokens_per_minute": 600_000, "burst_seconds": 0.2})  # a bucket of 2,000


async def noting(order, name, call):
    await call
    order.append(name)


@on_a_skipping_clock
async def test_a_large_call_is_not_starved_by_small_ones_on_another_worker(redis_url):
    order = []
    async with client(redis_url, CONFIG, "run") as one, client(redis_url, CONFIG, "run") as other:
        await one.call(1_900)
        large = asyncio.create_task(noting(order, "large", one.call(1_800)))
        while not large.done() and len(order) < 200:
            await asyncio.gather(*(noting(order, "small", other.call(100)) for _ in range(5)))
        await large
    assert order.index("large") <= 10


@on_a_skipping_clock
async def test_a_higher_priority_overtakes_those_already_waiting(redis_url):
    order = []
    async with client(redis_url, CONFIG) as nightly, client(redis_url, CONFIG, priority=5) as urgent:
        await nightly.call(1_900)
        backlog = asyncio.gather(*(noting(order, "nightly", nightly.call(1_000)) for _ in range(10)))
        await asyncio.gather(*(noting(order, "urgent", urgent.call(1_000)) for _ in range(4)), backlog)
    assert order[:6].count("urgent") == 4


@on_a_skipping_clock
async def test_a_late_run_gets_an_even_share_and_no_more(redis_url):
    order = []
    async with client(redis_url, CONFIG) as early, client(redis_url, CONFIG) as late:
        for _ in range(12):
            await early.call(500)
        runs = (("early", early, 30), ("late", late, 15))
        await asyncio.gather(*(noting(order, name, run.call(500)) for name, run, calls in runs for _ in range(calls)))
    assert 7 <= order[:20].count("late") <= 13


@on_a_skipping_clock
async def test_within_a_run_the_lowest_rank_goes_first(redis_url):
    order = []
    async with client(redis_url, CONFIG) as worker:
        await worker.call(1_900)
        await asyncio.gather(*(noting(order, rank, worker.call(1_000, rank=rank)) for rank in (3, 1, 2)))
    assert order == [1, 2, 3]


@on_a_skipping_clock
async def test_one_call_warms_a_prefix_before_the_rest_use_it(redis_url):
    async with client(redis_url, CONFIG) as worker:
        await worker.call(1)
        first, *rest = sorted(await asyncio.gather(*(worker.call(1, seconds=0.1, prefix="p") for _ in range(4))))
    assert min(rest) - first > 0.099


@on_a_skipping_clock
async def test_warming_a_prefix_holds_up_only_the_calls_that_share_it(redis_url):
    async with client(redis_url, CONFIG, "run") as one, client(redis_url, CONFIG, "run") as other:
        start = await one.call(1)
        pairs = [asyncio.gather(*(w.call(1, seconds=0.5, prefix=str(n)) for w in (one, one, other))) for n in range(10)]
        for first, *rest in map(sorted, await asyncio.gather(*pairs)):
            assert first - start < 0.2
            assert all(0.499 < granted - first < 0.7 for granted in rest)


@on_a_skipping_clock
async def test_a_call_that_can_never_fit_fails_with_both_figures(redis_url):
    async with client(redis_url, CONFIG) as worker:
        with pytest.raises(CallFailed, match=r"at least 2,001 tokens.* is only 2,000"):
            await worker.call(2_001)
        await worker.call(2_000)


@on_a_skipping_clock
async def test_a_stale_epoch_cannot_reserve_and_a_stopped_run_dismisses_its_waiters(redis_url):
    async with client(redis_url, config_with({"tokens_per_minute": 100})) as worker:
        await worker.call(100)
        waiting = asyncio.create_task(worker.call(100))
        await asyncio.sleep(0.05)
        await worker.claim.run.stop("interrupted", "")
        with pytest.raises(Halted):
            await waiting
        await worker.claim.run.open("queue", 0, [0], {})
        with pytest.raises(Halted):
            await worker.call(0)


@on_a_skipping_clock
async def test_calls_that_arrive_together_on_two_workers_do_not_wait_for_each_other(redis_url):
    config = config_with({"max_in_flight": 1})
    async with client(redis_url, config, "run") as one, client(redis_url, config, "run") as other:
        async with one.reserve(1):
            both = asyncio.gather(one.call(1, arrived=1_800_000_000.00001), other.call(1, arrived=1_800_000_000.00002))
            await asyncio.sleep(1)
        assert len(await asyncio.wait_for(both, 1)) == 2
