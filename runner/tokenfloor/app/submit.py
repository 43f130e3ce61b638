"""`submit`, `watch` and `cancel`: commands about runs that other processes play."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenfloor.app.follow import POLL_SECONDS, Watcher, follow, on_signals, wait_until_over
from tokenfloor.app.lookup import archive_of, archived_summary, no_run
from tokenfloor.app.redis_server import existing_database, standing_redis
from tokenfloor.archive import check_writable
from tokenfloor.core.summary import Summary
from tokenfloor.runs import service
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.summary import finalise
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import UNREACHABLE, connected, redis_lost
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore, run_overviews

KEEPALIVE_LEASES = 4  # how many leases a submitter may be silent before its run is cancelled
CANCEL_SECONDS = 5  # how long `cancel` waits for the calls in flight, so that what it shows is final


@dataclass(frozen=True)
class Waiting:
    """How a submitter waits for its run."""

    watcher: Watcher
    cancel_if_killed: bool = False  # the workers cancel the run when the submitter falls silent


@dataclass(frozen=True)
class RunStatus:
    summary: Summary
    submitted: bool = False  # Redis has it on the standing workers' queue


def submit_suite(suite: Suite, config: Config, run_id: str, options: RunOptions, waiting: Waiting | None) -> Summary:
    async def start(store: RunStore) -> Manifest:
        return await service.submit_run(store.db, suite, config, run_id, options, code_at_hand=True)

    return asyncio.run(_submit(config, run_id, start, waiting))


def submit_again(run_id: str, config: Config, options: RunOptions, waiting: Waiting | None) -> Summary:
    async def start(store: RunStore) -> Manifest:
        if (manifest := await store.manifest()) is None:
            raise no_run(run_id)
        await service.resubmit_run(store, manifest, options)
        return manifest

    return asyncio.run(_submit(config, run_id, start, waiting))


def watch_run(run_id: str, config_path: Path | None, watcher: Watcher, seconds: float | None = None) -> RunStatus:
    """Follow a run until it stops. Raises TimeoutError after `seconds`, and the run goes on."""

    async def watch(store: RunStore, manifest: Manifest) -> Summary:
        async with asyncio.timeout(seconds):
            return await follow(store, manifest, watcher)

    return asyncio.run(_with_run(run_id, config_path, watch))


def watch_all(config_path: Path | None, watcher: Watcher) -> list[Summary]:
    """Follows every run that is running, and each that starts meanwhile."""

    async def watch() -> list[Summary]:
        following: dict[str, asyncio.Task[Summary]] = {}
        async with existing_database(config_path) as db:
            while db:
                with suppress(*UNREACHABLE):
                    for overview in await run_overviews(db):
                        store = RunStore(db, overview.run_id)
                        new = overview.state == "running" and store.run_id not in following
                        if new and (manifest := await store.manifest()):
                            following[store.run_id] = asyncio.create_task(follow(store, manifest, watcher))
                if all(task.done() for task in following.values()):
                    break
                await asyncio.sleep(4 * POLL_SECONDS)
        return [task.result() for task in following.values()]

    return asyncio.run(watch())


def cancel_run(run_id: str, config_path: Path | None) -> RunStatus:
    """Cancel a run. One that has stopped already is left as it is."""

    async def cancel(store: RunStore, manifest: Manifest) -> Summary:
        if await service.cancel(store):
            await wait_until_over(store, CANCEL_SECONDS)
        return await finalise(store, manifest)

    return asyncio.run(_with_run(run_id, config_path, cancel))


async def _submit(
    config: Config, run_id: str, start: Callable[[RunStore], Awaitable[Manifest]], waiting: Waiting | None
) -> Summary:
    async with connected(standing_redis(config), lease_seconds=config.lease_seconds) as db:
        store = RunStore(db, run_id)
        try:
            if waiting:
                check_writable(run_id)
                return await _WaitingSubmitter(store, waiting).submit(start)
            return await finalise(store, await start(store))
        except UNREACHABLE as error:
            raise redis_lost(error, f"see `tokenfloor status {run_id}`") from None


class _WaitingSubmitter:
    """Submits a run and waits. SIGINT or SIGTERM cancels it; a second one, or SIGHUP, only stops the waiting."""

    def __init__(self, store: RunStore, waiting: Waiting) -> None:
        self._store, self._waiting = store, waiting
        self._cancel_requested = self._cancelled = False
        self._leave = asyncio.Event()

    async def submit(self, start: Callable[[RunStore], Awaitable[Manifest]]) -> Summary:
        store, watcher = self._store, self._waiting.watcher
        with on_signals({signal.SIGINT: self._stop, signal.SIGTERM: self._stop, signal.SIGHUP: self._leave.set}):
            manifest = await start(store)
            await self._cancel_or_keep_alive()
            watcher.say(f"Run {store.run_id} was submitted to the standing workers. Ctrl-C cancels it.")
            following = asyncio.create_task(follow(store, manifest, watcher, self._cancel_or_keep_alive))
            leaving = asyncio.create_task(self._leave.wait())
            await asyncio.wait([following, leaving], return_when=asyncio.FIRST_COMPLETED)
            leaving.cancel()
            if following.done():
                return following.result()
            following.cancel()
            await asyncio.wait([following])
            await self._cancel_or_keep_alive()
            await store.keepalive(None)
            return await finalise(store, manifest)

    def _stop(self) -> None:
        if self._cancel_requested:
            self._leave.set()
        self._cancel_requested = True

    async def _cancel_or_keep_alive(self) -> None:
        if self._cancel_requested and not self._cancelled:
            await service.cancel(self._store, "the command that submitted it was stopped")
            self._cancelled = True
            self._waiting.watcher.say("Cancelled. Waiting for the calls in flight. Press Ctrl-C again to stop waiting.")
        elif self._waiting.cancel_if_killed:
            await self._store.keepalive(KEEPALIVE_LEASES * self._store.db.lease_seconds)


async def _with_run(
    run_id: str, config_path: Path | None, act: Callable[[RunStore, Manifest], Awaitable[Summary]]
) -> RunStatus:
    archived = archive_of(run_id)
    if archived and archived.summary.complete:
        return RunStatus(archived_summary(archived))
    async with existing_database(config_path) as db:
        if db and (manifest := await (store := RunStore(db, run_id)).manifest()):
            return RunStatus(await act(store, manifest), submitted=await store.queue() == STANDING_QUEUE)
    if archived is None:
        raise no_run(run_id)
    return RunStatus(archived_summary(archived))
