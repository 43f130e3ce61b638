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
from tokenfloor.core.tasks import supervise
from tokenfloor.metering.providers import Providers
from tokenfloor.runs import scheduler
from tokenfloor.store.claim import ConversationClaim, renew
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.queue import RUN_OPENED, STANDING_QUEUE, clear_queue, lane_of, open_queue
from tokenfloor.store.roster import listen_for_news
from tokenfloor.store.run import open_run_ids
from tokenfloor_workers.jobs import OpenRun, play
from tokenfloor_workers.jobs.broken import end_broken_job
from tokenfloor_workers.jobs.open_run import WorkerGateway
from tokenfloor_workers.process.registration import WorkerRegistration
from tokenfloor_workers.process.rq_worker import QueueSelector, RunQueue, ThreadedWorker

log = logging.getLogger(__name__)

TICK_SECONDS = 1
MIN_TICK_SECONDS = 0.02  # jobs that end together are followed by one advance
CPU_BOUND = 0.9  # of one core
DRAIN_SECONDS = 120  # for calls in flight to be answered, since they have been paid for


class CpuMeter:
    """Tells whether this process has been using all of a CPU core, which is all that Python can use."""

    def __init__(self) -> None:
        self._at, self._used, self._bound = time.monotonic(), time.process_time(), False

    def is_bound(self) -> bool:
        if (seconds := time.monotonic() - self._at) >= TICK_SECONDS:
            self._bound = time.process_time() - self._used > CPU_BOUND * seconds
            self._at, self._used = time.monotonic(), time.process_time()
        return self._bound


