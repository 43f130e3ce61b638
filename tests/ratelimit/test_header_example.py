"""The worked example at the top of lua/lib/headers.lua."""

import asyncio

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import client, config_with
from tokenfloor.core.limits import LimitReading


@pytest.mark.parametrize(
    ("header", "level"), [(38_000, 36_000), (30_000, 31_000), (45_000, 36_000), (35_000, 36_000), (41_500, 36_000)]
)
@on_a_skipping_clock
async def test_the_level_falls_by_as_much_as_one_header_is_under_the_range(redis_url, header, level):
    async with client(redis_url, config_with({"tokens_per_minute": 60_000})) as worker:
        await worker.call(0, LimitReading("tokens", limit=60_000, remaining=50_000))
        call_a = asyncio.create_task(
            worker.call(10_000, LimitReading("tokens", limit=60_000, remaining=header), seconds=1)
        )
        await asyncio.sleep(0)
        async with worker.reserve(5_000):
            await call_a
            assert (await worker.pools())["all"]["meters"]["tokens"]["level"] == pytest.approx(level)
