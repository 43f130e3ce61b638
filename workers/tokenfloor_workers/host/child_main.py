"""The child process that runs users' functions: async ones on one event loop, and the others in threads.

It exchanges lines of JSON with the worker, which are told apart by these keys:
- From the worker: `load` imports a function, `target` calls one, `stop` abandons a call, and `allow_side_effects`.
- To the worker: `value`, `raised` or `failed` ends a call, `side_effect` asks to be allowed one, and `excuse` lists the
  calls that lost time while another blocked the event loop.
"""

import asyncio
import ctypes
import dataclasses
import faulthandler
import functools
import importlib
import inspect
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from pydantic_core import from_json

from tokenfloor import cassettes
from tokenfloor_workers.host.child_hooks import (
    CURRENT_CALL,
    CallContext,
    freeze_variables,
    sign_requests_to,
    watch_side_effects,
)
from tokenfloor_workers.host.host import MAX_OUTPUT_BYTES

WATCH_SECONDS = 0.1
_INTERNAL_PATHS = (str(Path(__file__).parent), str(Path(asyncio.__file__).parent), threading.__file__, "<frozen ")


class CallStopped(BaseException):
    """Raised inside a user's code to end a call that has been abandoned."""


@dataclasses.dataclass
class RunningCall:
    current: CallContext
    task: asyncio.Task[None] | None = None
    thread: threading.Thread | None = None  # while a sync function runs


class CallServer:
    """Reads the worker's requests, runs them, and writes the answers."""

    def __init__(self) -> None:
        # The protocol moves off the standard streams, so that what users print or read cannot touch it.
        self._requests, self._answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._writing = threading.Lock()
        self._running: dict[int, RunningCall] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        self._owners: WeakKeyDictionary[asyncio.Task[Any], CallContext | None] = WeakKeyDictionary()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self._imports: list[tuple[RunningCall, str]] = []
        self._importing: CallContext | None = None
        self._side_effects_allowed = threading.Event()
        self._pid, self._real_exit = os.getpid(), os._exit

    def serve(self) -> NoReturn:
        os._exit = self._exit_one_call
        signal.signal(signal.SIGUSR1, _interrupt)
        asyncio.set_event_loop(self._loop)
        for loop in (self._listen, self._watch_event_loop):
            threading.Thread(target=loop, daemon=True).start()
        while True:
            with suppress(SystemExit, KeyboardInterrupt, CallStopped):  # from a task that a call started
                self._loop.run_forever()
            while self._imports:
                self._import(*self._imports.pop(0))

    def report_side_effect(self, effect: str) -> None:
        """Tell the worker of a side effect, and block until it has recorded that for the calls under way."""
        if not self._side_effects_allowed.is_set():
            self._write(json.dumps({"side_effect": effect}))
            self._side_effects_allowed.wait()

    def _listen(self) -> None:
        for request in map(json.loads, self._requests):
            if "allow_side_effects" in request:
                self._side_effects_allowed.set()
                continue
            if "stop" in request:
                self._stop(request["stop"])
                continue
            current = CallContext(
                request["call"], *(request.get(name) for name in ("conversation", "api_key", "context"))
            )
            running = self._running[current.call] = RunningCall(current)
            context = copy_context()
            context.run(CURRENT_CALL.set, current)
            if "load" in request:
                self._loop.call_soon_threadsafe(self._load, running, request["load"], context=context)
            else:
                self._loop.call_soon_threadsafe(self._start, running, request, context=context)
        self._real_exit(0)

    def _load(self, running: RunningCall, target: str) -> None:
        self._imports.append((running, target))
        self._loop.stop()

    def _import(self, running: RunningCall, target: str) -> None:
        """Import a function on the main thread with no event loop running, as a script would."""
        self._importing = running.current
        try:
            self._functions[target] = _import_function(target)
        except BaseException as error:
            self._answer_raised(running, error)
        else:
            self._answer(running, {"value": None, "state": None})
        self._importing = None
        asyncio.set_event_loop(self._loop)

    def _start(self, running: RunningCall, request: dict[str, Any]) -> None:
        if not running.current.ended:
            running.task = self._loop.create_task(self._call(running, request))

    async def _call(self, running: RunningCall, request: dict[str, Any]) -> None:
        function, fields = self._functions[request["target"]], request["argument"]
        try:
            if request["keywords"]:
                argument, bound = None, functools.partial(function, **fields)
            else:
                clock = {"clock": datetime.fromisoformat(fields["clock"])} if fields.get("clock") else {}
                argument = SimpleNamespace(**fields | clock)
                bound = functools.partial(function, argument)
            value = bound() if inspect.iscoroutinefunction(function) else await _in_thread(bound, running)
            if inspect.isawaitable(value):
                value = await value
        except BaseException as error:
            self._answer_raised(running, error)
        else:
            self._answer(running, {"value": value, "state": getattr(argument, "state", None)})

    def _answer_raised(self, running: RunningCall, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        report.stack = _user_frames(report.stack)
        answer = {"raised": type(error).__name__, "message": str(report), "traceback": "".join(report.format())}
        self._answer(running, answer)

    def _answer(self, running: RunningCall, answer: dict[str, Any]) -> None:
        call = {"call": running.current.call}
        try:
            line = json.dumps(call | answer, default=_to_json, allow_nan=False)
            if len(line) > MAX_OUTPUT_BYTES:
                raise ValueError(f"it is over the limit of {MAX_OUTPUT_BYTES // 10**6} MB")
            from_json(line)  # refuses what the worker could not store: half a surrogate pair, or endless nesting
        except Exception as error:
            line = json.dumps(call | {"failed": f"left a result or a state that is not JSON: {error}", "traceback": ""})
        running.current.ended = True
        if self._running.pop(running.current.call, None):
            self._write(line)

    def _write(self, line: str) -> None:
        with self._writing:
            self._answers.write(line.encode() + b"\n")
            self._answers.flush()

    def _stop(self, number: int) -> None:
        """Report where a call is stuck, and end it without ending the process, which other calls are using.

        A waiting coroutine is cancelled. Python cannot kill a thread, so CallStopped is raised inside it through the C
        API. Code that blocks the event loop is on the main thread, where a signal handler raises CallStopped.
        """
        if (running := self._running.get(number)) is None:
            return
        blocking = self._call_on_loop() is running.current
        thread = running.thread or (threading.main_thread() if blocking else None)
        if thread is None:  # only a loop that answers shows that this call was not held up by another
            self._loop.call_soon_threadsafe(self._cancel, running)
            return
        stack = traceback.extract_stack(sys._current_frames().get(thread.ident or 0))
        self._abandon(running, "was stopped", stack)
        if running.thread:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(CallStopped))
        else:
            signal.pthread_kill(thread.ident or 0, signal.SIGUSR1)

    def _cancel(self, running: RunningCall) -> None:
        self._abandon(running, "was stopped", traceback.StackSummary.extract(_coroutine_frames(running.task)))

    def _abandon(self, running: RunningCall, why: str, stack: traceback.StackSummary) -> None:
        self._answer(running, {"failed": why, "traceback": "It was at:\n" + "".join(_user_frames(stack).format())})
        if running.task:
            self._loop.call_soon_threadsafe(running.task.cancel)

    def _exit_one_call(self, status: int) -> NoReturn:
        """Replace `os._exit`, so that it ends only the call that made it, and not the other calls in the process."""
        current = CURRENT_CALL.get()
        if os.getpid() != self._pid or not current or not (running := self._running.get(current.call)):
            self._real_exit(status)
        self._abandon(running, f"exited with status {status}", traceback.extract_stack())
        raise CallStopped

    def _watch_event_loop(self) -> None:
        """Tell the worker while one call blocks the event loop, so that the other calls' timeouts are extended."""
        while True:
            answered, given_up_seconds, since = threading.Event(), 0.0, time.monotonic()
            self._loop.call_soon_threadsafe(answered.set)
            while not answered.wait(WATCH_SECONDS):
                seconds, since = time.monotonic() - since, time.monotonic()
                if blocker := self._call_on_loop():
                    given_up_seconds += seconds if blocker.ended else 0
                    others = [number for number in list(self._running) if number != blocker.call]
                    self._write(
                        json.dumps({"excuse": others, "seconds": seconds, "given_up_seconds": given_up_seconds})
                    )
            time.sleep(WATCH_SECONDS / 2)

    def _call_on_loop(self) -> CallContext | None:
        task = asyncio.current_task(self._loop)
        return self._owners.get(task) if task else self._importing

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = CURRENT_CALL.get()
        return task


