"""Following a run that other processes play, until it stops."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from tokenfloor import archive
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.runs.service import status_of
from tokenfloor.runs.summary import finalise
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.refusals import describe_outage
from tokenfloor.store.run import RunStore

POLL_SECONDS = 0.25
BRIEF_OUTAGE_SECONDS = 2
OUTAGE_NOTICE = "Redis was unreachable or refused writes for a while. No calls were sent during that time."

T = TypeVar("T")


@contextmanager
def on_signals(handlers: Mapping[signal.Signals, Callable[[], object]]) -> Iterator[None]:
    """Handle signals on the event loop during a block, if this is the main thread. An ignored SIGHUP stays so."""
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


class Watcher(Protocol):
    """Where a command shows a run's progress and its messages."""

    @property
    def interval_seconds(self) -> float: ...

    def show(self, summary: Summary) -> None: ...

    def say(self, text: str) -> None: ...


class Unwatched:
    """A watcher that shows nothing."""

    interval_seconds = float("inf")

    def show(self, summary: Summary) -> None: ...

    def say(self, text: str) -> None: ...


class Outages:
    """Tells the user once when Redis is lost or refuses writes, and once when it is back."""

    def __init__(self, store: RunStore, watcher: Watcher) -> None:
        self._store, self._watcher = store, watcher
        self._since: float | None = None
        self._told = self._had_one = False

    def lost(self, error: Exception) -> None:
        self._since = self._since or time.monotonic()
        # A Redis at its memory limit comes and goes, so after the first outage only one that lasts gets a line.
        if not self._told and (not self._had_one or time.monotonic() - self._since >= BRIEF_OUTAGE_SECONDS):
            self._watcher.say(f"{describe_outage(error)}. Nothing is sent until it is back.")
            self._told = self._had_one = True

    async def check(self) -> None:
        """Raise one of UNREACHABLE while there is an outage. Reads alone would not show one that refuses writes."""
        await self._store.db.check_writable()
        if self._since:
            await self._store.notice("outage", OUTAGE_NOTICE)
            if self._told:
                self._watcher.say("Redis is back.")
            self._since, self._told = None, False
            await asyncio.sleep(POLL_SECONDS)  # the run's lock may have expired, and its command is about to renew it

    async def wait_out(self, step: Callable[[], Awaitable[T]], given_up: asyncio.Event) -> T:
        """Repeat a step until no outage breaks it, or until `given_up` is set."""
        while True:
            try:
                return await step()
            except UNREACHABLE as error:
                if given_up.is_set():
                    raise
                self.lost(error)
            await asyncio.sleep(POLL_SECONDS)


async def follow(
    store: RunStore, manifest: Manifest, watcher: Watcher, on_poll: Callable[[], Awaitable[None]] | None = None
) -> Summary:
    """Show a run's progress until it is over, and archive it. This waits out an outage of Redis."""
    shown_at, outages = float("-inf"), Outages(store, watcher)
    while True:
        try:
            if await store.token() != manifest.token:
                raise TokenfloorError(f"Run {store.run_id!r} is no longer in Redis. Start it again with a new id.")
            if await store.state() == "running":  # archiving one that has stopped is how a full Redis gets room
                await outages.check()
            if on_poll:
                await on_poll()
            if await is_over(store):
                summary = await finalise(store, manifest)
                await archive.export(store, manifest, summary)
                return summary
            if time.monotonic() - shown_at >= watcher.interval_seconds:
                shown_at = time.monotonic()
                watcher.show(await status_of(store, manifest, with_problems=False))
        except UNREACHABLE as error:
            outages.lost(error)
        await asyncio.sleep(POLL_SECONDS)


async def is_over(store: RunStore) -> bool:
    """Whether nothing more will happen in a run. One with its own workers is over when its command has ended."""
    if await store.is_locked():
        return False
    if await store.queue() != STANDING_QUEUE:
        return True
    return await store.state() != "running" and not await store.has_calls_in_flight()


async def wait_until_over(store: RunStore, seconds: float) -> None:
    """Wait until the run is over, or for `seconds` at most."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not await is_over(store):
                await asyncio.sleep(POLL_SECONDS)
