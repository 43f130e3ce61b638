"""Following a run that other processes play, until it stops."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol

from tokenfloor import archive
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.runs.service import status_of
from tokenfloor.runs.start import has_settled
from tokenfloor.runs.summary import finalise
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore


@contextmanager
def on_signals(handlers: Mapping[signal.Signals, Callable[[], object]]) -> Iterator[None]:
    """Under nohup, SIGHUP stays ignored. Only the main thread can hear of any."""
    loop, in_main = asyncio.get_running_loop(), threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in handlers if in_main}
    if before.get(signal.SIGHUP) == signal.SIG_IGN:
        del before[signal.SIGHUP]
    for number in before:
        loop.add_signal_handler(number, handlers[number])
    try:
        yield
    finally:
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)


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


class Outages:
    """Waits out the loss of Redis, and says so once."""

    def __init__(self, store: RunStore, watcher: Watcher) -> None:
        self._store, self._watcher, self._away = store, watcher, False

    def lost(self) -> None:
        if not self._away:
            self._watcher.say("Redis is unreachable. Nothing is sent until it is back.")
        self._away = True

    async def reached(self) -> None:
        if self._away:
            await self._store.notice("outage", "Redis was unreachable for a while. Nothing was sent meanwhile.")
            self._watcher.say("Redis is back.")
        self._away = False


async def follow(
    store: RunStore, manifest: Manifest, watcher: Watcher, chore: Callable[[], Awaitable[None]] | None = None
) -> Summary:
    """Waits out an outage of Redis, and the calls in flight after a stop. The run is then archived here too."""
    shown_at, outages = float("-inf"), Outages(store, watcher)
    while True:
        try:
            if await store.token() != manifest.token:
                raise TokenfloorError(f"Run {store.run_id!r} is gone from Redis. Start it again, under a new id.")
            await outages.reached()
            if chore:
                await chore()
            if await is_over(store):
                summary = await finalise(store, manifest)
                await archive.export(store, manifest, summary)
                return summary
            if time.monotonic() - shown_at >= watcher.interval_seconds:
                shown_at = time.monotonic()
                watcher.show(await status_of(store, manifest, with_problems=False))
        except UNREACHABLE:
            outages.lost()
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
