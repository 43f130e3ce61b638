"""`proxy`: a run with no suite, whose calls come from any client. One worker process serves them.

This process holds the run's lock, moves old ledger rows to disk and runs the user's command, so none of that delays
a call.
"""

import asyncio
import os
import shutil
import signal
import socket
import sys
import time
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from uuid import uuid4

from tokenfloor import archive
from tokenfloor.app.follow import POLL_SECONDS, Outages, Watcher, on_signals
from tokenfloor.app.redis_server import redis_for
from tokenfloor.app.worker_pool import worker_environment
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.hosts import local_url
from tokenfloor.core.sdk_variables import aws_variables, client_variables, keyed_urls, url_token
from tokenfloor.core.summary import Summary
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.start import new_run_id, taken_over
from tokenfloor.runs.summary import finalise
from tokenfloor.spec.config import Config
from tokenfloor.spec.project import find_origin
from tokenfloor.spec.secrets import NO_KEY, TOKEN_VARIABLE, require_secrets, without_secrets
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store import proxy
from tokenfloor.store.connection import UNREACHABLE, connected
from tokenfloor.store.eviction import require_no_eviction
from tokenfloor.store.manifest import FrozenModel, Manifest
from tokenfloor.store.run import PAGE, RunStore

MOVE_ROWS_SECONDS = 60  # a row stays in Redis at least this long, so that a write which is repeated is known as such


@dataclass(frozen=True)
class ProxySettings:
    host: str
    port: int
    token: str = field(repr=False)
    run_id: str | None = None
    options: RunOptions = field(default_factory=RunOptions)
    command: Sequence[str] = ()
    command_to_stderr: bool = False  # standard output is kept for our JSON


def run_proxy(
    config: Config, settings: ProxySettings, watcher: Watcher, on_ready: Callable[[str, str], None]
) -> tuple[Summary, int]:
    """Serve until a signal, the command's end or a cap. Returns the summary and the exit status.

    `on_ready` is given the run's id and the proxy's address.
    """
    if settings.command and not shutil.which(settings.command[0]):
        raise InputError(f"There is no program {settings.command[0]!r} to run. Check its name, or give its path.")
    _check_secrets(config, watcher)
    manifest = proxy_manifest(config, settings.run_id)
    archive.check_run_id(manifest.run_id)

    async def serve(url: str, listener: socket.socket) -> tuple[Summary, int]:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            await require_no_eviction(db)
            store = RunStore(db, manifest.run_id)
            continued = await _continuing(store, manifest, watcher)
            archive.check_writable(manifest.run_id)
            async with taken_over(store):
                await open_proxy_run(store, continued, settings.options)
                return await _ProxyRun(store, continued, config, settings, watcher).serve(listener, on_ready)

    with _listen(settings.host, settings.port) as listener, redis_for(config) as url:
        return asyncio.run(serve(url, listener))


def proxy_manifest(config: Config, run_id: str | None) -> Manifest:
    suite = Suite(name="proxy", agent=Agent(model=next(iter(config.models))), scenarios=[])
    return Manifest(
        run_id=new_run_id(suite) if run_id is None else run_id,
        token=uuid4().hex,
        created_at=datetime.now(UTC),
        origin=find_origin(),
        suite=suite,
        scenario_count=0,
        total_turns=0,
        models={name: FrozenModel.of(config, name) for name in config.models},
        opening=0,
        proxy=True,
    )


async def open_proxy_run(store: RunStore, manifest: Manifest, options: RunOptions) -> None:
    """Store a proxy's run and open it, for the first time or again."""
    folder = archive.folder_of(store.run_id)
    archive.make_folder(folder)
    (folder / archive.HEAD_FILE).unlink(missing_ok=True)  # or commands would take the run for ended
    await store.create(manifest, [])
    await store.set_lifetime(0, None)
    if options.max_cost_usd is not None:
        await store.set_cap(Decimal(str(options.max_cost_usd)))
    await proxy.open_slots(store, options.priority or 0)


async def _continuing(store: RunStore, fresh: Manifest, watcher: Watcher) -> Manifest:
    """Return the manifest to use. A proxy that is started again under its id goes on with its ledger."""
    earlier, folder = await store.manifest(), archive.folder_of(store.run_id)
    if earlier is None and not folder.exists():
        return fresh
    if earlier is None or not earlier.proxy or not folder.exists():
        raise InputError(f"The id {store.run_id!r} is in use. Choose another.")
    watcher.say(
        f"The id {store.run_id!r} was used before, so this proxy adds to its ledger, and its earlier cost counts "
        "towards any spend cap."
    )
    return fresh.model_copy(update={"token": earlier.token, "created_at": earlier.created_at})


def _check_secrets(config: Config, watcher: Watcher) -> None:
    """Warn of models that lack a secret. Raises InputError if every model does."""
    faults = {}
    for name in config.models:
        try:
            require_secrets(config, [name])
        except InputError as error:
            faults[name] = str(error)
    if len(faults) == len(config.models):
        raise InputError("\n".join(dict.fromkeys(faults.values())) or f"{config.path} has no models; add one.")
    for name, fault in faults.items():
        watcher.say(f"Calls to model {name!r} will fail: {fault}")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise InputError(
            f"The proxy cannot listen on {host}, port {port}: {error.strerror}. Choose another --port or --host."
        ) from None


def _url_of(listener: socket.socket) -> str:
    return local_url(*listener.getsockname()[:2])


