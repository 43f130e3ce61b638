"""Standing workers, as processes or inside the test's own, and runs for them."""

import asyncio
import os
from contextlib import asynccontextmanager
from unittest.mock import patch

from tests.support.in_process import load, working
from tests.support.project import SECRET
from tests.support.waiting import eventually, wait_until
from tokenfloor.app.follow import Unwatched, follow
from tokenfloor.runs.offers import standing_workers
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.service import submit_run
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore


def on_duty(redis_url):
    async def look():
        async with connected(redis_url) as db:
            return await standing_workers(db)

    return asyncio.run(look())


def start_workers(project, redis_url, count=1, *options):
    before = len(on_duty(redis_url))
    workers = [project.start("worker", *options) for _ in range(count)]

    def all_there():
        assert [worker.status for worker in workers] == [None] * count, workers[0].stderr
        return len(on_duty(redis_url)) == before + count

    wait_until(all_there, 40)
    return workers


@asynccontextmanager
async def standing(redis_url, config, capacity=500):
    """A standing worker inside the test's process. `config` is a dict."""
    with patch.dict(os.environ, SANDBOX_KEY=SECRET):
        async with connected(redis_url) as db:
            before = len(await standing_workers(db))

            async def has_come():
                return len(await standing_workers(db)) > before

            async with working(redis_url, load(config)[0], STANDING_QUEUE, capacity) as worker:
                await eventually(has_come)
                yield worker


async def submit(db, config, suite, run_id="trial", priority=0):
    config, suite = load(config, suite)
    await submit_run(db, suite, config, run_id, RunOptions(priority=priority), code_at_hand=False)
    return RunStore(db, run_id)


async def ended(store):
    return await asyncio.wait_for(follow(store, await store.manifest(), Unwatched()), 30)
