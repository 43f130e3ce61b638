"""The RQ queue. A job is JSON: a run, a conversation's number and its epoch."""

from collections.abc import Iterable
from uuid import uuid4

from redis import BlockingConnectionPool, Redis
from rq import Queue, worker_registration
from rq.serializers import JSONSerializer

from tokenfloor.store.manifest import Manifest

JOB_FUNCTION = "tokenfloor_workers.jobs.play"
STANDING_QUEUE = "tokenfloor"
_DAY_SECONDS = 86_400


def private_queue_name() -> str:
    """`run` has a queue of its own, so that no other checkout's workers play its conversations."""
    return f"{STANDING_QUEUE}-{uuid4().hex[:12]}"


def open_queue(redis_url: str, name: str) -> Queue:
    pool = BlockingConnectionPool.from_url(redis_url, max_connections=12, timeout=None, socket_timeout=30)
    return Queue(name, connection=Redis.from_pool(pool), serializer=JSONSerializer)


def job_prefix(manifest: Manifest) -> str:
    return f"{manifest.token}-"


def enqueue(queue: Queue, manifest: Manifest, released: Iterable[tuple[int, int]]) -> None:
    # No Retry: `advance` brings back a lost conversation, also when its worker died holding one of RQ's locks.
    queue.enqueue_many(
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


def remove_queue(redis_url: str, name: str) -> None:
    """Delete a private queue, with the jobs that its workers left."""
    queue = open_queue(redis_url, name)
    with queue.connection:
        registries = (queue.started_job_registry, queue.failed_job_registry)
        left = [job for registry in registries for job in registry.get_job_ids(cleanup=False)]
        for job_id in left + queue.intermediate_queue.get_job_ids():
            queue.connection.delete(queue.job_class.key_for(job_id))
        workers = worker_registration.WORKERS_BY_QUEUE_KEY % name
        if killed := worker_registration.get_keys(queue):
            queue.connection.srem(worker_registration.REDIS_WORKER_KEYS, *killed)
        queue.connection.delete(queue.intermediate_queue_key, workers, *(r.key for r in registries))
        queue.delete(delete_jobs=True)
