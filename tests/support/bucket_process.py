"""A process that draws on the bucket with seeded sizes, cancellations and crashes, and prints each grant."""

import asyncio
import json
import os
import random
import sys
from contextlib import suppress

from tests.support.bucket import client, config_with


async def draw(url, limits, seed, calls, crash):
    chance = random.Random(seed)
    async with client(url, config_with(limits), lease_seconds=1) as worker:

        async def one(tokens, seconds, patience):
            with suppress(TimeoutError):
                async with asyncio.timeout(patience), worker.reserve(tokens) as lease:
                    print(json.dumps([lease.granted_at, asyncio.get_running_loop().time(), tokens]), flush=True)
                    if crash:
                        os._exit(9)
                    await asyncio.sleep(seconds)

        print("ready", flush=True)
        sys.stdin.readline()
        await worker.call(0)
        plans = [
            (chance.randint(1, 400), chance.random() / 50, chance.choice([None, None, chance.random()]))
            for _ in range(calls)
        ]
        await asyncio.gather(*(one(*plan) for plan in plans))


if __name__ == "__main__":
    asyncio.run(draw(*json.loads(sys.argv[1])))
