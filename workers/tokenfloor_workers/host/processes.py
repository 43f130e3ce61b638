"""Starts child processes at a limited rate, each in its own process group, and makes sure none outlives the worker."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from asyncio_throttle import Throttler  # type: ignore[attr-defined]

STARTS_PER_SECOND = 40
RESERVE_BYTES = 500_000_000  # of memory, which is left to the worker and to processes that grow
_GROWTH_BYTES, _GROWTH_SECONDS = 50_000_000, 3  # what a new process is expected to take, and how soon
_READ_BYTES = 1 << 18
_DRAIN_READS = 8  # more than a pipe holds, so that a process which never stops printing cannot hold the worker
_CGROUP = Path("/sys/fs/cgroup")


class Stream:
    """The worker's end of a pipe or socket. It passes on what arrives, and writes without blocking."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None] | None = None) -> None:
        self.descriptor, self.on_data = descriptor, on_data
        self._loop = asyncio.get_running_loop()
        self._unsent, self._last, self._closed = memoryview(b""), False, False
        os.set_blocking(descriptor, False)
        if on_data:
            self._loop.add_reader(descriptor, self._read)

    def drain(self) -> None:
        """Pass on what has been written and not yet read."""
        for _ in range(_DRAIN_READS):
            if not self._read():
                return

    def write(self, data: bytes, last: bool = False) -> None:
        if not self._closed:
            self._unsent, self._last = memoryview(bytes(self._unsent) + data), last
            self._flush()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.remove_reader(self.descriptor)
            self._loop.remove_writer(self.descriptor)
            os.close(self.descriptor)

    def _read(self) -> bool:
        if self._closed or not self.on_data:
            return False
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        except ConnectionError:
            data = b""
        if data:
            self.on_data(data)
        else:
            self._loop.remove_reader(self.descriptor)
        return bool(data)

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self.descriptor, self._unsent) :]
        except BlockingIOError:
            pass
        except ConnectionError:  # the process has ended, which its exit status will show
            self._unsent = memoryview(b"")
        if self._unsent:
            self._loop.add_writer(self.descriptor, self._flush)
        elif self._last:
            self.close()
        else:
            self._loop.remove_writer(self.descriptor)


class Process:
    """One child process and its streams. It is killed as a group."""

    def __init__(self) -> None:
        self.pid = 0  # until it has started
        self.ended: asyncio.Future[int] = asyncio.get_running_loop().create_future()  # once all its output is in
        self._streams: list[Stream] = []
        self._its_ends: list[int] = []

    @property
    def exit_description(self) -> str:
        status = self.ended.result()
        return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"

    def pipe_from(self, on_data: Callable[[bytes], None]) -> int:
        """Make a pipe for it to print to, and return its end."""
        ours, its = os.pipe()
        return self._add(Stream(ours, on_data), its)[1]

    def pipe_to(self) -> tuple[Stream, int]:
        its, ours = os.pipe()
        return self._add(Stream(ours), its)

    def channel(self, on_data: Callable[[bytes], None]) -> tuple[Stream, int]:
        ours, its = socket.socketpair()
        return self._add(Stream(ours.detach(), on_data), its.detach())

    def drain(self) -> None:
        for stream in self._streams:
            stream.drain()

    def send_signal(self, number: int) -> None:
        if self.pid and not self.ended.done():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        if not self.ended.done():
            self.send_signal(signal.SIGKILL)  # a new fork may not have its group yet
            self._kill_group()

    def close_its_ends(self) -> None:
        while self._its_ends:
            os.close(self._its_ends.pop())

    def end(self, status: int) -> None:
        """Note that it has exited, or could not be started."""
        if not self.ended.done():
            self._kill_group()
            self.close_its_ends()
            self.drain()
            for stream in self._streams:
                stream.close()
            self.ended.set_result(status)

    def _add(self, stream: Stream, its_end: int) -> tuple[Stream, int]:
        self._streams.append(stream)
        self._its_ends.append(its_end)
        return stream, its_end

    def _kill_group(self) -> None:
        if self.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


class _ExitWatcher(asyncio.SubprocessProtocol):
    def __init__(self, on_start: Callable[[int], None], on_exit: Callable[[int], None]) -> None:
        self._on_start, self._on_exit = on_start, on_exit

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._on_start(transport.get_pid())

    def process_exited(self) -> None:
        self._on_exit(self._transport.get_returncode())
        self._transport.close()


class ProcessLauncher:
    """Starts processes in one folder, registers them with the reaper, and kills them all on `close`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._throttle = Throttler(STARTS_PER_SECOND // 10, period=0.1)
        self._throttle_lock = asyncio.Lock()  # the throttler polls, so only one waits on it
        self._reaper: subprocess.Popen[bytes] | None = None
        self._running: set[Process] = set()
        self._started_at: deque[float] = deque()

    async def start(self, process: Process, argv: Sequence[str], env: Mapping[str, str], **streams: Any) -> None:
        """Start a process. Raises OSError when it cannot be run."""
        watcher = _ExitWatcher(lambda pid: self.adopt(process, pid), process.end)
        options: dict[str, Any] = {"cwd": self._folder, "env": env, "start_new_session": True, **streams}
        try:
            async with self._throttle_lock, self._throttle:
                pass
            self._tell_reaper(0)  # starts the reaper before there is anything to reap
            await asyncio.get_running_loop().subprocess_exec(lambda: watcher, *argv, **options)
        except BaseException:
            process.end(-signal.SIGKILL)
            raise
        process.close_its_ends()

    def adopt(self, process: Process, pid: int) -> None:
        """Take charge of a process that has started."""

        def forget(_: object) -> None:
            self._running.discard(process)
            self._tell_reaper(-pid)

        process.pid = pid
        self._tell_reaper(pid)
        self._running.add(process)
        process.ended.add_done_callback(forget)

    def has_memory(self) -> bool:
        """Whether there is memory for one more process, once those that have just started have grown."""
        while self._started_at and self._started_at[0] < time.monotonic() - _GROWTH_SECONDS:
            self._started_at.popleft()
        return available_bytes() > RESERVE_BYTES + _GROWTH_BYTES * len(self._started_at)

    def expect_growth(self) -> None:
        self._started_at.append(time.monotonic())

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


def available_bytes() -> int:
    """Return the memory that is free on this machine, or in this container if that is less."""
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # there is no container, or its limit is "max"
        limit = int((_CGROUP / "memory.max").read_text())
        used = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))
        return min(available, limit - int(used["anon"]))
    return available
