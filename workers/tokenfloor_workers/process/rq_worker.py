"""The RQ worker, and all the code that depends on RQ's internals."""

import logging
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from redis import Redis, ResponseError
from rq import Queue
from rq.exceptions import DequeueTimeout
from rq.executions import Execution
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.utils import now
from rq.worker import BaseWorker

from tokenfloor.core.errors import InputError
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.queue import JOB_FUNCTION
from tokenfloor.store.roster import queue_counts

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.5  # between polls of the queues, in case a notification was missed
TAKE_OVER_SECONDS = 0.3  # then it takes other workers' shares too: they may be full, frozen or dead
# RQ's heartbeats only keep `rq info` accurate. Leases, not RQ's retries, bring back a lost conversation.
HEARTBEAT_SECONDS = 60
DEQUEUE_SECONDS = 1

Play = Callable[[str, int, int], Future[None]]


@dataclass(frozen=True)
class RunQueue:
    """One run's job queue, as a standing worker sees it."""

    queue: Queue
    released: str  # the key of the run's conversations that are queued or playing
    priority: int
    share: float  # this worker's fraction of the capacity that can serve the run


class QueueSelector:
    """Chooses the run that a standing worker takes its next job from.

    Higher priorities come first. A worker takes only its share of a run's jobs, as long as the other workers take
    theirs. The event loop updates the list of runs, and the thread that takes jobs reads it.
    """

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._runs: Sequence[RunQueue] = ()
        self._changed = threading.Event()
        self._skipped_since: dict[str, float] = {}

    def update(self, runs: Sequence[RunQueue]) -> None:
        before, self._runs = self._runs, runs
        if runs != before:
            self.wake()

    def wake(self) -> None:
        self._changed.set()

    def choose(self, playing: Counter[str]) -> Queue | None:
        """Return the queue to take from, or wait briefly and return None. `playing` counts our jobs by queue."""
        self._changed.clear()
        runs = sorted(self._runs, key=lambda run: (-run.priority, playing[run.queue.name]))
        counts = queue_counts(self._redis, [(run.queue.key, run.released) for run in runs])
        now = time.monotonic()
        waiting = [(run, released) for run, (queued, released) in zip(runs, counts, strict=True) if queued]
        self._skipped_since = {run.queue.name: self._skipped_since.get(run.queue.name, math.inf) for run, _ in waiting}
        for run, released in waiting:
            name = run.queue.name
            if (
                playing[name] < released * run.share
                or run.share == 1
                or now - self._skipped_since[name] >= TAKE_OVER_SECONDS
            ):
                return run.queue
            self._skipped_since[name] = min(now, self._skipped_since[name])
        self._changed.wait(TAKE_OVER_SECONDS / 3 if waiting else IDLE_SECONDS)
        return None


class PlayJob(Job):
    """Runs tokenfloor's job function, and nothing else that a job may name: no function, callback or webhook."""

    play: Play
    success_callback = failure_callback = stopped_callback = None

    def _execute(self) -> Future[None]:
        if self.func_name != JOB_FUNCTION:
            raise ValueError(f"this worker runs only {JOB_FUNCTION}")
        run_id, number, epoch = self.args
        return self.play(str(run_id), int(number), int(epoch))

    def send_webhooks(self, *_: Any, **__: Any) -> None: ...


