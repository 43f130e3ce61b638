"""The RQ queues. A job is JSON: a run, a conversation's number and its epoch."""

from collections.abc import Iterable
from uuid import uuid4

from redis import BlockingConnectionPool
from rq import Queue, worker_registration
from rq.serializers import JSONSerializer

from tokenfloor.store import keys
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.refusals import Parser, QueueClient

JOB_FUNCTION = "tokenfloor_workers.jobs.play"
STANDING_QUEUE = "tokenfloor"
RUN_OPENED, JOBS_QUEUED = "run", "jobs"  # the news that workers hear
_DAY_SECONDS = 86_400


def private_queue_name() -> str:
    """Name a new queue for one `run`, so that no other checkout's workers play its conversations."""
    return f"{STANDING_QUEUE}-{uuid4().hex[:12]}"


def open_queue(redis_url: str, name: str) -> Queue:
    pool = BlockingConnectionPool.from_url(
        redis_url, max_connections=12, timeout=None, socket_timeout=30, parser_class=Parser
    )
    return Queue(name, connection=QueueClient.from_pool(pool), serializer=JSONSerializer)


def lane_of(queue: Queue, run_id: str) -> Queue:
    """The RQ queue that holds one run's jobs. Each run has its own, so that a worker can choose between runs."""
    return Queue.from_queue_key(lane_key(queue.name, run_id), queue.connection, serializer=JSONSerializer)


def lane_key(queue: str, run_id: str) -> str:
    return Queue.redis_queue_namespace_prefix + (f"{queue}.{run_id}" if queue == STANDING_QUEUE else queue)


def job_prefix(manifest: Manifest) -> str:
    return f"{manifest.token}-"


def enqueue(queue: Queue, manifest: Manifest, released: Iterable[tuple[int, int]]) -> None:
    """Queue a job for each conversation and epoch."""
    # No Retry: `advance` brings back a lost conversation, also when its worker died holding one of RQ's locks.
    lane_of(queue, manifest.run_id).enqueue_many(
        Queue.prepare_data(
            JOB_FUNCTION,
            args=[manifest.run_id, number, epoch],
            job_id=f"{job_prefix(manifest)}{number}-{epoch}",
            description=f"{manifest.run_id} conversation {number}",
            timeout=-1,
            ttl=_DAY_SECONDS,
            result_ttl=0,
            failure_ttl=_DAY_SECONDS,
        )
        for number, epoch in released
    )
    if queue.name == STANDING_QUEUE:
        queue.connection.publish(keys.news(queue.name), JOBS_QUEUED)


def clear_queue(redis_url: str, run_id: str) -> None:
    """Empty a stopped run's queue on the standing workers. Jobs that a worker may still hold are left to expire."""
    with (standing := open_queue(redis_url, STANDING_QUEUE)).connection as redis:
        lane = lane_of(standing, run_id)
        for key in _left_by_workers(lane):
            redis.expire(key, _DAY_SECONDS)
        lane.empty()
        redis.srem(lane.redis_queues_keys, lane.key)


def remove_queue(redis_url: str, name: str) -> None:
    """Delete a private queue, with the jobs that its workers left."""
    queue = open_queue(redis_url, name)
    with queue.connection:
        workers = worker_registration.WORKERS_BY_QUEUE_KEY % name
        if killed := worker_registration.get_keys(queue):
            queue.connection.srem(worker_registration.REDIS_WORKER_KEYS, *killed)
        queue.connection.delete(workers, *_left_by_workers(queue))
        queue.delete(delete_jobs=True)


def _left_by_workers(queue: Queue) -> list[str]:
    """The keys of jobs that were taken and never ended, and of the lists that they are on. RQ gives none an expiry."""
    registries = (queue.started_job_registry, queue.failed_job_registry)
    taken = [job for registry in registries for job in registry.get_job_ids(cleanup=False)]
    jobs = map(queue.job_class.key_for, taken + queue.intermediate_queue.get_job_ids())
    return [*jobs, queue.intermediate_queue_key, *(registry.key for registry in registries)]
