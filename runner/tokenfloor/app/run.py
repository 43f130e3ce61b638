"""`run`, `resume` and `judge`: play a run on worker processes of its own, until it stops."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from pydantic import ValidationError

from tokenfloor import archive
from tokenfloor.app.earlier_runs import BuildsOn
from tokenfloor.app.follow import POLL_SECONDS, Outages, Watcher, on_signals
from tokenfloor.app.lookup import archived_summary, no_run
from tokenfloor.app.redis_server import redis_for
from tokenfloor.app.worker_pool import WorkerPool
from tokenfloor.archive import check_run_id
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Summary
from tokenfloor.core.tasks import supervise
from tokenfloor.reports.plan_wording import plan_in_brief
from tokenfloor.runs import budget, consent, scheduler, start
from tokenfloor.runs.code import ImportFailed, with_project_venv
from tokenfloor.runs.fingerprint import fingerprint
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.runs.start import begin, holding_lock, new_run_id, taken_over
from tokenfloor.runs.summary import finalise, summarise
from tokenfloor.spec.addresses import resolve_address
from tokenfloor.spec.config import Config, load_config
from tokenfloor.spec.policy import DEFAULT_CASSETTES_FOLDER
from tokenfloor.spec.secrets import check_headers, require_secrets
from tokenfloor.spec.suite import Scenario, Suite, load_suite
from tokenfloor.spec.suite_in_code import suite_from_code
from tokenfloor.store.connection import UNREACHABLE, Database, connected, redis_lost
from tokenfloor.store.eviction import require_no_eviction
from tokenfloor.store.files import describe_damage, require_writable
from tokenfloor.store.manifest import Manifest, require_readable
from tokenfloor.store.queue import open_queue, private_queue_name, remove_queue
from tokenfloor.store.refusals import describe_outage
from tokenfloor.store.run import RunStore

if TYPE_CHECKING:  # it loads numpy, which `run` does not need
    from tokenfloor.runs.regrade import GradesAgain, Regrading

Interrupts = threading.Semaphore  # each release, from any thread, acts on a run as a Ctrl-C does
_NOTHING = BuildsOn()


def chosen_suite(
    source: Path | Suite | Mapping[str, Any],
    config_path: Path | None,
    run_id: str | None,
    choice: Choice,
    save_tool_lists: bool = True,
) -> tuple[Suite, Config, str]:
    """Load the config, and the suite from a file or from code. Returns them with the run's id."""
    config = load_config(config_path)
    if isinstance(source, Path):
        name, whole = str(source), load_suite(source, config, save_tool_lists)
    else:
        name, whole = "SUITE", suite_from_code(source, config, save_tool_lists)
    command = ["tokenfloor", "run", name, *(["--config", str(config_path)] if config_path else [])]
    suite = choice.of(whole, command, config)
    return suite, config, new_run_id(suite) if run_id is None else run_id


def run_suite(
    suite: Suite,
    config: Config,
    run_id: str,
    workers: int,
    options: RunOptions,
    watcher: Watcher,
    builds_on: BuildsOn = _NOTHING,
    probe: bool = False,
    interrupts: Interrupts | None = None,
) -> Summary:
    against, reuse, from_turn = builds_on.against, builds_on.reuse, builds_on.from_turn
    for notice in builds_on.notices:
        watcher.say(notice)
    _require_secrets(config, suite)
    suite, manifest = _freeze(suite, config, run_id, watcher)
    update = {"against": against, "probe": probe, "fingerprint": fingerprint(suite, config, manifest)}
    manifest = manifest.model_copy(update=update | {"failed_in": builds_on.failed_in})
    make_store: Callable[[Database], RunStore] = partial(RunStore, run_id=run_id)
    if from_turn:
        manifest = from_turn.manifest(manifest, config)
        make_store = partial(StoreWithNotices, run_id=run_id, notices=from_turn.notices)
    if reuse:
        from tokenfloor.runs.reuse import Reuse  # it loads numpy

        reusing = Reuse(reuse, suite, manifest, config)
        manifest, make_store = reusing.manifest, partial(RegradingStore, regrading=reusing)
        watcher.say(reusing.notices[0])
    start.check_cap(manifest, options.max_cost_usd)
    budget.require_lasting_month(manifest, config)
    consent.check_plan(manifest, options)
    for line in plan_in_brief(manifest.plan, options.max_cost_usd) if manifest.plan and not probe else ():
        watcher.say(line)
    if against:
        from tokenfloor.analysis.against import plan_rounds  # these load numpy
        from tokenfloor.reports.compare import rounds_plan_in_words

        watcher.say(rounds_plan_in_words(plan_rounds(against, suite, manifest.plan), against.tolerance.detect))
    if suite.cassettes and suite.cassettes.mode in ("record", "record_missing"):
        folder = suite.folder / (suite.cassettes.folder or DEFAULT_CASSETTES_FOLDER)
        require_writable(folder, "cassettes", "Fix that, or set `cassettes.folder`.")
        watcher.say(f"Tools may be called live, and their results are recorded under {folder}")
    return _run_new(make_store, manifest, suite, config, workers, options, watcher, interrupts)


