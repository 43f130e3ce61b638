"""All that leans on RQ's insides. One thread starts jobs and one ends them. Between, they are on the event loop."""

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
from tokenfloor.runs.queue import JOB_FUNCTION
from tokenfloor.store.connection import UNREACHABLE

IDLE_SECONDS = 0.5  # between looks, in case news was missed
PATIENCE_SECONDS = 0.3  # then the others' shares are taken too, since those workers may be full, frozen or dead


@dataclass(frozen=True)
class Lane:
    queue: Queue
    released: str  # the key of the run's conversations that are queued or playing
    priority: int
    share: float  # this worker's part of the room that can serve the run


class Lanes:
    """Set from the event loop, and read by the thread that takes jobs."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._lanes: Sequence[Lane] = ()
        self._news = threading.Event()
        self._left_since: dict[str, float] = {}

    def follow(self, lanes: Sequence[Lane]) -> None:
        before, self._lanes = self._lanes, lanes
        if lanes != before:
            self.wake()

    def wake(self) -> None:
        self._news.set()

    def next(self, held: Counter[str]) -> Queue | None:
        """`held` counts this worker's jobs by queue. None, after a wait, when there is nothing for it."""
        self._news.clear()
        lanes = sorted(self._lanes, key=lambda lane: (-lane.priority, held[lane.queue.name]))
        with self._redis.pipeline(transaction=False) as pipeline:
            for lane in lanes:
                pipeline.llen(lane.queue.key)
                pipeline.zcard(lane.released)
            counts = pipeline.execute()
        now = time.monotonic()
        offered = [(lane, out) for lane, queued, out in zip(lanes, counts[::2], counts[1::2], strict=True) if queued]
        self._left_since = {lane.queue.name: self._left_since.get(lane.queue.name, math.inf) for lane, _ in offered}
        for lane, out in offered:
            name = lane.queue.name
            if held[name] < out * lane.share or lane.share == 1 or now - self._left_since[name] >= PATIENCE_SECONDS:
                return lane.queue
            self._left_since[name] = min(now, self._left_since[name])
        self._news.wait(PATIENCE_SECONDS / 3 if offered else IDLE_SECONDS)
        return None


log = logging.getLogger(__name__)

# RQ's own heartbeats only keep `rq info` true. Lost conversations come back by their leases, much sooner.
HEARTBEAT_SECONDS = 60
DEQUEUE_SECONDS = 1

Play = Callable[[str, int, int], Future[None]]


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
    def __init__(self, queue: Queue, name: str, capacity: int, play: Play, lanes: Lanes | None = None) -> None:
        queue.job_class = PlayJob  # RQ's upkeep loads abandoned jobs through the queue, and calls their callbacks
        super().__init__([queue], name, connection=queue.connection, job_class=PlayJob, serializer=JSONSerializer)
        self.log.setLevel(logging.WARNING)
        self._play, self._lanes = play, lanes
        self._places = threading.Semaphore(capacity)
        self._playing: dict[str, tuple[Job, Execution]] = {}
        self._ended: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._bookkeeper = threading.Thread(target=self._keep_books, daemon=True)
        self._beaten_at = time.monotonic()
        self.stopping = threading.Event()

    def require_a_usable_redis(self) -> None:
        """RQ does not check, and the worker would live on and take nothing."""
        try:
            self.connection.lmove(f"{self.key}:empty", self.queues[0].key)
        except ResponseError as error:
            raise InputError(
                f"This Redis cannot hand out jobs: {error}\n"
                "Use Redis 6.2 or later, or Valkey, not in cluster mode, and with LMOVE and BLMOVE allowed."
            ) from None

    def take_jobs(self) -> None:
        """In place of `work`, which leaves when Redis does, and starts a pub/sub thread that can hang an exit."""
        self._bookkeeper.start()
        while not self.stopping.is_set():
            try:
                self._keep_house()
                self._take_one()
            except UNREACHABLE:
                self.stopping.wait(0.5)
            except Exception:  # such as a damaged job: without this thread, the worker would live on and take nothing
                log.exception("Could not take a job")
                self.stopping.wait(0.5)

    def teardown(self) -> None:
        self._ended.put(None)
        if self._bookkeeper.is_alive():
            self._bookkeeper.join(5)
        with suppress(*UNREACHABLE):
            self.register_death()  # type: ignore[no-untyped-call]

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0) -> int:
        return 3 * HEARTBEAT_SECONDS

    def handle_execution_ended(self, job: Job, queue: Queue, heartbeat_ttl: int) -> None:
        job.ended_at = now()  # without RQ's last heartbeat, which buys time for callbacks

    def execute_job(self, job: Job, queue: Queue) -> None:
        """The first half of RQ's `perform_job`, which would hold a thread, and its stack, for each conversation."""
        assert isinstance(job, PlayJob)
        job.play, job.redis_server_version = self._play, self.get_redis_server_version()  # type: ignore[no-untyped-call]
        execution = self.prepare_execution(job)
        try:
            self.prepare_job_execution(job, remove_from_intermediate_queue=True)
            job.started_at = now()
            played = job.perform()
        except Exception as error:
            (played := Future()).set_exception(error)
        self._playing[execution.id] = job, execution
        played.add_done_callback(lambda _: self._ended.put(lambda: self._end(job, queue, execution, played)))

    def _take_one(self) -> None:
        if not self._places.acquire(timeout=DEQUEUE_SECONDS):
            return
        started = False
        try:
            if found := self._dequeue():
                if self.stopping.is_set():
                    self._put_back(*found)
                else:
                    self.execute_job(*found)
                    started = True
        finally:
            if not started:
                self._places.release()

    def _dequeue(self) -> tuple[Job, Queue] | None:
        queue: Queue | None = self.queues[0]
        if self._lanes:
            queue = self._lanes.next(Counter(job.origin for job, _ in list(self._playing.values())))
        if queue is None:
            return None
        seconds = None if self._lanes else DEQUEUE_SECONDS  # the lanes do their own waiting
        with suppress(DequeueTimeout):
            return Queue.dequeue_any([queue], seconds, self.connection, job_class=PlayJob, serializer=JSONSerializer)
        return None

    def _put_back(self, job: Job, queue: Queue) -> None:
        with self.connection.pipeline() as pipeline:
            pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
            queue.push_job_id(job.id, pipeline, at_front=True)
            pipeline.execute()

    def _keep_books(self) -> None:
        """One at a time: RQ holds one connection while it asks for another, so many would deadlock on the pool."""
        while end := self._ended.get():
            try:
                with suppress(*UNREACHABLE):
                    end()
            except Exception:
                log.exception("Could not end a job")

    def _end(self, job: Job, queue: Queue, execution: Execution, played: Future[None]) -> None:
        try:
            played.result()
            self._finalize_success(job, queue, execution, None)
        except Exception:
            self._finalize_failure(job, queue, execution, sys.exc_info())
        finally:
            self.executions.pop(execution.id, None)
            del self._playing[execution.id]
            self._places.release()

    def _keep_house(self) -> None:
        if time.monotonic() - self._beaten_at < HEARTBEAT_SECONDS:
            return
        self._beaten_at = time.monotonic()
        if self.connection.exists(self.key):
            self.heartbeat()
        else:  # it expired in an outage, and a heartbeat would bring back only its time
            self.register_birth()  # type: ignore[no-untyped-call]
        for job, execution in list(self._playing.values()):
            self.maintain_heartbeats(job, execution)
        if self.should_run_maintenance_tasks:
            self.run_maintenance_tasks()  # type: ignore[no-untyped-call]
