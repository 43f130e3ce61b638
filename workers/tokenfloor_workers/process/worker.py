"""A worker's event loop: it plays the jobs that RQ hands it, and advances the runs of its queue."""

import asyncio
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from uuid import uuid4

from tokenfloor.core.errors import Halted
from tokenfloor.metering.providers import Providers
from tokenfloor.runs import scheduler
from tokenfloor.runs.queue import open_queue
from tokenfloor.store import keys, roster
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.hold import Hold, renew
from tokenfloor.store.run import RunStore
from tokenfloor_workers.jobs import OpenRun, play
from tokenfloor_workers.jobs.worker_gateway import WorkerGateway
from tokenfloor_workers.process.rq_worker import ThreadedWorker

log = logging.getLogger(__name__)

TICK_SECONDS = 1
LEAST_TICK_SECONDS = 0.02  # jobs that end together are followed by one advance
DRAIN_SECONDS = 120  # for calls in flight to be answered, since they have been paid for


class Worker:
    def __init__(self, db: Database, providers: Providers, queue: str, capacity: int) -> None:
        self._db, self._providers, self._capacity = db, providers, capacity
        self._loop = asyncio.get_running_loop()
        self._name = f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:6]}"
        self._queue = open_queue(db.url, queue)
        self._rq = ThreadedWorker(self._queue, self._name, capacity, self._play_from_thread)
        self._runs: dict[str, OpenRun] = {}
        self._gateway = WorkerGateway(providers.config.gateway)
        self._holds: set[Hold] = set()
        self._jobs: dict[asyncio.Task[object], str] = {}  # and the run of each
        self._room = capacity
        self._tick_now = asyncio.Event()

    @property
    def draining(self) -> bool:
        return self._providers.bucket.closed.is_set()

    def drain(self) -> None:
        """Take no more jobs and send no more calls. Unfinished conversations go back to their runs."""
        self._rq.stopping.set()
        self._providers.bucket.close()

    async def serve(self) -> None:
        self._rq.register_birth()  # type: ignore[no-untyped-call]
        threading.Thread(target=self._rq.take_jobs, daemon=True).start()
        log.info("Worker %s plays up to %d conversations from queue %s", self._name, self._capacity, self._queue.name)
        chores = [asyncio.create_task(chore) for chore in (self._stay_alive(), self._tick())]
        closed = asyncio.create_task(self._providers.bucket.closed.wait())
        ended, _ = await asyncio.wait([*chores, closed], return_when=asyncio.FIRST_COMPLETED)
        self.drain()
        if self._jobs:
            log.info("Waiting for the calls in flight of %d conversations", len(self._jobs))
            await asyncio.wait(list(self._jobs), timeout=DRAIN_SECONDS)
        self._db.patient = False
        for task in (*chores, *self._jobs):
            task.cancel()
        await asyncio.gather(*chores, *self._jobs, return_exceptions=True)
        for run in self._runs.values():
            await run.close()
        await self._gateway.close()
        with suppress(*UNREACHABLE):
            await roster.sign_off(self._db, self._queue.name, roster.Member(self._name, "", self._capacity))
        await asyncio.to_thread(self._rq.teardown)
        for task in ended:
            task.result()

    def _play_from_thread(self, run_id: str, number: int, epoch: int) -> None:
        asyncio.run_coroutine_threadsafe(self._play(run_id, number, epoch), self._loop).result()

    async def _play(self, run_id: str, number: int, epoch: int) -> None:
        task = asyncio.current_task()
        assert task
        self._jobs[task] = run_id
        task.add_done_callback(self._jobs.pop)
        run = await self._open(run_id)
        if run is None or (hold := await Hold.claim(run.store, number, epoch)) is None:
            return
        self._holds.add(hold)
        try:
            await play(run, hold, self._providers)
        except Halted:
            await hold.give_back()
        finally:
            self._holds.discard(hold)
            self._tick_now.set()

    async def _open(self, run_id: str) -> OpenRun | None:
        if run_id not in self._runs:
            store = RunStore(self._db, run_id)
            if (manifest := await store.manifest()) is None:
                return None
            self._runs.setdefault(run_id, OpenRun(store, manifest, self._tick_now.set, self._gateway))
        return self._runs[run_id]

    async def _stay_alive(self) -> None:
        while True:
            present = await roster.members(self._db, self._queue.name, roster.Member(self._name, "", self._capacity))
            self._room = sum(member.capacity for member in present)
            for store in {hold.run for hold in self._holds}:
                await renew(self._db, store.keys.released, [hold.member for hold in self._holds if hold.run is store])
            await asyncio.sleep(self._db.lease_seconds / 5)

    async def _tick(self) -> None:
        while True:
            self._tick_now.clear()
            started = time.monotonic()
            open_ids = {str(run_id) for run_id in await self._db.smembers(keys.open_runs(self._queue.name))}
            if not self.draining:
                await self._advance(open_ids)
            in_use = open_ids | set(self._jobs.values())
            for run in [self._runs.pop(run_id) for run_id in self._runs.keys() - in_use]:
                await run.close()
            with suppress(TimeoutError):  # `advance` takes a third of a lease without a tick for an outage
                async with asyncio.timeout(min(TICK_SECONDS, self._db.lease_seconds / 10)):
                    await self._tick_now.wait()
            await asyncio.sleep(started + LEAST_TICK_SECONDS - time.monotonic())

    async def _advance(self, run_ids: set[str]) -> None:
        for run_id in run_ids:
            if run := await self._open(run_id):
                if not run.closing:  # then more workers may have come since the last roll call
                    self._room = max(self._capacity, sum(await roster.capacities(self._db, self._queue.name)))
                run.closing = (await scheduler.advance(run.store, run.manifest, self._queue, self._room)).closing
