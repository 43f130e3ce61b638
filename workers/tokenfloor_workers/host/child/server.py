"""The main loop of a child process. It runs users' functions on its main thread, one at a time, as a script would.

It answers each line of JSON from the worker with one of its own. A request is told by its key:
- `load` imports a function, and `target` calls one. The answer has `value`, `raised` or `failed`. Before that, the
  child may send `side_effect`, and wait for `allowed`. SIGUSR1 stops the request.
- `serve_forks` asks it to become a fork server. From then on, each byte that comes with two descriptors is answered
  with a new process's id, as `value`. It sends `exited` when one of those ends.
"""

from __future__ import annotations

import asyncio
import faulthandler
import functools
import importlib
import inspect
import json
import logging
import os
import select
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

from tokenfloor import cassettes

from . import forking, hooks, reporting

Message = dict[str, Any]
_REAP_SECONDS = 0.02


class CallStopped(BaseException):
    """Raised inside a user's code to end a call that has timed out or been abandoned."""


class Server:
    """Reads the worker's requests, runs them, and writes the answers."""

    def __init__(self, channel: socket.socket) -> None:
        self.request: Message | None = None  # the one under way, on whichever thread its code runs
        self._channel, self._unread = channel, bytearray()
        self._talking = threading.RLock()
        self._own_descriptors = forking.open_descriptors()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Future[Any] | None = None
        self._side_effect = ""  # the first. A file or a connection may be kept, so it stands for later calls too.
        self._must_ask = False
        self._stoppable, self._stopped_at = False, ""

    def serve(self) -> None:
        signal.signal(signal.SIGUSR1, self._stop)
        while request := self._receive(idle=True):
            if "serve_forks" in request:
                self._serve_forks()
            elif "allowed" not in request:  # which can be left over from a call that was stopped
                self._answer(request)

    def note_side_effect(self, effect: str) -> None:
        """Tell the worker that the call may act on the world, and block until it has recorded that."""
        self._side_effect = self._side_effect or effect
        if self._must_ask:
            with self._talking:
                if self._must_ask:
                    self._send(json.dumps({"side_effect": self._side_effect}))
                    if not self._receive():
                        os._exit(1)
                    self._must_ask = False

    def _answer(self, request: Message) -> None:
        self.request, self._stopped_at, pid = request, "", os.getpid()
        try:
            self._stoppable = True
            try:
                answer = self._load(request["load"]) if "load" in request else self._call(request)
            finally:
                self._stoppable = False
        except BaseException as error:
            report = traceback.TracebackException(type(error), error, None)
            answer = {"raised": type(error).__name__, "message": str(report)}
            answer["traceback"] = reporting.format_error(error)
        if os.getpid() != pid:  # the user's code forked, and both halves returned
            os._exit(0)
        if self._stopped_at:
            answer = {"failed": "was stopped", "traceback": self._stopped_at}
        try:
            line = json.dumps(answer, default=reporting.to_json, allow_nan=False)
        except Exception as error:
            line = json.dumps({"failed": f"left a result or a state that is not JSON: {error}", "traceback": ""})
        with self._talking:
            self.request, self._must_ask = None, False
            self._send(line)

    def _load(self, target: str) -> Message:
        _import_function(target)
        _show_info_logs()
        return {"value": None, "state": None}

    def _call(self, request: Message) -> Message:
        function, fields, loop = _import_function(request["target"]), request["argument"], self._event_loop()
        self._must_ask = request["watched"]
        if self._side_effect:
            self.note_side_effect(self._side_effect)
        if request["keywords"]:
            argument, value = None, function(**fields)
        else:
            clock = {"clock": datetime.fromisoformat(fields["clock"])} if fields.get("clock") else {}
            argument = SimpleNamespace(**fields | clock)
            value = function(argument)
        if inspect.isawaitable(value):
            value = self._wait_for(value, loop)
        return {"value": value, "state": getattr(argument, "state", None)}

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """Return the process's one event loop, and make it current: async clients are bound to the loop they meet."""
        if self._loop is None:
            with warnings.catch_warnings(), suppress(RuntimeError):
                warnings.simplefilter("ignore")
                self._loop = asyncio.get_event_loop()  # the import may have used one
        if self._loop is None or self._loop.is_closed() or self._loop.is_running():  # on a thread of the code's own
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        return self._loop

    def _wait_for(self, awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop) -> Any:
        task = self._task = asyncio.ensure_future(awaitable, loop=loop)
        try:
            return loop.run_until_complete(task)
        finally:
            self._task = None
            task.cancel()

    def _stop(self, _: int, frame: FrameType | None) -> None:
        if not self._stoppable:
            return
        stack: list[traceback.FrameSummary] = traceback.extract_stack(frame)
        if isinstance(self._task, asyncio.Task) and asyncio.current_task(self._loop) is None:
            stack = reporting.coroutine_stack(self._task.get_coro())
        self._stopped_at = "It was at:\n" + reporting.format_stack(stack)
        raise CallStopped

    def _send(self, line: str) -> None:
        self._channel.sendall(line.encode() + b"\n")

    def _receive(self, idle: bool = False) -> Message | None:
        """Read the next request, or None once the worker has gone."""
        while b"\n" not in self._unread:
            if idle:
                self._run_background_tasks()
            if not (data := self._channel.recv(1 << 20)):
                return None
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def _run_background_tasks(self) -> None:
        """Keep the tasks that a call left behind running until the next request comes."""
        if (loop := self._loop) is None or loop.is_closed() or loop.is_running():
            return
        loop.add_reader(self._channel, loop.stop)
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
        loop.remove_reader(self._channel)

    def _serve_forks(self) -> None:
        """Fork on request. This returns in each new process, and at once if forking is not safe."""
        side_effect, forks = self._side_effect, set[int]()
        forkable = forking.prepare_to_fork(self._own_descriptors)
        self._send(json.dumps({"value": forkable, "state": None}))
        while forkable:
            if select.select([self._channel], [], [], _REAP_SECONDS if forks else None)[0]:
                _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 2)
                if not descriptors:
                    os._exit(0)
                if not (pid := os.fork()):
                    self._side_effect = side_effect  # our own fork is none
                    self._become_fork(*descriptors)
                    return
                for descriptor in descriptors:
                    os.close(descriptor)
                forks.add(pid)
                self._send(json.dumps({"value": pid, "state": None}))
            while forks and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                forks.discard(ended[0])
                self._send(json.dumps({"exited": ended[0], "status": os.waitstatus_to_exitcode(ended[1])}))

    def _become_fork(self, channel: int, output: int) -> None:
        os.setsid()
        self._channel.close()
        self._channel = _open_channel(channel)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        forking.reseed()