class ThreadedWorker(BaseWorker):
    """An RQ worker that runs many jobs at once on the event loop. One thread starts them, and another ends them."""

    def __init__(
        self, queue: Queue, name: str, capacity: int, play: Play, selector: QueueSelector | None = None
    ) -> None:
        queue.job_class = PlayJob  # RQ's maintenance loads abandoned jobs through the queue, and calls their callbacks
        super().__init__([queue], name, connection=queue.connection, job_class=PlayJob, serializer=JSONSerializer)
        self.log.setLevel(logging.WARNING)
        self._play, self._selector = play, selector
        self._slots = threading.Semaphore(capacity)
        self._playing: dict[str, tuple[Job, Execution]] = {}
        self._ended: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._finisher = threading.Thread(target=self._finish_jobs, daemon=True)
        self._last_heartbeat = time.monotonic()
        self.stopping = threading.Event()

    def check_redis(self) -> None:
        """Raise InputError if Redis lacks LMOVE. RQ does not check, and the worker would run on and take no jobs."""
        try:
            self.connection.lmove(f"{self.key}:empty", self.queues[0].key)
        except ResponseError as error:
            raise InputError(
                f"This Redis cannot hand out jobs: {error}\n"
                "Use Redis 6.2 or later, or Valkey, not in cluster mode, and with LMOVE and BLMOVE allowed."
            ) from None

    def take_jobs(self) -> None:
        """Take and start jobs until `stopping` is set.

        This replaces RQ's `work`, which exits when Redis is unreachable, and whose pub/sub thread can hang an exit.
        """
        self._finisher.start()
        while not self.stopping.is_set():
            try:
                self._heartbeat_if_due()
                self._take_one()
            except UNREACHABLE:
                self.stopping.wait(0.5)
            except Exception:  # such as a damaged job: without this thread, the worker would live on and take nothing
                log.exception("Could not take a job")
                self.stopping.wait(0.5)

    def teardown(self) -> None:
        self._ended.put(None)
        if self._finisher.is_alive():
            self._finisher.join(5)
        with suppress(*UNREACHABLE):
            self.register_death()  # type: ignore[no-untyped-call]

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return 3 * HEARTBEAT_SECONDS

    def handle_execution_ended(self, job: Job, queue: Queue, heartbeat_ttl: int) -> None:
        job.ended_at = now()  # without RQ's last heartbeat, which buys time for callbacks

    def execute_job(self, job: Job, queue: Queue) -> None:
        """Start a job without waiting for it. RQ's `perform_job` would hold a thread for each conversation."""
        assert isinstance(job, PlayJob)
        job.play, job.redis_server_version = self._play, self.get_redis_server_version()  # type: ignore[no-untyped-call]
        execution = self.prepare_execution(job)
        try:
            self.prepare_job_execution(job, remove_from_intermediate_queue=True)
            job.started_at = now()
            played = job.perform()
        except UNREACHABLE:  # its lease brings the conversation back
            self.executions.pop(execution.id, None)
            raise
        except Exception as error:
            (played := Future()).set_exception(error)
        self._playing[execution.id] = job, execution
        played.add_done_callback(lambda _: self._ended.put(lambda: self._finish(job, queue, execution, played)))

    def _take_one(self) -> None:
        if not self._slots.acquire(timeout=DEQUEUE_SECONDS):
            return
        started = False
        try:
            if found := self._dequeue():
                if self.stopping.is_set():
                    self._requeue(*found)
                else:
                    self.execute_job(*found)
                    started = True
        finally:
            if not started:
                self._slots.release()

    def _dequeue(self) -> tuple[Job, Queue] | None:
        queue: Queue | None = self.queues[0]
        if self._selector:
            queue = self._selector.choose(Counter(job.origin for job, _ in list(self._playing.values())))
        if queue is None:
            return None
        seconds = None if self._selector else DEQUEUE_SECONDS  # the selector does its own waiting
        with suppress(DequeueTimeout):
            return Queue.dequeue_any([queue], seconds, self.connection, job_class=PlayJob, serializer=JSONSerializer)
        return None

    def _requeue(self, job: Job, queue: Queue) -> None:
        with self.connection.pipeline() as pipeline:
            pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
            queue.push_job_id(job.id, pipeline, at_front=True)
            pipeline.execute()

    def _finish_jobs(self) -> None:
        """Record finished jobs one at a time. RQ holds one connection while it asks for another, so many would
        deadlock.
        """
        while end := self._ended.get():
            try:
                with suppress(*UNREACHABLE):  # RQ's record of the job then expires
                    end()
            except Exception:
                log.exception("Could not end a job")

    def _finish(self, job: Job, queue: Queue, execution: Execution, played: Future[None]) -> None:
        try:
            played.result()
        except Exception:
            self._finalize_failure(job, queue, execution, sys.exc_info())
        else:
            self._finalize_success(job, queue, execution, None)
        finally:
            self.executions.pop(execution.id, None)
            del self._playing[execution.id]
            self._slots.release()

    def _heartbeat_if_due(self) -> None:
        if time.monotonic() - self._last_heartbeat < HEARTBEAT_SECONDS:
            return
        self._last_heartbeat = time.monotonic()
        if self.connection.exists(self.key):
            self.heartbeat()
        else:  # it expired in an outage, and a heartbeat would bring back only its time
            self.register_birth()  # type: ignore[no-untyped-call]
        for job, execution in list(self._playing.values()):
            self.maintain_heartbeats(job, execution)
        if self.should_run_maintenance_tasks:
            self.run_maintenance_tasks()  # type: ignore[no-untyped-call]