class Worker:
    """Plays up to `capacity` conversations at once from one queue.

    Besides its jobs it runs a few loops: `_tick` advances the scheduler of each open run, and `_renew_leases` keeps its
    claims on conversations. A standing worker also listens for new runs and watches the agents' code.
    """

    def __init__(self, db: Database, providers: Providers, queue: str, capacity: int) -> None:
        self._db, self._providers = db, providers
        self._loop = asyncio.get_running_loop()
        self._name = f"{socket.gethostname()}-{os.getpid()}-{uuid4().hex[:6]}"
        self._queue = open_queue(db.url, queue)
        self._registration = WorkerRegistration(db, providers.config, queue, self._name, capacity)
        self._selector = (
            QueueSelector(self._queue.connection) if queue == STANDING_QUEUE else None
        )  # `run` has only one
        self._rq = ThreadedWorker(self._queue, self._name, capacity, self._play_from_thread, self._selector)
        self._runs: dict[str, OpenRun] = {}
        self._opening = asyncio.Lock()
        self._gateway = WorkerGateway(providers.config.gateway)
        self._claims: set[ConversationClaim] = set()
        self._jobs: dict[asyncio.Task[object], str] = {}  # each task's run id
        self._tick_now = asyncio.Event()
        self._cpu = CpuMeter()

    @property
    def draining(self) -> bool:
        return self._providers.stopping.is_set()

    def drain(self) -> None:
        """Take no more jobs and send no more calls. Unfinished conversations go back to their runs."""
        self._rq.stopping.set()
        self._providers.stop()
        self._registration.capacity = 0

    async def serve(self) -> None:
        """Run until drained, then wait for the calls in flight and shut down."""
        self._rq.check_redis()
        await self._registration.refresh_offer()
        self._rq.register_birth()  # type: ignore[no-untyped-call]
        (job_thread := threading.Thread(target=self._rq.take_jobs, daemon=True)).start()
        log.info("Worker %s plays up to %d conversations at once", self._name, self._registration.capacity)
        # The worker cannot go on without these two, so it exits with their error.
        loops = [asyncio.create_task(self._renew_leases()), asyncio.create_task(self._tick())]
        if selector := self._selector:
            loops.append(supervise(lambda: self._listen(selector), "Listening for new runs"))
            loops.append(supervise(self._registration.watch_code, "Watching the agents' code"))
        closed = asyncio.create_task(self._providers.stopping.wait())
        ended, _ = await asyncio.wait([*loops, closed], return_when=asyncio.FIRST_COMPLETED)
        self.drain()
        if self._jobs:
            log.info("Waiting for the calls in flight of %d conversations", len(self._jobs))
            await asyncio.wait(list(self._jobs), timeout=DRAIN_SECONDS)
        self._db.patient = False
        for task in (*loops, *self._jobs):
            task.cancel()
        await asyncio.gather(*loops, *self._jobs, return_exceptions=True)
        for run_id in list(self._runs):
            await self._close(run_id)
        await self._gateway.close()
        with suppress(*UNREACHABLE):
            await self._registration.deregister()
        await asyncio.to_thread(self._rq.teardown)
        (closer := threading.Thread(target=self._close_queue_after, args=(job_thread,), daemon=True)).start()
        if self._selector:  # without one the thread is blocked on Redis, and `run` would wait a second for it
            self._selector.wake()
            await asyncio.to_thread(closer.join, 1)
        for task in ended:
            task.result()

    def _close_queue_after(self, job_thread: threading.Thread) -> None:
        job_thread.join()
        self._queue.connection.close()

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
        claim = None
        try:
            if claim := await ConversationClaim.claim(run.store, number, epoch):
                self._claims.add(claim)
                await play(run, claim, self._providers)
        except Halted:
            if claim:
                await claim.give_back()
        except UNREACHABLE:
            pass  # the worker is shutting down, and waits for Redis no longer
        except Exception as error:
            await end_broken_job(run, number, claim, error)
        finally:
            self._claims -= {claim}
            self._tick_now.set()

    async def _open(self, run_id: str) -> OpenRun | None:
        """Return the run, opening it if need be, or None if this worker may not play it."""
        async with self._opening:
            if (run := self._runs.get(run_id)) and self._selector and await run.store.token() != run.manifest.token:
                for task in [task for task, playing in self._jobs.items() if playing == run_id]:
                    task.cancel()  # Redis has lost their run, and its id may be another's by now
                await self._close(run_id)
            if run_id not in self._runs and (admitted := await self._registration.admit(run_id)):
                self._runs[run_id] = OpenRun(*admitted, self._tick_now.set, self._gateway)
            run = self._runs.get(run_id)
            return run if run and self._registration.serves(run.manifest) else None

    async def _close(self, run_id: str) -> None:
        """Close a run. It leaves `_runs` last, so that if this is cancelled, `serve` still ends its children."""
        await (run := self._runs[run_id]).close()
        with suppress(*UNREACHABLE):
            if self._selector and await run.store.state() != "running":
                await asyncio.to_thread(clear_queue, self._db.url, run_id)
        del self._runs[run_id]

    async def _renew_leases(self) -> None:
        while True:
            await self._registration.heartbeat()
            for store in {claim.run for claim in self._claims}:
                await renew(
                    self._db, store.keys.released, [claim.member for claim in self._claims if claim.run is store]
                )
            await asyncio.sleep(self._db.lease_seconds / 5)

    async def _listen(self, selector: QueueSelector) -> None:
        """Wake up when a run opens or jobs are queued. This only saves time: the next tick finds what was missed."""

        def on_news(news: str) -> None:
            if news == RUN_OPENED:
                self._tick_now.set()
            else:
                selector.wake()

        while True:
            with suppress(*UNREACHABLE):
                await listen_for_news(self._db, self._queue.name, on_news)
            await asyncio.sleep(0.5)

    async def _tick(self) -> None:
        while True:
            self._tick_now.clear()
            started = time.monotonic()
            open_ids = await open_run_ids(self._db, self._queue.name)
            await self._close_all_but(open_ids)
            if not self.draining:
                runs = [run for run_id in sorted(open_ids) if (run := await self._open(run_id))]
                await (
                    self._advance_shared_runs(runs, self._selector)
                    if self._selector
                    else self._advance_private_runs(runs)
                )
            with suppress(TimeoutError):  # `advance` takes a third of a lease without a tick for an outage
                async with asyncio.timeout(min(TICK_SECONDS, self._db.lease_seconds / 10)):
                    await self._tick_now.wait()
            await asyncio.sleep(started + MIN_TICK_SECONDS - time.monotonic())

    async def _close_all_but(self, open_ids: set[str]) -> None:
        async with self._opening:
            for run_id in self._runs.keys() - open_ids - set(self._jobs.values()):
                await self._close(run_id)

    async def _advance_private_runs(self, runs: list[OpenRun]) -> None:
        for run in runs:
            if not run.closing:  # then more workers may have come since the last heartbeat
                await self._registration.refresh_peers()
            await self._advance(run, self._registration.total_capacity(run.manifest))

    async def _advance_shared_runs(self, runs: list[OpenRun], selector: QueueSelector) -> None:
        """Advance the standing queue's runs, dividing the workers' capacity among them by priority."""
        if runs:
            await self._registration.refresh_peers()
        demands = [await scheduler.demand_of(run.store, run.manifest) for run in runs]
        capacities = [max(1, self._registration.total_capacity(run.manifest)) for run in runs]
        selector.update(
            [
                RunQueue(lane_of(self._queue, run.store.run_id), run.store.keys.released, demand.priority, share)
                for run, demand, share in zip(
                    runs, demands, (self._registration.capacity / n for n in capacities), strict=True
                )
            ]
        )
        for n in sorted(range(len(runs)), key=lambda n: (-demands[n].priority, demands[n].out)):
            released = await self._advance(
                runs[n],
                scheduler.share_of_room(capacities[n], demands[n], demands[:n] + demands[n + 1 :]),
                scheduler.share_of_room(capacities[n], demands[n], ()),
            )
            demands[n] = replace(demands[n], out=demands[n].out + released)

    async def _advance(self, run: OpenRun, capacity: int, room_alone: int = 0) -> int:
        """Run one step of the scheduler, and return how many conversations it released."""
        step = await scheduler.advance(
            run.store,
            run.manifest,
            self._queue,
            capacity,
            self._providers.config,
            room_alone=room_alone,
            cpu_bound=self._cpu.is_bound(),
        )
        run.closing = step.closing
        if step.state != "running":
            self._tick_now.set()
        return len(step.released)
