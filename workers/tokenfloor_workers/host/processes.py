"""Starts child processes at a limited rate, each in its own process group, and makes sure none outlives the worker."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from asyncio_throttle import Throttler  # type: ignore[attr-defined]

from tokenfloor.core.redaction import hide

STARTS_PER_SECOND = 40
_STDERR_TAIL_BYTES = 8_000
_LAST_OUTPUT_SECONDS = 1


class Process(asyncio.SubprocessProtocol):
    """One child process. It passes on standard output, keeps the end of standard error, and is killed as a group."""

    def __init__(
        self, on_output: Callable[[bytes], None], on_exit: Callable[[int], None], redact: Callable[[bytes], bytes]
    ) -> None:
        self._on_output, self._on_exit, self._redact = on_output, on_exit, redact
        self._stderr = b""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()  # its status, once all its output is in

    @property
    def stderr(self) -> str:
        return self._redact(self._stderr).decode(errors="replace")

    @property
    def exit_description(self) -> str:
        status = self.ended.result()
        return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"

    def write(self, data: bytes, last: bool = False) -> None:
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        if not stdin.is_closing():
            stdin.write(data)
            if last:
                stdin.write_eof()

    def kill(self) -> None:
        if self._transport.get_returncode() is None:
            self._kill_group()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._on_output(data)
        else:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL_BYTES:]

    def process_exited(self) -> None:
        self._kill_group()
        self._on_exit(self._transport.get_pid())
        self._loop.call_later(_LAST_OUTPUT_SECONDS, self._end)  # a descendant outside the group may hold the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _end(self) -> None:
        self._transport.close()
        if not self.ended.done():
            self.ended.set_result(self._transport.get_returncode() or 0)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)


class ProcessLauncher:
    """Starts processes in one folder, registers them with the reaper, and kills them all on `close`."""

    def __init__(self, folder: Path, secrets: set[str]) -> None:
        self._folder, self._secrets = folder, secrets
        self._throttle = Throttler(STARTS_PER_SECOND // 10, period=0.1)
        self._throttle_lock = asyncio.Lock()  # the throttler polls, so only one waits on it
        self._reaper: subprocess.Popen[bytes] | None = None
        self._running: set[Process] = set()

    def redact(self, output: bytes) -> bytes:
        return hide(output, self._secrets)

    async def start(self, argv: Sequence[str], env: Mapping[str, str], on_output: Callable[[bytes], None]) -> Process:
        """Start a process. Raises OSError when it cannot be run."""
        async with self._throttle_lock, self._throttle:
            pass
        process = Process(on_output, lambda group: self._tell_reaper(-group), self.redact)
        options: dict[str, Any] = {"cwd": self._folder, "env": env, "start_new_session": True}
        self._tell_reaper(0)  # starts the reaper before there is anything to reap
        transport, _ = await asyncio.get_running_loop().subprocess_exec(lambda: process, *argv, **options)
        if transport.get_returncode() is None:
            self._tell_reaper(transport.get_pid())
        self._running.add(process)
        process.ended.add_done_callback(lambda _: self._running.discard(process))
        return process

    async def close(self) -> None:
        for process in self._running:
            process.kill()
        if self._running:
            await asyncio.wait([process.ended for process in self._running])
        if self._reaper:
            await asyncio.to_thread(self._reaper.communicate)

    def _tell_reaper(self, group: int) -> None:
        if self._reaper is None:
            script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
            self._reaper = subprocess.Popen(
                script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, env={}, start_new_session=True
            )
        assert self._reaper.stdin
        with suppress(BrokenPipeError, ValueError):
            self._reaper.stdin.write(b"%d\n" % group)
