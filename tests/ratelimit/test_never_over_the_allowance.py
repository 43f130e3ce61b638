"""Properties of the bucket, whatever its callers do."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import AsyncExitStack, ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import eventually
from tests.support.bucket import client, config_with

CAPACITY, PER_SECOND = 2_000, 10_000
LIMITS = {"tokens_per_minute": PER_SECOND * 60, "burst_seconds": CAPACITY / PER_SECOND}


def assert_within_allowance(grants):
    """Each grant is known to lie between two times. No stretch may hold more than a bucket and its refill."""
    for start, _, _ in grants:
        for _, end, _ in grants:
            inside = sum(tokens for earliest, latest, tokens in grants if earliest >= start and latest <= end)
            assert inside <= CAPACITY + PER_SECOND * max(0, end - start)


@pytest.mark.slow
async def test_processes_that_cancel_and_crash_stay_within_it_and_do_not_lock_it(redis_url):
    limits = LIMITS | {"max_in_flight": 4}
    with ExitStack() as running:
        processes = [
            running.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "tests.support.bucket_process", json.dumps(arguments)],
                    cwd=Path(__file__).parents[2],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for arguments in ([redis_url, limits, seed, 40, seed == 0] for seed in range(3))
        ]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            process.stdin.close()
        grants = [json.loads(line) for process in processes for line in process.stdout]
    assert [process.returncode for process in processes] == [9, 0, 0]
    assert sum(tokens for _, _, tokens in grants) > 3 * CAPACITY
    assert_within_allowance(grants)

    async with client(redis_url, config_with(limits), lease_seconds=1) as late, AsyncExitStack() as held:
        await late.call(0)
        async with asyncio.timeout(10):
            for _ in range(4):
                await held.enter_async_context(late.reserve(1))


CALL = st.tuples(
    st.integers(0, 2),  # which worker
    st.integers(1, CAPACITY),
    st.sampled_from(["answered", "dropped", "raises", "cancelled"]),
    st.integers(0, 12),  # turns of the event loop before a cancellation
)


@settings(max_examples=12)
@given(st.lists(CALL, min_size=4, max_size=10))
def test_however_calls_end_nothing_is_overdrawn_and_every_place_comes_back(redis_url, calls):
    config, grants = config_with(LIMITS | {"max_in_flight": 2}), []

    async def call(worker, tokens, ending):
        with suppress(ValueError):
            async with worker.reserve(tokens) as lease:
                grants.append((lease.granted_at, time.monotonic(), tokens))
                await asyncio.sleep(0.002)
                if ending == "raises":
                    raise ValueError

    async def run(worker, tokens, ending, delay):
        task = asyncio.create_task(worker.call(tokens) if ending == "answered" else call(worker, tokens, ending))
        if ending == "cancelled":
            for _ in range(delay):
                await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled() or task.exception() is None

    async def scenario():
        async with AsyncExitStack() as stack:
            workers = [await stack.enter_async_context(client(redis_url, config)) for _ in range(3)]
            await workers[0].call(0)
            await asyncio.gather(*(run(workers[which], *rest) for which, *rest in calls))

            async def idle():
                return await workers[0].in_flight() == 0

            await eventually(idle, 5)

    asyncio.run(scenario())
    assert_within_allowance(grants)
