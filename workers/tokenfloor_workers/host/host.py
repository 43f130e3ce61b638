"""Calls users' Python functions in shared child processes, and runs users' programs.

Up to 64 conversations share a child. If it dies, nobody knows whose fault that was, so each retries in a smaller group:
8, and then alone. Only a conversation that had a child to itself is blamed for its end.
"""

import asyncio
import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from tokenfloor_workers.host.calls import CallScope, CodeFailed, CodeLost, CodeRaised, NotStarted, SharedChildLost
from tokenfloor_workers.host.environment import Overrides, child_environment, with_key, withheld_secrets
from tokenfloor_workers.host.processes import Process, ProcessLauncher

IMPORT_SECONDS = 120
GRACE_SECONDS = 3  # for a child to report where a call is stuck, and to unblock its event loop
# The most conversations in one child, indexed by how many children they have lost.
CONVERSATIONS_PER_CHILD = (64, 8, 1)
MAX_OUTPUT_BYTES = 16_000_000
_NOT_RUNNABLE = (126, 127)  # exit statuses of a shell or `env` that could not run the program


@dataclass
class _PendingCall:
    answer: asyncio.Future[dict[str, Any]]
    scope: CallScope
    excused_seconds: float = 0  # while another call blocked the event loop


class Child:
    """The worker's side of one child process. `child_main` describes the messages."""

    def __init__(self, launcher: ProcessLauncher, overrides: Overrides, losses: int) -> None:
        self.losses = losses  # how many children each of its conversations has lost before
        self.conversations: set[str] = set()
        self.ever_assigned: set[str] = set()  # including those that have left
        # The gateway refuses this key, but can tell from it which child sent the call.
        self.shared_key = f"tokenfloor-no-conversation-{token_hex(8)}"
        self.retired = False  # it may still be running an abandoned call, so it takes no new conversations
        self._launcher, self._overrides = launcher, overrides
        self._process: Process | None = None
        self._loading = asyncio.Lock()
        self._loaded: set[str] = set()
        self._calls: dict[int, _PendingCall] = {}
        self._numbers = itertools.count()
        self._unread = bytearray()
        self._side_effect = ""  # the first thing that its code did outside the process
        self._reporting: asyncio.Task[None] | None = None

    @property
    def gone(self) -> bool:
        return self._process is not None and self._process.ended.done()

    async def call(self, target: str, argument: dict[str, Any], scope: CallScope) -> dict[str, Any]:
        await self.load(target, scope.conversation)
        if self._side_effect and scope.before_side_effect:
            await scope.before_side_effect(self._side_effect)
        fields = {name: getattr(scope, name) for name in ("conversation", "keywords", "api_key", "context")}
        return await self._request({"target": target, "argument": argument, **fields}, scope)

    async def load(self, target: str, conversation: str) -> None:
        """Start the process if need be, and import `target`. This time does not count towards a call's timeout."""
        if target in self._loaded:
            return
        async with self._loading:
            if self._process is None:
                argv = [
                    sys.executable,
                    "-P",
                    "-m",
                    "tokenfloor_workers.host.child_main",
                    json.dumps(list(self._overrides)),
                ]
                variables = child_environment(with_key(self._overrides, self.shared_key))
                self._process = await self._launcher.start(argv, variables, self._read)
                self._process.ended.add_done_callback(self._ended)
            if target not in self._loaded:
                await self._request({"load": target}, CallScope(conversation, IMPORT_SECONDS))
                self._loaded.add(target)

    def kill(self) -> None:
        self.retired = True
        if self._process:
            self._process.kill()

    async def _request(self, request: dict[str, Any], scope: CallScope) -> dict[str, Any]:
        assert self._process
        if self.gone:
            raise self._exit_error()
        number = next(self._numbers)
        call = self._calls[number] = _PendingCall(asyncio.get_running_loop().create_future(), scope)
        try:
            self._send({"call": number, **request})
            if not await scope.in_time(call.answer, lambda: call.excused_seconds):
                raise await self._stop(number, call, scope)
        except asyncio.CancelledError:
            self._send({"stop": number})
            raise
        finally:
            del self._calls[number]
        answer = call.answer.result()
        if "gone" in answer:
            raise self._exit_error()
        if "raised" in answer:
            raise CodeRaised(answer["raised"], answer["message"], answer["traceback"])
        if "failed" in answer:
            raise CodeFailed(answer["failed"], answer["traceback"])
        return {"value": answer["value"], "state": answer["state"]}

    async def _stop(self, number: int, call: _PendingCall, scope: CallScope) -> Exception:
        """Stop a call that has timed out, and return its error. The child is killed if it does not respond."""
        assert self._process
        self.retired = True
        self._send({"stop": number})
        await asyncio.wait([call.answer], timeout=GRACE_SECONDS)
        if call.answer.done() and "gone" not in call.answer.result():
            return CodeFailed(scope.timeout_message, call.answer.result().get("traceback", ""))
        self.kill()
        await asyncio.wait([self._process.ended])
        return (
            CodeFailed(scope.timeout_message, self._process.stderr)
            if len(self.ever_assigned) == 1
            else self._exit_error()
        )

    def _exit_error(self) -> Exception:
        """Return the error for a child that has ended. It blames a conversation only if that was the only one."""
        assert self._process
        if len(self.ever_assigned) == 1:
            return CodeLost(f"lost its process, which {self._process.exit_description}", self._process.stderr)
        return SharedChildLost()

    def _send(self, request: dict[str, Any]) -> None:
        assert self._process
        self._process.write(json.dumps(request).encode() + b"\n")

    def _read(self, data: bytes) -> None:
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._handle_message(json.loads(self._launcher.redact(bytes(line))))

    def _handle_message(self, message: dict[str, Any]) -> None:
        if "side_effect" in message:
            if not self._side_effect:
                self._side_effect = message["side_effect"]
                self._reporting = asyncio.create_task(
                    self._allow_side_effects([call.scope for call in self._calls.values()])
                )
        elif "excuse" in message:
            for number in self._calls.keys() & message["excuse"]:
                self._calls[number].excused_seconds += message["seconds"]
            if message["given_up_seconds"] > GRACE_SECONDS:
                self.kill()
        elif (call := self._calls.get(message["call"])) and not call.answer.done():
            call.answer.set_result(message)

    async def _allow_side_effects(self, scopes: list[CallScope]) -> None:
        notes = (scope.before_side_effect(self._side_effect) for scope in scopes if scope.before_side_effect)
        if any(await asyncio.gather(*notes, return_exceptions=True)):
            self.kill()  # one of its conversations belongs to another worker now, and must not act twice
        else:
            self._send({"allow_side_effects": True})

    def _ended(self, _: Any) -> None:
        self.retired = True
        for call in self._calls.values():
            if not call.answer.done():
                call.answer.set_result({"gone": True})