def _open_channel(descriptor: int) -> socket.socket:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    channel.setblocking(True)  # whatever default timeout the user's code has set
    return channel


def _import_function(target: str) -> Callable[..., Any]:
    module, _, path = target.partition(":")
    function: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{target} is not a function")
    return function  # type: ignore[no-any-return]


def _show_info_logs() -> None:
    """Print logs from INFO up, unless the code has set logging up: that is often done in a `main` which is not run."""
    if not logging.root.handlers and logging.lastResort:
        logging.root.setLevel(logging.INFO)
        logging.lastResort.setLevel(logging.INFO)
        logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        for name in ("httpx", "httpx2"):  # a line for each request, which the ledger has
            logging.getLogger(name).setLevel(logging.WARNING)


def main(written_settings: str) -> NoReturn:
    settings = json.loads(written_settings)
    server = Server(_open_channel(settings["channel"]))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2, chain=True)  # prints where it is stuck, and ends it
    cassettes.set_call_source(lambda: server.request)
    hooks.freeze_variables(set(settings["frozen"]))
    if gateway := os.environ.get("OPENAI_BASE_URL"):
        hooks.sign_requests_to(gateway, lambda: (server.request or {}).get("api_key"))
    sys.path.insert(0, os.getcwd())  # noqa: PTH109
    hooks.watch_side_effects(gateway or "", server.note_side_effect)
    server.serve()
    os._exit(0)  # without waiting for the threads that the code started
