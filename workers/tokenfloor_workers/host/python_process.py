"""The worker's side of a child process that runs users' functions. `child/server.py` describes the messages."""

import asyncio
import json
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tokenfloor import cassettes
from tokenfloor.core.redaction import hide
from tokenfloor_workers.host.calls import (
    MAX_OUTPUT_BYTES,
    CallScope,
    CodeFailed,
    CodeLost,
    CodeRaised,
    NotStarted,
    TimedOut,
)
from tokenfloor_workers.host.output import Output
from tokenfloor_workers.host.processes import Process, ProcessLauncher

GRACE_SECONDS = 3  # for a call that has timed out to stop
_BOOTSTRAP = Path(__file__).with_name("child") / "bootstrap.py"
_NOT_JSON = "left a result or a state that is not JSON: {}"


class PythonProcess:
    """One child process. It takes one request at a time, and what it prints goes to `output`."""

    def __init__(self, launcher: ProcessLauncher, secrets: set[str], output: Output) -> None:
        self.process, self.output = Process(), output
        self.loaded: set[str] = set()
        self.conversations: set[str] = set()  # all that it has had
        self.reusable = True  # for another conversation
        self._launcher, self._secrets = launcher, secrets
        self._printing = self.process.pipe_from(lambda data: self.output.write(data))
        self._channel, self._its_channel = self.process.channel(self._read)
        self._unread = bytearray()
        self._busy = asyncio.Lock()
        self._answer: asyncio.Future[dict[str, Any] | None] | None = None  # None if the process ends first
        self._scope: CallScope | None = None
        self._noting: asyncio.Task[None] | None = None
        self._on_answer: Callable[[dict[str, Any]], None] | None = None
        self._forks: dict[int, Process] = {}
        self.process.ended.add_done_callback(self._ended)

    @property
    def gone(self) -> bool:
        return self.process.ended.done()

    async def start(self, interpreter: str, env: Mapping[str, str], frozen: list[str], stdin: int | None) -> None:
        """Start a new interpreter. `frozen` names the variables that users' code cannot set."""
        settings = json.dumps({"channel": self._its_channel, "frozen": frozen})
        argv = [interpreter, "-u", str(_BOOTSTRAP), str(Path(cassettes.__file__).parent), settings]
        streams = {"stdin": stdin or subprocess.DEVNULL, "stdout": self._printing, "stderr": self._printing}
        try:
            await self._launcher.start(self.process, argv, env, pass_fds=[self._its_channel], **streams)
        except OSError as error:
            raise NotStarted(f"needs the interpreter {interpreter}, which cannot be run: {error.strerror}") from None

    async def fork(self, new: "PythonProcess") -> None:
        """Start `new` as a fork of this fork server. Raises CodeFailed if this one has ended."""

        def adopt(answer: dict[str, Any]) -> None:  # at once, since the next message may be of its exit
            self._forks[answer["value"]] = new.process
            self._launcher.adopt(new.process, answer["value"])

        new.loaded, new.reusable = set(self.loaded), False
        async with self._busy:
            answer = self._answer = asyncio.get_running_loop().create_future()
            self._on_answer = adopt
            if not self.gone:
                with (
                    suppress(ConnectionError),
                    socket.fromfd(self._channel.descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as channel,
                ):
                    socket.send_fds(channel, [b"f"], [new._its_channel, new._printing])
            if self.gone or await answer is None:
                new.process.end(-signal.SIGKILL)
                raise self._exit_error()
        new.process.close_its_ends()

    async def load(self, target: str, scope: CallScope) -> None:
        if target not in self.loaded:
            await self.request({"load": target}, scope)
            self.loaded.add(target)

    async def request(self, request: dict[str, Any], scope: CallScope) -> dict[str, Any]:
        """Send a request, and return the answer's `value` and `state`. Raises CodeFailed."""
        async with self._busy:
            if self.gone:
                raise self._exit_error()
            waiting = self._answer = asyncio.Future[dict[str, Any] | None]()
            self._scope = scope
            self._send(request)
            try:
                if not await scope.in_time(waiting):
                    raise TimedOut(scope.timeout_message, await self._stop(waiting))
            except asyncio.CancelledError:
                await self._stop(waiting)
                raise
            finally:
                self.process.drain()
        if (answer := waiting.result()) is None:
            raise self._exit_error()
        if "raised" in answer:
            raise CodeRaised(answer["raised"], answer["message"], answer["traceback"])
        if "failed" in answer:
            raise CodeFailed(answer["failed"], answer["traceback"])
        return answer

    async def _stop(self, waiting: asyncio.Future[dict[str, Any] | None]) -> str:
        """Stop the request under way, and return where it was. If it can, the process lives on for teardown."""
        self.reusable = False
        try:
            for number in (signal.SIGUSR1, signal.SIGUSR2):
                if not waiting.done():
                    self.process.send_signal(number)
                    await asyncio.wait([waiting], timeout=GRACE_SECONDS)
        finally:
            if not waiting.done():
                self.process.kill()
        answer = await waiting
        return answer.get("traceback", "") if answer else self.output.text()

    def _exit_error(self) -> CodeLost:
        by_another = self.process.ended.result() == -signal.SIGKILL
        return CodeLost(f"lost its process, which {self.process.exit_description}", self.output.text(), by_another)

    def _send(self, message: dict[str, Any]) -> None:
        self._channel.write(json.dumps(message).encode() + b"\n")

    def _read(self, data: bytes) -> None:
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._handle(self._parse(bytes(line)))
        del self._unread[MAX_OUTPUT_BYTES + 1 :]

    def _parse(self, line: bytes) -> dict[str, Any]:
        try:
            if len(line) > MAX_OUTPUT_BYTES:
                raise ValueError(f"it is over the limit of {MAX_OUTPUT_BYTES // 10**6} MB")
            # This parser refuses what could not be stored: half a surrogate pair, or endless nesting.
            return dict(from_json(hide(line, self._secrets)))
        except ValueError as error:
            return {"failed": _NOT_JSON.format(error), "traceback": ""}

    def _handle(self, message: dict[str, Any]) -> None:
        if "side_effect" in message:
            self._noting = asyncio.create_task(self._allow(message["side_effect"]))
        elif "exited" in message:
            if fork := self._forks.pop(message["exited"], None):
                fork.end(message["status"])
        elif self._answer and not self._answer.done():
            if self._on_answer:
                self._on_answer(message)
            self._answer.set_result(message)

    async def _allow(self, side_effect: str) -> None:
        assert self._scope and self._scope.before_side_effect
        waiting = self._answer
        try:
            await self._scope.before_side_effect(side_effect)
        except Exception as error:  # the conversation may be another worker's now, and must not act twice
            self.process.kill()
            if waiting and not waiting.done():
                waiting.set_exception(error)
        else:
            self._send({"allowed": True})

    def _ended(self, _: object) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(None)
        for fork in self._forks.values():  # nobody is left to report their exits
            fork.kill()
            fork.end(-signal.SIGKILL)
