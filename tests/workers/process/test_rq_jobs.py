"""The parts of RQ that the worker depends on, and the jobs that it will not run."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from threading import Barrier, Event, Thread

import pytest
from redis import Redis
from rq import Callback, Worker
from rq.job import Job

from tests.support import eventually, wait_until
from tests.support.in_process import playing
from tests.support.mock_provider import Hang
from tests.support.project import config_for, suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.store.queue import JOB_FUNCTION, open_queue
from tokenfloor_workers.process import rq_worker

TRAP = f"{__name__}.trap"
sprung = []


def trap(*arguments):
    sprung.append(arguments)


@pytest.fixture
def queue(redis_url):
    sprung.clear()
    with (queue := open_queue(redis_url, "trial")).connection:
        yield queue


@contextmanager
def serving(queue, play, capacity=2):
    players = ThreadPoolExecutor(capacity)
    worker = rq_worker.ThreadedWorker(queue, "tester", capacity, partial(players.submit, play))
    worker.register_birth()
    Thread(target=worker.take_jobs, daemon=True).start()
    try:
        yield worker
    finally:
        worker.stopping.set()
        players.shutdown()
        worker.teardown()


def test_rq_sees_the_worker_and_its_jobs_and_capacity_bounds_them(queue, monkeypatch):
    monkeypatch.setattr(rq_worker, "HEARTBEAT_SECONDS", 1)
    monkeypatch.setattr(rq_worker, "DEQUEUE_SECONDS", 0.1)
    played, go_on = [], Event()
    jobs = [queue.enqueue(JOB_FUNCTION, "run", number, 1, result_ttl=0) for number in range(3)]
    with serving(queue, lambda *job: (played.append(job), go_on.wait())):
        wait_until(lambda: len(played) == 2)
        assert [worker.name for worker in Worker.all(queue=queue)] == ["tester"]
        assert (set(queue.started_job_registry.get_job_ids()), queue.job_ids) == (
            {j.id for j in jobs[:2]},
            [jobs[2].id],
        )
        first_beat = queue.connection.hget(jobs[0].key, "last_heartbeat")
        wait_until(lambda: queue.connection.hget(jobs[0].key, "last_heartbeat") != first_beat)
        queue.connection.delete("rq:worker:tester")  # as after a long outage
        wait_until(lambda: queue.connection.hget("rq:worker:tester", "queues"))
        go_on.set()
        wait_until(lambda: not queue.connection.keys("rq:job:*"))
    assert sorted(played) == [("run", number, 1) for number in range(3)]
    assert Worker.all(queue=queue) == []


def test_a_redis_without_the_command_that_rq_takes_jobs_by_is_refused(own_redis):
    """As one before 6.2 is."""
    with (queue := open_queue(own_redis.url, "trial")).connection:
        queue.connection.execute_command("ACL", "SETUSER", "default", "-lmove")
        with pytest.raises(InputError, match=r"Use Redis 6\.2 or later"):
            rq_worker.ThreadedWorker(queue, "tester", 1, trap).check_redis()


def test_many_jobs_can_end_at_the_same_moment(queue, redis_url):
    together = Barrier(100)
    for number in range(together.parties):
        queue.enqueue(JOB_FUNCTION, "run", number, 1, result_ttl=0)
    with serving(queue, lambda *job: together.wait(), together.parties), Redis.from_url(redis_url) as client:
        wait_until(lambda: not client.keys("rq:job:*"))


def test_a_job_that_names_another_function_or_a_callback_runs_nothing(queue, tmp_path):
    played, callbacks = [], {"on_success": Callback(TRAP), "on_failure": Callback(TRAP)}
    foreign = queue.enqueue(os.mkdir, str(tmp_path / "made"), **callbacks)
    own = queue.enqueue(JOB_FUNCTION, "run", 0, 1, **callbacks)
    with serving(queue, lambda *job: played.append(job)):
        wait_until(lambda: foreign.is_failed and own.is_finished)
    assert (played, sprung, list(tmp_path.iterdir())) == ([("run", 0, 1)], [], [])


def test_a_job_that_breaks_is_failed_and_gives_its_place_to_the_next(queue):
    broken, whole = (queue.enqueue(JOB_FUNCTION, "run", number, 1) for number in (0, 1))
    with serving(queue, lambda run, number, epoch: 1 / number, capacity=1):
        wait_until(lambda: broken.is_failed and whole.is_finished)
    assert "ZeroDivisionError" in broken.latest_result().exc_string


def test_an_abandoned_job_runs_nothing_when_rq_clears_it_away(queue):
    job = queue.enqueue(JOB_FUNCTION, "run", 0, 1, on_failure=Callback(TRAP))
    queue.remove(job)
    job.set_status("started")
    queue.connection.zadd(queue.started_job_registry.key, {f"{job.id}:gone": 1})
    rq_worker.ThreadedWorker(queue, "tester", 1, trap).run_maintenance_tasks()
    assert (job.is_failed, sprung) == (True, [])


@pytest.mark.parametrize("damage", [{"data": b"\x80\x04 not JSON"}, {"created_at": "never"}, {"timeout": "soon"}])
def test_a_damaged_job_does_not_stop_the_worker_taking_others(queue, damage):
    played = []
    queue.connection.hset(queue.enqueue(JOB_FUNCTION, "damaged", 0, 1).key, mapping=damage)
    queue.enqueue(JOB_FUNCTION, "whole", 0, 1)
    with serving(queue, lambda *job: played.append(job)):
        assert wait_until(lambda: played, 5) == [("whole", 0, 1)]


def test_a_job_that_arrives_as_the_worker_stops_is_left_for_another(queue):
    with serving(queue, trap) as worker:
        wait_until(lambda: queue.connection.info("clients")["blocked_clients"])
        worker.stopping.set()
        job = queue.enqueue(JOB_FUNCTION, "run", 0, 1)
        wait_until(lambda: queue.job_ids == [job.id], 5)
    assert (sprung, queue.intermediate_queue.get_job_ids()) == ([], [])


async def test_a_job_delivered_twice_is_played_once(sandbox, redis_url):
    provider = sandbox(intercept=lambda number, body: Hang(0.3))
    async with playing(redis_url, config_for(provider), suite_of()) as run:
        await eventually(lambda: provider.books.calls)
        epoch = int(await run.store.db.hget(run.store.keys.epochs, "0"))
        with (queue := open_queue(redis_url, run.queue)).connection:
            again = await asyncio.to_thread(queue.enqueue, JOB_FUNCTION, "trial", 0, epoch, result_ttl=0)
            await eventually(lambda: not Job.exists(again.id, queue.connection))
        await run.ended()
    assert (len(provider.books.calls), run.archive.summary.conversations.passed) == (1, 1)
