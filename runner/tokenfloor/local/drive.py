"""`run` and `resume`: own a run, with workers of its own, until it stops."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol
from uuid import uuid4

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.local.crew import Crew
from tokenfloor.local.redis_choice import redis_for
from tokenfloor.runs import archive, scheduler, submit
from tokenfloor.runs.queue import STANDING_QUEUE, open_queue, private_queue_name, remove_queue
from tokenfloor.runs.summarise import summarise
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import UNREACHABLE, connected
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import DRIVER_SECONDS, RunStore

POLL_SECONDS = 0.25


class Watcher(Protocol):
    interval_seconds: float

    def show(self, summary: Summary) -> None: ...

    def say(self, text: str) -> None: ...


def run_suite(suite: Suite, config: Config, run_id: str, workers: int, priority: int, watcher: Watcher) -> Summary:
    require_secrets(config, suite.model_names().values())
    manifest = submit.freeze(suite, config, run_id)

    async def run(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = RunStore(db, run_id)
            if await store.manifest() or not await store.drive(driver := uuid4().hex):
                raise submit.id_in_use(run_id)
            async with _driving(store, driver):
                return await Drive(store, manifest, config, watcher).to_the_end(workers, priority, suite)

    with redis_for(config) as url:
        return asyncio.run(run(url))


def resume_run(run_id: str, config: Config, workers: int, priority: int | None, watcher: Watcher) -> Summary:
    submit.check_run_id(run_id)

    async def resume(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = RunStore(db, run_id)
            if (manifest := await store.manifest()) is None:
                return _already_complete(run_id)
            submit.check_models(manifest, config)
            require_secrets(config, manifest.models)
            async with _driving(store, await _take_over(store)):
                earlier = await store.fields(store.keys.run)
                if earlier.get("queue", STANDING_QUEUE) != STANDING_QUEUE:
                    await store.stop("interrupted", "resumed")
                    await asyncio.to_thread(remove_queue, url, earlier["queue"])
                elif earlier.get("state") == "running":
                    raise InputError(f"Run {run_id!r} is still running, on standing workers.")
                chosen = int(earlier.get("priority", 0)) if priority is None else priority
                return await Drive(store, manifest, config, watcher).to_the_end(workers, chosen)

    with redis_for(config) as url:
        return asyncio.run(resume(url))


def _already_complete(run_id: str) -> Summary:
    folder = archive.folder_of(run_id)
    if not folder.exists():
        raise InputError(f"There is no run {run_id!r} in this Redis. `tokenfloor runs` lists them.")
    if not (summary := archive.Archive(folder).summary).complete:
        raise InputError(f"Run {run_id!r} is archived, but is not in this Redis: it has expired, or ran on another.")
    return summary


async def _take_over(store: RunStore) -> str:
    """A command that was killed leaves its lock to expire."""
    driver, deadline = uuid4().hex, time.monotonic() + DRIVER_SECONDS + 1
    while not await store.drive(driver):
        if time.monotonic() > deadline:
            raise InputError(f"Run {store.run_id!r} is still running. `tokenfloor status {store.run_id}` shows it.")
        await asyncio.sleep(0.1)
    return driver


@asynccontextmanager
async def _driving(store: RunStore, driver: str) -> AsyncIterator[None]:
    async def keep() -> None:
        while True:
            await asyncio.sleep(DRIVER_SECONDS / 5)
            with suppress(*UNREACHABLE):
                await store.drive(driver)

    keeper = asyncio.create_task(keep())
    try:
        yield
    finally:
        keeper.cancel()
        with suppress(*UNREACHABLE):
            if await store.drive(driver):
                await store.db.delete(store.keys.driver)


class Drive:
    def __init__(self, store: RunStore, manifest: Manifest, config: Config, watcher: Watcher) -> None:
        self._store, self._manifest, self._config, self._watcher = store, manifest, config, watcher
        self._queue = private_queue_name()
        self._interrupted, self._impatient = asyncio.Event(), asyncio.Event()

    async def to_the_end(self, workers: int, priority: int, new_suite: Suite | None = None) -> Summary:
        store, url = self._store, self._store.db.url
        try:
            with self._signals():
                crew = Crew(self._config.path, url, self._queue, workers)
                try:
                    room = await crew.assemble(store.db, self._interrupted)
                    if new_suite:
                        await store.create(self._manifest, new_suite.scenarios)
                    await submit.start(store, self._manifest, self._queue, priority)
                    if not self._interrupted.is_set():
                        with (queue := open_queue(url, self._queue)).connection:
                            await scheduler.advance(store, self._manifest, queue, room)
                    await self._follow(crew)
                finally:
                    await crew.disband(store.db, self._impatient)
                await asyncio.to_thread(remove_queue, url, self._queue)
                summary = await summarise(store, self._manifest)
                await archive.export(store, self._manifest, summary)
                return summary
        except UNREACHABLE:
            raise TokenfloorError(
                f"Redis is unreachable. When it is back, `tokenfloor resume {store.run_id}` finishes the run."
            ) from None

    async def _follow(self, crew: Crew) -> None:
        shown_at, reachable = 0.0, True
        while not self._interrupted.is_set():
            try:
                if await self._store.queue() != self._queue:
                    raise TokenfloorError(f"Run {self._store.run_id!r} is gone from Redis, or was resumed elsewhere.")
                if await self._store.state() != "running":
                    return
                if not reachable:
                    await self._store.notice("outage", "Redis was unreachable for a while. Nothing was sent meanwhile.")
                    self._watcher.say("Redis is back.")
                    reachable = True
                if not crew.replace_the_dead():
                    await self._store.stop("stopped", "its workers keep dying; their messages are above")
                if time.monotonic() - shown_at >= self._watcher.interval_seconds:
                    shown_at = time.monotonic()
                    self._watcher.show(await summarise(self._store, self._manifest, with_problems=False))
            except UNREACHABLE:
                if reachable:
                    self._watcher.say("Redis is unreachable. Nothing is sent until it is back.")
                reachable = False
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), POLL_SECONDS)
        try:
            await self._store.stop("interrupted", "")
        except UNREACHABLE:
            self._impatient.set()  # no reply can be recorded
            raise
        self._watcher.say("Stopping once the calls in flight are answered. Ctrl-C again gives them up.")

    @contextmanager
    def _signals(self) -> Iterator[None]:
        def interrupt() -> None:
            (self._impatient if self._interrupted.is_set() else self._interrupted).set()

        loop = asyncio.get_running_loop()
        handlers = {signal.SIGINT: interrupt, signal.SIGTERM: interrupt, signal.SIGHUP: self._interrupted.set}
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
            del handlers[signal.SIGHUP]
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)
        try:
            yield
        finally:
            for number in handlers:
                loop.remove_signal_handler(number)
