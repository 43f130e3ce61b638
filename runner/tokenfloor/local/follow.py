"""Following a run that other processes play, until it stops."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.runs import archive
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.runs.standing import has_settled, status_of
from tokenfloor.runs.summarise import summarise
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

POLL_SECONDS = 0.25


class Watcher(Protocol):
    @property
    def interval_seconds(self) -> float: ...

    def show(self, summary: Summary) -> None: ...

    def say(self, text: str) -> None: ...


class Unwatched:
    interval_seconds = float("inf")

    def show(self, summary: Summary) -> None: ...

    def say(self, text: str) -> None: ...


async def follow(
    store: RunStore, manifest: Manifest, watcher: Watcher, chore: Callable[[], Awaitable[None]] | None = None
) -> Summary:
    """Waits out an outage of Redis, and the calls in flight after a stop. The run is then archived here too."""
    shown_at, reachable = float("-inf"), True
    while True:
        try:
            if await store.token() != manifest.token:
                raise TokenfloorError(f"Run {store.run_id!r} is gone from Redis.")
            if not reachable:
                await store.notice("outage", "Redis was unreachable for a while. Nothing was sent meanwhile.")
                watcher.say("Redis is back.")
                reachable = True
            if chore:
                await chore()
            if await is_over(store):
                summary = await summarise(store, manifest)
                await archive.export(store, manifest, summary)
                return summary
            if time.monotonic() - shown_at >= watcher.interval_seconds:
                shown_at = time.monotonic()
                watcher.show(await status_of(store, manifest, with_problems=False))
        except UNREACHABLE:
            if reachable:
                watcher.say("Redis is unreachable. Nothing is sent until it is back.")
            reachable = False
        await asyncio.sleep(POLL_SECONDS)


async def is_over(store: RunStore) -> bool:
    """A run of `run` is over when that command has ended, however it did."""
    if await store.db.exists(store.keys.driver):
        return False
    return await store.queue() != STANDING_QUEUE or (await store.state() != "running" and await has_settled(store))


async def over_within(store: RunStore, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not await is_over(store):
                await asyncio.sleep(POLL_SECONDS)