class Host:
    """Runs users' code from `folder`, with `overrides` applied to its environment. Processes start when needed."""

    def __init__(self, folder: Path, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or {}
        self._launcher = ProcessLauncher(folder, withheld_secrets(self._overrides))
        self._children: list[Child] = []
        self._assigned: dict[str, Child] = {}
        self._losses: Counter[str] = Counter()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._launcher.close()

    async def call(self, target: str, argument: dict[str, Any], scope: CallScope) -> dict[str, Any]:
        """Call `module:function`, sync or async. Returns {"value": its result, "state": the argument's state}.

        Raises CodeFailed when the fault is this call's, and SharedChildLost when the turn must be played again.
        """
        with self._using_child(scope.conversation) as child:
            return await child.call(target, argument, scope)

    async def load(self, target: str, conversation: str) -> str:
        """Import `target` without calling it. Returns the gateway key in the child's environment."""
        with self._using_child(conversation) as child:
            await child.load(target, conversation)
            return child.shared_key

    def leave(self, conversation: str, successor: str | None = None) -> None:
        """Release a conversation's place in its child. `successor`, its new name, keeps its count of lost children."""
        losses = self._losses.pop(conversation, 0)
        if successor and losses:
            self._losses[successor] = losses
        self._unassign(conversation)

    async def run(self, argv: Sequence[str], stdin: bytes, scope: CallScope) -> bytes:
        """Run a program to its end, and return what it printed. Raises CodeFailed."""
        output = bytearray()

        def collect(data: bytes) -> None:
            if len(output) > MAX_OUTPUT_BYTES:
                process.kill()
            else:
                output.extend(data)

        variables = child_environment(with_key(self._overrides, scope.api_key))
        try:
            process = await self._launcher.start(argv, variables, collect)
        except OSError as error:
            raise NotStarted(f"could not be run: {error}") from None
        try:
            process.write(stdin, last=True)
            in_time = await scope.in_time(process.ended)
        finally:
            process.kill()
        await asyncio.wait([process.ended])
        if not in_time:
            raise CodeFailed(scope.timeout_message, process.stderr)
        if len(output) > MAX_OUTPUT_BYTES:
            raise CodeFailed(f"printed more than the limit of {MAX_OUTPUT_BYTES // 10**6} MB", process.stderr)
        if process.ended.result() in _NOT_RUNNABLE:
            raise NotStarted(process.exit_description, process.stderr)
        if process.ended.result():
            raise CodeFailed(process.exit_description, process.stderr)
        return self._launcher.redact(bytes(output))

    @contextmanager
    def _using_child(self, conversation: str) -> Iterator[Child]:
        child = self._child_for(conversation)
        try:
            yield child
        except (SharedChildLost, CodeFailed) as error:
            if isinstance(error, SharedChildLost):
                self._losses[conversation] = min(child.losses + 1, len(CONVERSATIONS_PER_CHILD) - 1)
            if child.gone and self._assigned.get(conversation) is child:
                self._unassign(conversation)
            raise

    def _child_for(self, conversation: str) -> Child:
        if conversation not in self._assigned:
            losses = self._losses[conversation]
            self._children = [child for child in self._children if not child.retired]
            with_room = (
                c
                for c in self._children
                if c.losses == losses and len(c.conversations) < CONVERSATIONS_PER_CHILD[losses]
            )
            # A child that had this conversation before may remember turns that are about to be played again.
            if (child := next((c for c in with_room if conversation not in c.ever_assigned), None)) is None:
                self._children.append(child := Child(self._launcher, self._overrides, losses))
            child.conversations.add(conversation)
            child.ever_assigned.add(conversation)
            self._assigned[conversation] = child
        return self._assigned[conversation]

    def _unassign(self, conversation: str) -> None:
        if child := self._assigned.pop(conversation, None):
            child.conversations.discard(conversation)
            if not child.conversations and (child.retired or child.losses):
                child.kill()
