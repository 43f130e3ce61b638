"""The list of a queue's living workers, what they offer, and the channel that brings them news."""

import math
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

from redis import Redis

from tokenfloor.store import keys
from tokenfloor.store.connection import Database, Script

_LIST_WORKERS = Script("tokenfloor.store", "list_workers")


class Member(NamedTuple):
    """One worker on the list."""

    name: str
    offer: str  # the offer's digest; empty for the workers of a `run`, which serve that one run
    capacity: int  # 0 while it drains

    def __str__(self) -> str:
        return f"{self.name}:{self.offer}:{self.capacity}"


async def members(db: Database, queue: str, present: Member | None = None) -> list[Member]:
    """List the living workers. A worker passes itself as `present`, to join the list or stay on it."""
    stored = await _LIST_WORKERS(db, key=keys.workers(queue), member=present and str(present), seconds=db.lease_seconds)
    parts = (member.rsplit(":", 2) for member in stored)
    return [Member(name, offer, int(capacity)) for name, offer, capacity in parts]


async def has_worker_on(db: Database, queue: str, host: str) -> bool:
    """Whether a living worker of the queue is on this host."""
    living = await db.zrangebyscore(keys.workers(queue), await db.seconds(), "+inf")
    return any(str(member).startswith(f"{host}-") for member in living)


async def capacities(db: Database, queue: str) -> list[int]:
    return [member.capacity for member in await members(db, queue)]


async def remove(db: Database, queue: str, member: Member) -> None:
    await db.zrem(keys.workers(queue), str(member))


def digest_of(offer: str) -> str:
    return sha256(offer.encode()).hexdigest()[:24]


async def advertise(db: Database, offer: str) -> None:
    """Store a worker's offer, or renew it. Workers with equal offers share one key."""
    key, seconds = keys.offer(digest_of(offer)), math.ceil(2 * db.lease_seconds)
    if not await db.expire(key, seconds):
        await db.set(key, offer, ex=seconds)


async def offer(db: Database, digest: str) -> str | bytes | None:
    return await db.get(keys.offer(digest))


async def publish_news(db: Database, queue: str, news: str) -> None:
    await db.publish(keys.news(queue), news)


async def listen_for_news(db: Database, queue: str, on_news: Callable[[str], object]) -> None:
    """Call `on_news` with each message to a queue's workers, until cancelled or the connection is lost."""
    async with db.pubsub(ignore_subscribe_messages=True) as channel:
        await channel.subscribe(keys.news(queue))
        while True:
            if message := await channel.get_message(timeout=20):
                on_news(message["data"])


def queue_counts(redis: Redis, runs: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
    """Count each run's queued jobs and released conversations, given those two keys. It blocks, for RQ's thread."""
    with redis.pipeline(transaction=False) as pipeline:
        for queue_key, released_key in runs:
            pipeline.llen(queue_key)
            pipeline.zcard(released_key)
        counts = pipeline.execute()
    return list(zip(counts[::2], counts[1::2], strict=True))
