"""The worker processes that `run` starts for itself. They stay in its process group, and leave when it dies."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.tasks import supervise
from tokenfloor.runs.code import DEBUG_STDIN
from tokenfloor.store import roster
from tokenfloor.store.connection import UNREACHABLE, Database

DEFAULT_CAPACITY = 500
MAX_RESTARTS_PER_WORKER = 10


def worker_command(config: Path, queue: str, capacity: int) -> list[str]:
    # -P keeps a user's own files, such as json.py, from standing in for modules.
    options = ["--config", str(config.absolute()), "--queue", queue, "--capacity", str(capacity)]
    return [sys.executable, "-P", "-m", "tokenfloor_workers", *options]


def worker_environment(redis_url: str) -> dict[str, str]:
    """A worker's environment. The Redis URL goes here, not on the command line, since it may hold a password."""
    return os.environ | {"TOKENFLOOR_REDIS_URL": redis_url}


@contextmanager
def debugging() -> Iterator[None]:
    """Make the pools that start in this block play one conversation at a time, with our standard input attached."""
    os.environ[DEBUG_STDIN] = str(descriptor := os.dup(0))
    try:
        yield
    finally:
        del os.environ[DEBUG_STDIN]
        os.close(descriptor)


class WorkerPool:
    def __init__(self, config: Path, redis_url: str, queue: str, size: int) -> None:
        self._debug_stdin = [int(os.environ[DEBUG_STDIN])] if DEBUG_STDIN in os.environ else []
        size, capacity = (1, 1) if self._debug_stdin else (size, DEFAULT_CAPACITY)
        self._command = [*worker_command(config, queue, capacity), "--owned"]
        self._environment, self._queue = worker_environment(redis_url), queue
        self._restarts = MAX_RESTARTS_PER_WORKER * size
        self._processes = [self._start() for _ in range(size)]

    def _start(self) -> subprocess.Popen[bytes]:
        # A child inherits the mask, so a Ctrl-C cannot reach it before its first line of Python.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            # Standard output is the command's JSON. A worker watches its standard input to see its parent go.
            return subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=self._debug_stdin,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    async def wait_until_ready(self, db: Database, given_up: asyncio.Event) -> int:
        """Wait for every worker, so that none is loading while others pace calls. Returns their total capacity."""
        while len(present := await roster.capacities(db, self._queue)) < len(self._processes):
            if given_up.is_set():
                break
            if any(process.poll() is not None for process in self._processes):
                raise TokenfloorError("A worker could not start. Fix the error above, and try again.")
            await asyncio.sleep(0.02)
        return sum(present)

    def restart_dead_workers(self) -> bool:
        """Replace the workers that have died. False once they have died too often."""
        for index, process in enumerate(self._processes):
            if process.poll() is not None:
                self._restarts -= 1
                if self._restarts < 0:
                    return False
                _ask_to_stop(process)
                self._processes[index] = self._start()
        return True

    async def stop(self, db: Database, at_once: asyncio.Event) -> None:
        """Stop the workers after their calls in flight. They are killed on `at_once`, or after a silent lease."""
        for process in self._processes:
            _ask_to_stop(process)
        silence = supervise(lambda: self._until_silent(db), "Watching the workers stop")
        try:
            while living := [process for process in self._processes if process.poll() is None]:
                for process in living if at_once.is_set() or silence.done() else ():
                    process.kill()
                await asyncio.sleep(0.02)
        finally:
            silence.cancel()

    async def _until_silent(self, db: Database) -> None:
        """Returns once no worker has been on the roster for a lease. While Redis is away, nobody can tell."""
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < db.lease_seconds:
            await asyncio.sleep(db.lease_seconds / 5)
            try:
                await db.check_writable()
                if await roster.capacities(db, self._queue):
                    heard_at = time.monotonic()
            except UNREACHABLE:
                heard_at = time.monotonic()


def _ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()
