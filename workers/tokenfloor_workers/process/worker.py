"""A worker's event loop: it plays the jobs that RQ hands it, and advances the runs of its queue."""

import asyncio
import logging
import os
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from tokenfloor.core.errors import Halted
from tokenfloor.metering.providers import Providers
from tokenfloor.runs import scheduler
from tokenfloor.runs.queue import RUN_OPENED, STANDING_QUEUE, clear_queue, lane_of, open_queue
from tokenfloor.store import keys
from tokenfloor.store.claim import ConversationClaim, renew
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor_workers.jobs import OpenRun, play
from tokenfloor_workers.jobs.worker_gateway import WorkerGateway
from tokenfloor_workers.process.registration import WorkerRegistration
from tokenfloor_workers.process.rq_worker import Lane, Lanes, ThreadedWorker

log = logging.getLogger(__name__)

TICK_SECONDS = 1
LEAST_TICK_SECONDS = 0.02  # jobs that end together are followed by one advance
DRAIN_SECONDS = 120  # for calls in flight to be answered, since they have been paid for


class Worker:
    def __init__(self, db: Database, providers: Providers, queue: str, capacity: int) -> None:
        self._db, self._providers = db, providers
        self._loop = asyncio.get_running_loop()
        self._name = f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:6]}"
        self._queue = open_queue(db.url, queue)
        self._post = WorkerRegistration(db, providers.config, queue, self._name, capacity)
        self._lanes = Lanes(self._queue.connection) if queue == STANDING_QUEUE else None  # `run` has only one
        self._rq = ThreadedWorker(self._queue, self._name, capacity, self._play_from_thread, self._lanes)
        self._runs: dict[str, OpenRun] = {}
        self._opening = asyncio.Lock()
        self._gateway = WorkerGateway(providers.config.gateway)
        self._holds: set[ConversationClaim] = set()
        self._jobs: dict[asyncio.Task[object], str] = {}  # and the run of each
        self._tick_now = asyncio.Event()

    @property
    def draining(self) -> bool:
        return self._providers.limiter.closed.is_set()

    def drain(self) -> None:
        """Take no more jobs and send no more calls. Unfinished conversations go back to their runs."""
        self._rq.stopping.set()
        self._providers.limiter.close()
        self._post.capacity = 0

    async def serve(self) -> None:
        self._rq.require_a_usable_redis()
        await self._post.take_stock()
        self._rq.register_birth()  # type: ignore[no-untyped-call]
        (taking := threading.Thread(target=self._rq.take_jobs, daemon=True)).start()
        log.info("Worker %s plays up to %d conversations at once", self._name, self._post.capacity)
        standing = (self._listen(self._lanes), self._post.follow_the_code()) if self._lanes else ()
        chores = [asyncio.create_task(chore) for chore in (*standing, self._stay_alive(), self._tick())]
        closed = asyncio.create_task(self._providers.limiter.closed.wait())
        ended, _ = await asyncio.wait([*chores, closed], return_when=asyncio.FIRST_COMPLETED)
        self.drain()
        if self._jobs:
            log.info("Waiting for the calls in flight of %d conversations", len(self._jobs))
            await asyncio.wait(list(self._jobs), timeout=DRAIN_SECONDS)
        self._db.patient = False
        for task in (*chores, *self._jobs):
            task.cancel()
        await asyncio.gather(*chores, *self._jobs, return_exceptions=True)
        for run_id in list(self._runs):
            await self._close(run_id)
        await self._gateway.close()
        with suppress(*UNREACHABLE):
            await self._post.leave()
        await asyncio.to_thread(self._rq.teardown)
        if self._lanes:  # without them the thread is blocked on Redis, and `run` would wait a second for it
            self._lanes.wake()
            await asyncio.to_thread(taking.join, 1)
            self._queue.connection.close()
        for task in ended:
            task.result()

    def _play_from_thread(self, run_id: str, number: int, epoch: int) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(self._play(run_id, number, epoch), self._loop)

    async def _play(self, run_id: str, number: int, epoch: int) -> None:
        task = asyncio.current_task()
        assert task
        self._jobs[task] = ""
        task.add_done_callback(self._jobs.pop)
        if (run := await self._open(run_id)) is None:
            return
        self._jobs[task] = run_id
        if (claim := await ConversationClaim.claim(run.store, number, epoch)) is None:
            return
        self._holds.add(claim)
        try:
            await play(run, claim, self._providers)
        except Halted:
            await claim.give_back()
        finally:
            self._holds.discard(claim)
            self._tick_now.set()

    async def _open(self, run_id: str) -> OpenRun | None:
        """None for a run that this worker may not play."""
        async with self._opening:
            if (run := self._runs.get(run_id)) and self._lanes and await run.store.token() != run.manifest.token:
                for task in [task for task, playing in self._jobs.items() if playing == run_id]:
                    task.cancel()  # Redis has lost their run, and its id may be another's by now
                await self._close(run_id)
            if run_id not in self._runs and (admitted := await self._post.admit(run_id)):
                self._runs[run_id] = OpenRun(*admitted, self._tick_now.set, self._gateway)
            run = self._runs.get(run_id)
            return run if run and self._post.serves(run.manifest) else None

    async def _close(self, run_id: str) -> None:
        """It is forgotten last: if this is cancelled, `serve` still finds it, and ends its children."""
        await (run := self._runs[run_id]).close()
        with suppress(*UNREACHABLE):
            if self._lanes and await run.store.state() != "running":
                await asyncio.to_thread(clear_queue, self._db.url, run_id)
        del self._runs[run_id]

    async def _stay_alive(self) -> None:
        while True:
            await self._post.heartbeat()
            for store in {claim.run for claim in self._holds}:
                await renew(
                    self._db, store.keys.released, [claim.member for claim in self._holds if claim.run is store]
                )
            await asyncio.sleep(self._db.lease_seconds / 5)

    async def _listen(self, lanes: Lanes) -> None:
        """News only saves time. What is missed in an outage is found by the next tick."""
        while True:
            with suppress(*UNREACHABLE):
                async with self._db.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe(keys.news(self._queue.name))
                    while True:
                        if message := await channel.get_message(timeout=20):
                            (self._tick_now.set if message["data"] == RUN_OPENED else lanes.wake)()
            await asyncio.sleep(0.5)

    async def _tick(self) -> None:
        while True:
            self._tick_now.clear()
            started = time.monotonic()
            open_ids = {str(run_id) for run_id in await self._db.smembers(keys.open_runs(self._queue.name))}
            await self._close_all_but(open_ids)
            if not self.draining:
                runs = [run for run_id in sorted(open_ids) if (run := await self._open(run_id))]
                await (self._advance_side_by_side(runs, self._lanes) if self._lanes else self._advance_alone(runs))
            with suppress(TimeoutError):  # `advance` takes a third of a lease without a tick for an outage
                async with asyncio.timeout(min(TICK_SECONDS, self._db.lease_seconds / 10)):
                    await self._tick_now.wait()
            await asyncio.sleep(started + LEAST_TICK_SECONDS - time.monotonic())

    async def _close_all_but(self, open_ids: set[str]) -> None:
        async with self._opening:
            for run_id in self._runs.keys() - open_ids - set(self._jobs.values()):
                await self._close(run_id)

    async def _advance_alone(self, runs: list[OpenRun]) -> None:
        for run in runs:
            if not run.closing:  # then more workers may have come since the last roll call
                await self._post.look_round()
            await self._advance(run, self._post.room_for(run.manifest))

    async def _advance_side_by_side(self, runs: list[OpenRun], lanes: Lanes) -> None:
        if runs:
            await self._post.look_round()
        demands = [await scheduler.demand_of(run.store, run.manifest) for run in runs]
        rooms = [max(1, self._post.room_for(run.manifest)) for run in runs]
        lanes.follow(
            [
                Lane(lane_of(self._queue, run.store.run_id), run.store.keys.released, demand.priority, share)
                for run, demand, share in zip(runs, demands, (self._post.capacity / n for n in rooms), strict=True)
            ]
        )
        for n in sorted(range(len(runs)), key=lambda n: (-demands[n].priority, demands[n].out)):
            released = await self._advance(
                runs[n], scheduler.of_room(rooms[n], demands[n], demands[:n] + demands[n + 1 :])
            )
            demands[n] = replace(demands[n], out=demands[n].out + released)

    async def _advance(self, run: OpenRun, room: int) -> int:
        """Returns how many conversations it released."""
        step = await scheduler.advance(run.store, run.manifest, self._queue, room)
        run.closing = step.closing
        if step.state != "running":
            self._tick_now.set()
        return len(step.released)
