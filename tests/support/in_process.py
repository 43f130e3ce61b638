"""Plays suites with real workers and real RQ jobs inside the test's process, which saves starting Python."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from uuid import uuid4

from tests.support.project import SECRET, Project
from tests.support.waiting import eventually
from tokenfloor import archive
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs import start
from tokenfloor.runs.summary import finalise
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import load_suite
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import private_queue_name, remove_queue
from tokenfloor.store.run import RunStore
from tokenfloor_workers.process.worker import Worker


def load(config, suite=None):
    """Through their files, so that a test can ask for nothing that a user could not."""
    with TemporaryDirectory() as folder:
        Project(folder, config, suite)
        Path(folder, ".env").unlink()
        loaded = load_config(Path(folder, "tokenfloor.yaml"))
        return loaded, suite and load_suite(Path(folder, "suite.yaml"), loaded, save_tool_lists=True)


@asynccontextmanager
async def working(redis_url, config, queue, capacity=500):
    """A worker with its own connections and its own side of the bucket, as in a process of its own."""
    async with connected(redis_url, True, config.lease_seconds) as db, open_providers(config, db) as providers:
        worker = Worker(db, providers, queue, capacity)
        serving = asyncio.create_task(worker.serve())
        try:
            yield worker
        finally:
            worker.drain()
            await serving


class Playing:
    """A run under way."""

    def __init__(self, store, manifest, queue):
        self.store, self.manifest, self.queue = store, manifest, queue
        self.workers = []
        self.archive = None  # once the block is left

    async def summary(self):
        return await finalise(self.store, self.manifest)

    async def ended(self, seconds=60):
        async def over():
            return await self.store.state() != "running"

        await eventually(over, seconds)


@asynccontextmanager
async def playing(
    redis_url,
    config,
    suite=None,
    *,
    run_id="trial",
    workers=1,
    capacity=500,
    priority=0,
    secret=SECRET,
    max_cost_usd=None,
):
    """`config` and `suite` are dicts: see project.py. With no suite, the run is resumed. Leaving interrupts it."""
    config, suite = load(config, suite)
    with patch.dict(os.environ, SANDBOX_KEY=secret):
        async with connected(redis_url, True, config.lease_seconds) as db:
            store = RunStore(db, run_id)
            if suite:
                await store.create(start.freeze(suite, config, run_id), suite.scenarios)
            run = Playing(store, await store.manifest(), private_queue_name())
            await db.set(store.keys.lock, uuid4().hex, ex=600)
            if max_cost_usd:
                await store.set_cap(max_cost_usd)
            await start.start(store, run.manifest, run.queue, priority)
            async with AsyncExitStack() as crew:
                for _ in range(workers):
                    run.workers.append(await crew.enter_async_context(working(redis_url, config, run.queue, capacity)))
                try:
                    yield run
                finally:
                    await store.stop("interrupted", "")
            await asyncio.to_thread(remove_queue, redis_url, run.queue)
            run.archive = archive.Archive(await archive.export(store, run.manifest, await run.summary()))
            await db.delete(store.keys.lock)


async def play(redis_url, config, suite=None, **options):
    """To the run's end. Returns its Archive: `.summary`, `.outcomes()`, `.transcripts()` and `.ledger()`."""
    async with playing(redis_url, config, suite, **options) as run:
        await run.ended()
    return run.archive