def _freeze(suite: Suite, config: Config, run_id: str, watcher: Watcher) -> tuple[Suite, Manifest]:
    """Build the manifest. If the suite's code cannot be imported here, the project's .venv becomes its interpreter."""
    try:
        return suite, start.freeze(suite, config, run_id)
    except ImportFailed:
        if (moved := with_project_venv(suite, config)) is None:
            raise
    watcher.say(
        f"The suite's code cannot be imported in tokenfloor's environment, so it runs in {moved.agent.interpreter}. "
        "Set `agent.interpreter` to choose another Python."
    )
    return moved, start.freeze(moved, config, run_id)


def _run_new(
    make_store: Callable[[Database], RunStore],
    manifest: Manifest,
    suite: Suite,
    config: Config,
    workers: int,
    options: RunOptions,
    watcher: Watcher,
    interrupts: Interrupts | None = None,
) -> Summary:
    async def run(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            await require_no_eviction(db)
            store = make_store(db)
            if await store.manifest() or not await store.lock(owner := uuid4().hex):
                raise start.id_in_use(manifest.run_id)
            async with holding_lock(store, owner):
                return await LocalRun(store, manifest, config, watcher, interrupts).play(workers, options, suite)

    require_readable(manifest)  # before workers are started, or any conversation is stored
    with redis_for(config) as url:
        return asyncio.run(run(url))


def resume_run(
    run_id: str,
    config: Config,
    workers: int,
    options: RunOptions,
    watcher: Watcher,
    interrupts: Interrupts | None = None,
) -> Summary:
    check_run_id(run_id)

    async def resume(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = RunStore(db, run_id)
            try:
                manifest = await store.manifest()
            except ValidationError as error:
                raise TokenfloorError(
                    f"Run {run_id!r} cannot be resumed, because its stored settings cannot be read: "
                    f"{describe_damage(error)}. Start a new run."
                ) from None
            if manifest is None:
                return _already_complete(run_id)
            start.check_models(manifest, config)
            _require_secrets(config, manifest.suite)
            budget.require_lasting_month(manifest, config)
            await require_no_eviction(db)
            async with taken_over(store):
                await consent.renew_overrun_limit(store, manifest, options)  # before any worker is started
                return await LocalRun(store, manifest, config, watcher, interrupts).play(workers, options)

    with redis_for(config) as url:
        return asyncio.run(resume(url))


def _require_secrets(config: Config, suite: Suite) -> None:
    require_secrets(config, suite.all_model_names())
    replayed = suite.cassettes is not None and suite.cassettes.mode == "replay"
    tools = [] if replayed else [tool.mcp or tool for tool in suite.all_tools()]
    for called in () if suite.recorded else (*(arm.agent for arm in suite.played()), *tools):
        check_headers(called.headers, config)
        if called.url:
            resolve_address(called.url)


def _already_complete(run_id: str) -> Summary:
    folder = archive.folder_of(run_id)
    if not folder.exists():
        raise no_run(run_id)
    if not (summary := archived_summary(archive.Archive(folder))).complete:
        raise InputError(
            f"Run {run_id!r} is archived, but is not in this Redis: it has expired, or it used another Redis. Set "
            "TOKENFLOOR_REDIS_URL to that Redis, or start a new run."
        )
    return summary


class LocalRun:
    """A run on its own workers. A first Ctrl-C waits for the calls in flight, and a second gives them up."""

    def __init__(
        self,
        store: RunStore,
        manifest: Manifest,
        config: Config,
        watcher: Watcher,
        interrupts: Interrupts | None = None,
    ) -> None:
        self._store, self._manifest, self._config, self._watcher = store, manifest, config, watcher
        self._queue = private_queue_name()
        self._interrupted, self._stop_at_once = asyncio.Event(), asyncio.Event()
        self._outages, self._interrupts = Outages(store, watcher), interrupts

    async def play(self, workers: int, options: RunOptions, new_suite: Suite | None = None) -> Summary:
        """Start the workers, follow the run until it stops, and archive it. With `new_suite`, store the run first."""
        store, url = self._store, self._store.db.url
        archive.check_writable(store.run_id)
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._interrupt}
        listening = supervise(self._take_interrupts, "Listening for a request to stop")
        try:
            with on_signals(handlers | {signal.SIGHUP: self._interrupted.set}):
                pool = WorkerPool(self._config.path, url, self._queue, workers)
                try:
                    room = await pool.wait_until_ready(store.db, self._interrupted)
                    if new_suite:
                        await store.create(self._manifest, new_suite.scenarios)
                    await begin(store, self._manifest, self._queue, options)
                    if not self._interrupted.is_set():
                        with (queue := open_queue(url, self._queue)).connection:
                            await scheduler.advance(store, self._manifest, queue, room, self._config)
                    await self._follow(pool)
                finally:
                    await pool.stop(store.db, self._stop_at_once)
                return await self._outages.wait_out(self._archive, given_up=self._interrupted)
        except UNREACHABLE as error:
            raise redis_lost(error, f"`tokenfloor resume {store.run_id}` finishes the run") from None
        finally:
            listening.cancel()

    async def _take_interrupts(self) -> None:
        while self._interrupts:
            if self._interrupts.acquire(blocking=False):
                self._interrupt()
            await asyncio.sleep(0.02)

    async def _archive(self) -> Summary:
        store = self._store
        if self._interrupted.is_set():  # again, since Redis may have been away
            await store.stop("interrupted", "")
        await asyncio.to_thread(remove_queue, store.db.url, self._queue)
        summary = await finalise(store, self._manifest)
        await archive.export(store, self._manifest, summary)
        return summary

    async def _follow(self, pool: WorkerPool) -> None:
        shown_at = 0.0
        while not self._interrupted.is_set():
            try:
                if await self._store.queue() != self._queue:
                    raise TokenfloorError(
                        f"Run {self._store.run_id!r} is no longer in Redis, or was resumed elsewhere. `tokenfloor "
                        "runs` shows which."
                    )
                if await self._store.state() != "running":
                    return
                await self._outages.check()
                if not pool.restart_dead_workers():
                    await self._store.stop("stopped", "its workers keep dying; their messages are above")
                if time.monotonic() - shown_at >= self._watcher.interval_seconds:
                    shown_at = time.monotonic()
                    self._watcher.show(await summarise(self._store, self._manifest, with_problems=False))
            except UNREACHABLE as error:
                self._outages.lost(error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._interrupted.wait(), POLL_SECONDS)
        try:
            await self._store.stop("interrupted", "")
        except UNREACHABLE as error:
            self._watcher.say(
                f"{describe_outage(error)}. Waiting up to two minutes to save the replies that are already paid for. "
                "Press Ctrl-C again to discard them."
            )
        else:
            self._watcher.say(
                "Stopping once the calls in flight are answered. Press Ctrl-C again to stop now and lose their replies."
            )

    def _interrupt(self) -> None:
        (self._stop_at_once if self._interrupted.is_set() else self._interrupted).set()


class StoreWithNotices(RunStore):
    """A RunStore whose `create` also stores notices for the run's summary."""

    def __init__(self, db: Database, run_id: str, notices: Sequence[str]) -> None:
        super().__init__(db, run_id)
        self._notices = notices

    async def create(self, manifest: Manifest, scenarios: Sequence[Scenario]) -> None:
        await super().create(manifest, scenarios)
        for number, notice in enumerate(self._notices):
            await self.notice(f"start:{number}", notice)


class RegradingStore(StoreWithNotices):
    """A RunStore whose `create` also stores the conversations that are to be graded."""

    def __init__(self, db: Database, regrading: "GradesAgain") -> None:
        super().__init__(db, regrading.manifest.run_id, regrading.notices)
        self._regrading = regrading

    async def create(self, manifest: Manifest, scenarios: Sequence[Scenario]) -> None:
        await self.store_recorded(self._regrading.conversations())
        await super().create(manifest, scenarios)


def judge_again(regrading: "Regrading", config: Config, workers: int, options: RunOptions, watcher: Watcher) -> Summary:
    """Grade an archived run again, as a new run."""
    manifest = regrading.manifest
    require_secrets(config, manifest.suite.all_model_names())
    start.check_cap(manifest, options.max_cost_usd)
    budget.require_lasting_month(manifest, config)
    consent.check_plan(manifest, options)
    make_store = partial(RegradingStore, regrading=regrading)
    return _run_new(make_store, manifest, regrading.suite, config, workers, options, watcher)
