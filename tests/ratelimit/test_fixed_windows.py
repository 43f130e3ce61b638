"""Azure's windows, whose edges are the provider's own, with replies that take much of a window."""

import asyncio
import math
import random
import time
from collections import Counter

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import amounts, client, config_with
from tokenfloor.providers.headers import read_limits
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.ratelimit.ticket import Settlement

LIMIT, CALL = 60_000, 4_000
CONFIG = config_with({"tokens_per_minute": LIMIT}, "azure")


class Deployment:
    """Its first window ends 10 s into the test, long before the first reply."""

    def __init__(self, shown, others=0):
        self._shown, self._others, self._chance = shown, others, random.Random(1)
        self.ours, self.refused = Counter(), Counter()  # by window

    async def answer(self):
        sent_at = time.monotonic()
        await asyncio.sleep(self._chance.uniform(0.02, 0.3))
        window, elapsed = divmod(time.monotonic() + 50, 60)
        fits = self._others + self.ours[window] + CALL <= LIMIT
        self.ours[window] += CALL * fits
        self.refused[window] += not fits
        reset = math.ceil(60 - elapsed)
        figures = {"limit": LIMIT, "remaining": LIMIT - self._others - self.ours[window], "reset": reset}
        headers = {f"x-ratelimit-{name}-tokens": str(figures[name]) for name in self._shown}
        await asyncio.sleep(self._chance.uniform(15, 40) if fits else 0.05)
        return Settlement(
            "answered" if fits else "refused",
            amounts(CALL * fits),
            read_limits(CONFIG.keys["main"], headers, 60),
            sent_at=sent_at,
            seconds=time.monotonic() - sent_at,
            retry_after_seconds=None if fits else reset,
        )

    async def serve(self, redis_url):
        """Returns whether other traffic was seen."""

        async def call():
            while True:
                async with worker.reserve(CALL) as lease:
                    await worker.bucket.settle(lease, settlement := await self.answer())
                if settlement.result == "answered":
                    return

        async with client(redis_url, CONFIG) as worker:
            await asyncio.gather(*(call() for _ in range(70)))
            return (await allowances_of(worker.claim.run))[0].other_traffic


@pytest.mark.parametrize("shown", [("limit", "remaining", "reset"), ("remaining",), ()])
@on_a_skipping_clock
async def test_the_edge_is_found_and_each_window_is_filled(redis_url, shown):
    deployment = Deployment(shown)
    assert not await deployment.serve(redis_url)
    assert all(deployment.ours[window] >= LIMIT - 2 * CALL for window in (1, 2, 3, 4))
    assert list(+deployment.refused) == ([] if "reset" in shown else [1])


@on_a_skipping_clock
async def test_other_traffic_in_window_after_window_is_noticed(redis_url):
    assert await Deployment(("limit", "remaining", "reset"), others=12_000).serve(redis_url)