def _interrupt(*_: object) -> None:
    if (current := CURRENT_CALL.get()) and current.ended:
        raise CallStopped


async def _in_thread(function: Callable[[], Any], running: RunningCall) -> Any:
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result((function(), None))
        except BaseException as error:
            outcome.set_result((None, error))

    running.thread = threading.Thread(target=copy_context().run, args=[run], daemon=True)
    running.thread.start()
    value, error = await asyncio.wrap_future(outcome)
    running.thread = None
    if error:
        raise error
    return value


def _import_function(target: str) -> Callable[..., Any]:
    module, _, path = target.partition(":")
    function: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    if not callable(function):
        raise TypeError(f"{target} is not a function")
    return function  # type: ignore[no-any-return]


def _coroutine_frames(task: asyncio.Task[None] | None) -> Iterator[tuple[FrameType, int]]:
    coroutine: Any = task and task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await


def _user_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list(
        [frame for frame in stack if not frame.filename.startswith(_INTERNAL_PATHS)]
    )


def _to_json(value: Any) -> Any:
    """Convert what users often return: SDKs' messages are pydantic models, and databases give dates and decimals."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, date | Decimal):
        return value.isoformat() if isinstance(value, date) else str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


if __name__ == "__main__":
    server = CallServer()
    faulthandler.enable()
    cassettes.set_call_variable(CURRENT_CALL)
    freeze_variables(set(json.loads(sys.argv.pop())))
    if gateway := os.environ.get("OPENAI_BASE_URL"):
        sign_requests_to(gateway)
    sys.path.insert(0, str(Path.cwd()))
    watch_side_effects(gateway or "", server.report_side_effect)
    server.serve()
