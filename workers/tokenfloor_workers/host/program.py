"""Runs a `command` agent's program, for one turn or for a whole conversation."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tokenfloor_workers.host.calls import MAX_OUTPUT_BYTES, CallScope, CodeFailed, NoAnswerLine, NotStarted, TimedOut
from tokenfloor_workers.host.output import Output
from tokenfloor_workers.host.processes import Process, ProcessLauncher

_NOT_RUNNABLE = (126, 127)  # exit statuses of a shell or `env` that could not run the program
_LOG_FIELDS = {"level", "levelname", "severity", "msg", "event"}  # as structured loggers write them
_KEEP_ALIVE = 'with `keep_alive`, it must answer each line that it reads with one line, {"reply": …}'


class Program:
    """One process of a program. All that it prints, but for its answers, goes to `output`."""

    def __init__(self, output: Output, keep_alive: bool) -> None:
        self.process, self._output, self._keep_alive = Process(), output, keep_alive
        self._stderr = Output(output.secrets)
        self._unread = bytearray()
        self._answer: asyncio.Future[bytes] | None = None
        self._answered = False

    async def start(self, launcher: ProcessLauncher, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._stdin, stdin = self.process.pipe_to()
        stdout, stderr = self.process.pipe_from(self._read), self.process.pipe_from(self._read_stderr)
        try:
            await launcher.start(self.process, argv, env, stdin=stdin, stdout=stdout, stderr=stderr)
        except OSError as error:
            raise NotStarted(f"could not be run: {error}") from None

    async def ask(self, line: bytes, scope: CallScope) -> bytes:
        """Send a turn, and return the line that answers it. Raises CodeFailed."""
        answer = self._answer = asyncio.Future[bytes]()
        self._stdin.write(line, last=not self._keep_alive)
        ends: list[asyncio.Future[Any]] = [answer, self.process.ended]
        either = asyncio.create_task(asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED))
        try:
            in_time = await scope.in_time(either)
        finally:
            either.cancel()
            if not answer.done():
                self.process.kill()
        if answer.done():
            self._answered = True
            self.process.drain()
            self._stderr.take()
            return answer.result()
        await asyncio.wait([self.process.ended])
        printed, self._unread = bytes(self._unread), bytearray()
        if failure := self._failure(in_time, len(printed), scope):
            self._output.write(printed)
            raise failure
        earlier, newline, last = printed.rstrip().rpartition(b"\n")
        self._output.write(earlier + newline)
        return last

    def _failure(self, in_time: bool, size: int, scope: CallScope) -> CodeFailed | None:
        status, stderr = self.process.ended.result(), self._stderr.text()
        if not in_time:
            if self._keep_alive and not self._answered:
                return NoAnswerLine(f"{scope.timeout_message}; {_KEEP_ALIVE}", stderr)
            return TimedOut(scope.timeout_message, stderr)
        if size > MAX_OUTPUT_BYTES:
            return CodeFailed(f"printed more than the limit of {MAX_OUTPUT_BYTES // 10**6} MB", stderr)
        if status:
            return (NotStarted if status in _NOT_RUNNABLE else CodeFailed)(self.process.exit_description, stderr)
        return NotStarted(f"ended without an answer; {_KEEP_ALIVE}", stderr) if self._keep_alive else None

    def _read(self, data: bytes) -> None:
        if len(self._unread) > MAX_OUTPUT_BYTES:
            self.process.kill()
            return
        self._unread += data
        if self._keep_alive and b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in map(bytes, lines):
                if self._answer and not self._answer.done() and _is_answer(line):
                    self._answer.set_result(line)
                else:
                    self._output.write(line + b"\n")

    def _read_stderr(self, data: bytes) -> None:
        self._stderr.write(data)
        self._output.write(data)


def _is_answer(line: bytes) -> bool:
    """Whether a line is an object with `reply`. A log's line may well be JSON too, and even quote the reply."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(line) if line.lstrip().startswith(b"{") else {}
        return "reply" in fields and _LOG_FIELDS.isdisjoint(fields)
    return False