def command_environment(config: Config, url: str, token: str, run_token: str) -> dict[str, str]:
    """The environment of a client: the proxy's address and token, and none of the providers' secrets."""
    keys = {name: token if value == NO_KEY else value for name, value in without_secrets(config).items()}
    urls = client_variables(url, keys)
    changed = {**os.environ, **keys, **urls, **keyed_urls(urls, url_token(token, run_token)), **aws_variables(urls)}
    return {name: value for name, value in changed.items() if value is not None}


class _ProxyRun:
    """An open proxy run. A first signal waits for the command and the calls in flight, and a second gives them up."""

    def __init__(
        self, store: RunStore, manifest: Manifest, config: Config, settings: ProxySettings, watcher: Watcher
    ) -> None:
        self._store, self._manifest, self._config = store, manifest, config
        self._settings, self._watcher, self._outages = settings, watcher, Outages(store, watcher)
        self._interrupted = asyncio.Event()
        self._worker: Process | None = None
        self._command: Process | None = None

    async def serve(self, listener: socket.socket, on_ready: Callable[[str, str], None]) -> tuple[Summary, int]:
        url, numbers = _url_of(listener), (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        with on_signals({number: partial(self._on_signal, number) for number in numbers}):
            try:
                worker = await self._start_worker(listener)
                if not self._interrupted.is_set():
                    on_ready(self._store.run_id, url)
                    await self._start_command(url)
                    await self._follow(worker)
            finally:
                died = await self._stop_processes()
                summary = await self._outages.wait_out(lambda: self._archive(died), given_up=self._interrupted)
        if not summary.complete or not self._settings.command:
            return summary, summary.exit_status
        status = await self._command.wait() if self._command else -signal.SIGINT  # interrupted before it began
        return summary, status if status >= 0 else 128 - status  # as a shell reports a signal

    async def _start_worker(self, listener: socket.socket) -> Process:
        with listener:  # once the worker closes its copy, clients are refused at once
            self._worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "tokenfloor_workers", "--owned"),
                *("--config", self._config.path.absolute()),
                *("--proxy", self._store.run_id, "--socket", str(listener.fileno())),
                env=worker_environment(self._store.db.url) | {TOKEN_VARIABLE: self._settings.token},
                stdin=PIPE,
                stdout=PIPE,
                pass_fds=[listener.fileno()],
                process_group=0,  # out of Ctrl-C's reach
            )
        assert self._worker.stdout
        if not await self._worker.stdout.readline() and not self._interrupted.is_set():
            raise TokenfloorError("The proxy could not start. Fix the error above, and try again.")
        return self._worker

    async def _start_command(self, url: str) -> None:
        settings = self._settings
        if settings.command:
            self._command = await asyncio.create_subprocess_exec(
                *settings.command,
                env=command_environment(self._config, url, settings.token, self._manifest.token),
                stdout=sys.stderr if settings.command_to_stderr else None,
            )

    def _on_signal(self, number: signal.Signals) -> None:
        if self._interrupted.is_set() and number != signal.SIGHUP:
            for process in (self._command, self._worker):
                _send(process, signal.SIGKILL)
        elif number != signal.SIGINT or not _in_foreground():  # the terminal has sent Ctrl-C to the command too
            _send(self._command, number)
        self._interrupted.set()

    async def _follow(self, worker: Process) -> None:
        """Wait for the end. A command that is interrupted may go on calling until it has left."""
        store, moved_at, old_rows = self._store, time.monotonic(), 0
        while worker.returncode is None:
            if self._command.returncode is not None if self._command else self._interrupted.is_set():
                return
            try:
                if await store.token() != self._manifest.token or await store.state() != "running":
                    return
                await self._outages.check()
                await proxy.mark_time(store)
                if time.monotonic() - moved_at >= MOVE_ROWS_SECONDS:
                    await self._move_rows(old_rows)
                    moved_at, old_rows = time.monotonic(), await proxy.count_rows(store)
            except UNREACHABLE as error:
                self._outages.lost(error)
                moved_at, old_rows = time.monotonic(), 0
            await asyncio.sleep(POLL_SECONDS)

    async def _move_rows(self, count: int) -> None:
        try:
            await archive.move_rows(self._store, count - PAGE)  # the latest show how long calls usually take
        except TokenfloorError as error:
            self._watcher.say(str(error))

    async def _stop_processes(self) -> bool:
        """End the command, and wait for the calls in flight. Returns whether the worker broke."""
        _send(self._command, signal.SIGTERM)
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()
        for process in filter(None, (self._worker, self._command)):
            await process.wait()
        return not self._worker or (self._worker.returncode != 0 and not self._interrupted.is_set())

    async def _archive(self, died: bool) -> Summary:
        store = self._store
        if await store.token() != self._manifest.token:
            raise TokenfloorError(f"Proxy {store.run_id!r} is no longer in Redis. Start it again with a new id.")
        await proxy.mark_time(store)
        await (store.stop("stopped", "the process that served its calls died") if died else store.stop("finished", ""))
        await proxy.forget_key_choices(store)
        summary = await finalise(store, self._manifest)
        await archive.export(store, self._manifest, summary)
        return summary


def _send(process: Process | None, number: signal.Signals) -> None:
    if process and process.returncode is None:
        with suppress(ProcessLookupError):
            process.send_signal(number)


def _in_foreground() -> bool:
    """Whether this process's group is the one that its terminal sends Ctrl-C to."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
