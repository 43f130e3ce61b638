"""Starts processes at a steady pace, each in a group of its own, and sees that none outlives the worker."""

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

STARTS_EACH_SECOND = 40
_TAIL_BYTES = 8_000
_LAST_OUTPUT_SECONDS = 1


class Process(asyncio.SubprocessProtocol):
    def __init__(
        self, on_output: Callable[[bytes], None], on_exit: Callable[[int], None], censored: Callable[[bytes], bytes]
    ) -> None:
        self._on_output, self._on_exit, self._censored = on_output, on_exit, censored
        self._stderr = b""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()  # its status, once all its output is in

    @property
    def stderr(self) -> str:
        return self._censored(self._stderr).decode(errors="replace")

    @property
    def how_it_ended(self) -> str:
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
            self._stderr = (self._stderr + data)[-_TAIL_BYTES:]

    def process_exited(self) -> None:
        self._kill_group()
        self._on_exit(self._transport.get_pid())
        self._loop.call_later(_LAST_OUTPUT_SECONDS, self._end)  # one that left the group may hold the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()

    def _end(self) -> None:
        self._transport.close()
        if not self.ended.done():
            self.ended.set_result(self._transport.get_returncode() or 0)

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._transport.get_pid(), signal.SIGKILL)


class Processes:
    def __init__(self, folder: Path, secrets: set[str]) -> None:
        self._folder, self._secrets = folder, secrets
        self._pace = Throttler(STARTS_EACH_SECOND // 10, period=0.1)
        self._in_line = asyncio.Lock()  # the throttler polls, so only one waits on it
        self._warden: subprocess.Popen[bytes] | None = None
        self._living: set[Process] = set()

    def censored(self, output: bytes) -> bytes:
        return hide(output, self._secrets)

    async def start(self, argv: Sequence[str], env: Mapping[str, str], on_output: Callable[[bytes], None]) -> Process:
        """Raises OSError when it cannot be run."""
        async with self._in_line, self._pace:
            pass
        process = Process(on_output, lambda group: self._tell_warden(-group), self.censored)
        options: dict[str, Any] = {"cwd": self._folder, "env": env, "start_new_session": True}
        self._tell_warden(0)  # it must be there first
        transport, _ = await asyncio.get_running_loop().subprocess_exec(lambda: process, *argv, **options)
        if transport.get_returncode() is None:
            self._tell_warden(transport.get_pid())
        self._living.add(process)
        process.ended.add_done_callback(lambda _: self._living.discard(process))
        return process

    async def close(self) -> None:
        for process in self._living:
            process.kill()
        if self._living:
            await asyncio.wait([process.ended for process in self._living])
        if self._warden:
            await asyncio.to_thread(self._warden.communicate)

    def _tell_warden(self, group: int) -> None:
        if self._warden is None:
            script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
            self._warden = subprocess.Popen(
                script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, env={}, start_new_session=True
            )
        assert self._warden.stdin
        with suppress(BrokenPipeError, ValueError):
            self._warden.stdin.write(b"%d\n" % group)
