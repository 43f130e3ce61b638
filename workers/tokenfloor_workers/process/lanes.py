"""Which run's job a standing worker takes next: by priority, and only its share while the others take theirs."""

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from redis import Redis
from rq import Queue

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
