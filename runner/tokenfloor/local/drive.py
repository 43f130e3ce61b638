"""`run` and `resume`: own a run, with workers of its own, until it stops."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

from tokenfloor import archive
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.local.crew import Crew
from tokenfloor.local.follow import POLL_SECONDS, Outages, Watcher
from tokenfloor.local.lookup import no_run
from tokenfloor.local.redis_choice import redis_for, redis_lost
from tokenfloor.local.signals import on_signals
from tokenfloor.reports.plan_wording import in_brief
from tokenfloor.runs import scheduler, start
from tokenfloor.runs.lock import begin, holding_lock, taken_over
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.queue import open_queue, private_queue_name, remove_queue
from tokenfloor.runs.summary import summarise
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import USUAL_CASSETTES
from tokenfloor.spec.secrets import check_headers, require_secrets
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import UNREACHABLE, Database, connected
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore


def run_suite(
    suite: Suite, config: Config, run_id: str, workers: int, options: RunOptions, watcher: Watcher
) -> Summary:
    _require_secrets(config, suite)
    manifest = start.freeze(suite, config, run_id)
    start.check_cap(manifest, options.max_cost_usd)
    for line in in_brief(manifest.plan, options.max_cost_usd) if manifest.plan else ():
        watcher.say(line)
    if suite.cassettes and suite.cassettes.mode in ("record", "record_missing"):
        folder = suite.folder / (suite.cassettes.folder or USUAL_CASSETTES)
        watcher.say(f"Tools may be called live, and their results are recorded under {folder}")
    return drive_new(lambda db: RunStore(db, run_id), manifest, suite, config, workers, options, watcher)


def drive_new(
    store_in: Callable[[Database], RunStore],
    manifest: Manifest,
    suite: Suite,
    config: Config,
    workers: int,
    options: RunOptions,
    watcher: Watcher,
) -> Summary:
    async def run(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = store_in(db)
            if await store.manifest() or not await store.drive(driver := uuid4().hex):
                raise start.id_in_use(manifest.run_id)
            async with holding_lock(store, driver):
                return await Drive(store, manifest, config, watcher).to_the_end(workers, options, suite)

    with redis_for(config) as url:
        return asyncio.run(run(url))


def resume_run(run_id: str, config: Config, workers: int, options: RunOptions, watcher: Watcher) -> Summary:
    start.check_run_id(run_id)

    async def resume(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = RunStore(db, run_id)
            if (manifest := await store.manifest()) is None:
                return _already_complete(run_id)
            start.check_models(manifest, config)
            _require_secrets(config, manifest.suite)
            async with taken_over(store):
                return await Drive(store, manifest, config, watcher).to_the_end(workers, options)

    with redis_for(config) as url:
        return asyncio.run(resume(url))


def _require_secrets(config: Config, suite: Suite) -> None:
    require_secrets(config, suite.all_model_names())
    replayed = suite.cassettes is not None and suite.cassettes.mode == "replay"
    for agent in (arm.agent for arm in suite.played() if not suite.recorded):
        for headers in (agent.headers, *(tool.headers for tool in agent.tools if not replayed)):
            check_headers(headers, config)


def _already_complete(run_id: str) -> Summary:
    folder = archive.folder_of(run_id)
    if not folder.exists():
        raise no_run(run_id)
    if not (summary := archive.Archive(folder).summary).complete:
        raise InputError(
            f"Run {run_id!r} is archived, but is not in this Redis: it has expired, or ran on another. "
            "Set TOKENFLOOR_REDIS_URL to that one, or start a new run."
        )
    return summary


class Drive:
    def __init__(self, store: RunStore, manifest: Manifest, config: Config, watcher: Watcher) -> None:
        self._store, self._manifest, self._config, self._watcher = store, manifest, config, watcher
        self._queue = private_queue_name()
        self._interrupted, self._impatient = asyncio.Event(), asyncio.Event()

    async def to_the_end(self, workers: int, options: RunOptions, new_suite: Suite | None = None) -> Summary:
        store, url = self._store, self._store.db.url
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._interrupt}
        try:
            with on_signals(handlers | {signal.SIGHUP: self._interrupted.set}):
                crew = Crew(self._config.path, url, self._queue, workers)
                try:
                    room = await crew.assemble(store.db, self._interrupted)
                    if new_suite:
                        await store.create(self._manifest, new_suite.scenarios)
                    await begin(store, self._manifest, self._queue, options)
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
            raise redis_lost(f"`tokenfloor resume {store.run_id}` finishes the run") from None

    async def _follow(self, crew: Crew) -> None:
        shown_at, outages = 0.0, Outages(self._store, self._watcher)
        while not self._interrupted.is_set():
            try:
                if await self._store.queue() != self._queue:
                    raise TokenfloorError(
                        f"Run {self._store.run_id!r} is gone from Redis, or was resumed elsewhere. "
                        "`tokenfloor runs` shows which."
                    )
                if await self._store.state() != "running":
                    return
                await outages.reached()
                if not crew.replace_the_dead():
                    await self._store.stop("stopped", "its workers keep dying; their messages are above")
                if time.monotonic() - shown_at >= self._watcher.interval_seconds:
                    shown_at = time.monotonic()
                    self._watcher.show(await summarise(self._store, self._manifest, with_problems=False))
            except UNREACHABLE:
                outages.lost()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), POLL_SECONDS)
        try:
            await self._store.stop("interrupted", "")
        except UNREACHABLE:
            self._impatient.set()  # no reply can be recorded
            raise
        self._watcher.say("Stopping once the calls in flight are answered. Ctrl-C again gives them up.")

    def _interrupt(self) -> None:
        (self._impatient if self._interrupted.is_set() else self._interrupted).set()
