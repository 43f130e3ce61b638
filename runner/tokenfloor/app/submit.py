"""`submit`, `watch` and `cancel`: commands about runs that other processes play."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenfloor.app.follow import POLL_SECONDS, Watcher, follow, on_signals, over_within
from tokenfloor.app.lookup import archive_of, no_run
from tokenfloor.app.redis_server import database_for_looking, redis_lost, standing_redis
from tokenfloor.core.summary import Summary
from tokenfloor.runs import service
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.runs.summary import finalise
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import UNREACHABLE, connected
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore, survey

TETHER_LEASES = 4
CANCEL_SECONDS = 5  # that `cancel` waits for the calls in flight, so that what it shows is final


@dataclass(frozen=True)
class Waiting:
    """How a submitter stays with its run."""

    watcher: Watcher
    tethered: bool = False  # the workers cancel the run when the submitter falls silent


@dataclass(frozen=True)
class Reached:
    summary: Summary
    submitted: bool = False  # Redis has it on the standing workers' queue


def submit_suite(suite: Suite, config: Config, run_id: str, options: RunOptions, waiting: Waiting | None) -> Summary:
    async def start(store: RunStore) -> Manifest:
        return await service.hand_over(store.db, suite, config, run_id, options, code_at_hand=True)

    return asyncio.run(_submit(config, run_id, start, waiting))


def submit_again(run_id: str, config: Config, options: RunOptions, waiting: Waiting | None) -> Summary:
    async def start(store: RunStore) -> Manifest:
        if (manifest := await store.manifest()) is None:
            raise no_run(run_id)
        await service.hand_over_again(store, manifest, options)
        return manifest

    return asyncio.run(_submit(config, run_id, start, waiting))


def watch_run(run_id: str, config_path: Path | None, watcher: Watcher, seconds: float | None = None) -> Reached:
    """Raises TimeoutError after `seconds`. However it ends, the run goes on."""

    async def watch(store: RunStore, manifest: Manifest) -> Summary:
        async with asyncio.timeout(seconds):
            return await follow(store, manifest, watcher)

    return asyncio.run(_with_run(run_id, config_path, watch))


def watch_all(config_path: Path | None, watcher: Watcher) -> list[Summary]:
    """Follows every run that is running, and each that starts meanwhile."""

    async def watch() -> list[Summary]:
        following: dict[str, asyncio.Task[Summary]] = {}
        async with database_for_looking(config_path) as db:
            while db:
                with suppress(*UNREACHABLE):
                    for glance in await survey(db):
                        store = RunStore(db, glance.run_id)
                        new = glance.state == "running" and store.run_id not in following
                        if new and (manifest := await store.manifest()):
                            following[store.run_id] = asyncio.create_task(follow(store, manifest, watcher))
                if all(task.done() for task in following.values()):
                    break
                await asyncio.sleep(4 * POLL_SECONDS)
        return [task.result() for task in following.values()]

    return asyncio.run(watch())


def cancel_run(run_id: str, config_path: Path | None) -> Reached:
    """A run that has stopped already is left as it is."""

    async def cancel(store: RunStore, manifest: Manifest) -> Summary:
        if await service.cancel(store):
            await over_within(store, CANCEL_SECONDS)
        return await finalise(store, manifest)

    return asyncio.run(_with_run(run_id, config_path, cancel))


async def _submit(
    config: Config, run_id: str, start: Callable[[RunStore], Awaitable[Manifest]], waiting: Waiting | None
) -> Summary:
    async with connected(standing_redis(config), lease_seconds=config.lease_seconds) as db:
        store = RunStore(db, run_id)
        try:
            if waiting:
                return await _Stay(store, waiting).with_run(start)
            return await finalise(store, await start(store))
        except UNREACHABLE:
            raise redis_lost(f"see `tokenfloor status {run_id}`") from None


class _Stay:
    """SIGINT and SIGTERM cancel the run, and a second one stops the waiting. SIGHUP only stops the waiting."""

    def __init__(self, store: RunStore, waiting: Waiting) -> None:
        self._store, self._waiting = store, waiting
        self._to_cancel = self._cancelled = False
        self._leave = asyncio.Event()

    async def with_run(self, start: Callable[[RunStore], Awaitable[Manifest]]) -> Summary:
        store, watcher = self._store, self._waiting.watcher
        with on_signals({signal.SIGINT: self._stop, signal.SIGTERM: self._stop, signal.SIGHUP: self._leave.set}):
            manifest = await start(store)
            await self._attend()
            watcher.say(f"Run {store.run_id} is with the standing workers. Ctrl-C cancels it.")
            following = asyncio.create_task(follow(store, manifest, watcher, self._attend))
            leaving = asyncio.create_task(self._leave.wait())
            await asyncio.wait([following, leaving], return_when=asyncio.FIRST_COMPLETED)
            leaving.cancel()
            if following.done():
                return following.result()
            following.cancel()
            await asyncio.wait([following])
            await self._attend()
            await store.keepalive(None)
            return await finalise(store, manifest)

    def _stop(self) -> None:
        if self._to_cancel:
            self._leave.set()
        self._to_cancel = True

    async def _attend(self) -> None:
        if self._to_cancel and not self._cancelled:
            await service.cancel(self._store, "the command that submitted it was stopped")
            self._cancelled = True
            self._waiting.watcher.say("Cancelled. Waiting for the calls in flight, unless Ctrl-C comes again.")
        elif self._waiting.tethered:
            await self._store.keepalive(TETHER_LEASES * self._store.db.lease_seconds)


async def _with_run(
    run_id: str, config_path: Path | None, act: Callable[[RunStore, Manifest], Awaitable[Summary]]
) -> Reached:
    archived = archive_of(run_id)
    if archived and archived.summary.complete:
        return Reached(archived.summary)
    async with database_for_looking(config_path) as db:
        if db and (manifest := await (store := RunStore(db, run_id)).manifest()):
            return Reached(await act(store, manifest), submitted=await store.queue() == STANDING_QUEUE)
    if archived is None:
        raise no_run(run_id)
    return Reached(archived.summary)
