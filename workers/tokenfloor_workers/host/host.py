"""Gives each conversation a process of its own for users' functions, and runs users' programs.

The first process imports the code. If it can then be forked, it becomes a fork server, and each conversation gets a new
copy of it. If not, each process imports the code itself, and goes on to another conversation when one ends.
"""

import asyncio
import math
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from tokenfloor.core.redaction import hide
from tokenfloor.core.sdk_variables import aws_variables
from tokenfloor_workers.host.calls import CallScope, CodeFailed, CodeLost, CodeRaised, ProcessLost
from tokenfloor_workers.host.environment import Overrides, child_environment, with_key, withheld_secrets
from tokenfloor_workers.host.output import Output
from tokenfloor_workers.host.processes import ProcessLauncher
from tokenfloor_workers.host.program import Program
from tokenfloor_workers.host.python_process import PythonProcess

IMPORT_SECONDS = 120
_MEMORY_POLL_SECONDS = 0.1


@dataclass
class _Resources:
    """What the host holds for one conversation."""

    output: Output
    python: PythonProcess | None = None
    program: Program | None = None  # with `keep_alive`
    admitted: bool = False  # there was memory for it
    was_killed: bool = False  # it has lost a process to SIGKILL before
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)


class Host:
    """Runs users' code from `folder`, with `overrides` applied to its environment. Processes start when needed.

    `preload` names the functions to import before forking. With `debug_stdin`, a descriptor of the terminal, functions
    read from that, what is printed is shown, and nothing times out.
    """

    def __init__(
        self,
        folder: Path,
        overrides: Overrides | None = None,
        interpreter: str | None = None,
        preload: Sequence[str] = (),
        debug_stdin: int | None = None,
    ) -> None:
        self.interpreter, self._overrides = interpreter or sys.executable, overrides or {}
        self._preload, self._debug_stdin = preload, debug_stdin
        self._secrets = withheld_secrets(self._overrides)
        # The gateway refuses this key, but can tell from it that a call came from one of these processes.
        self._shared_key = f"tokenfloor-no-conversation-{token_hex(8)}"
        self._launcher = ProcessLauncher(folder)
        self._conversations: dict[str, _Resources] = {}
        self._fork_server: PythonProcess | None = None
        self._forkable = True  # until an import shows otherwise
        self._idle: list[PythonProcess] = []
        self._forking, self._waiting_for_memory = asyncio.Lock(), asyncio.Lock()
        self._importing = asyncio.Semaphore(os.cpu_count() or 1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._launcher.close()

    async def call(self, target: str, argument: dict[str, Any], scope: CallScope) -> dict[str, Any]:
        """Call `module:function`, sync or async. Returns {"value": its result, "state": the argument's state}.

        Raises CodeFailed when the fault is this call's, and ProcessLost when the turn must be played again.
        """
        request = {"target": target, "argument": argument, "watched": scope.before_side_effect is not None}
        request |= {name: getattr(scope, name) for name in ("keywords", "api_key", "context")}
        async with self._process_with(target, scope.conversation) as process:
            process.output.secrets.add(scope.api_key)
            return await process.request(request, self._timed(scope))

    async def load(self, target: str, conversation: str) -> str:
        """Import `target` without calling it. Returns the gateway key in the process's environment."""
        async with self._process_with(target, conversation):
            return self._shared_key

    async def start_program(self, argv: Sequence[str], conversation: str, api_key: str) -> None:
        """Start a program that stays alive until the conversation leaves. `run` then sends it each turn."""
        held = self._held(conversation)
        if held.program is None:
            await self._wait_for_memory(conversation)
            held.program = await self._start_program(argv, held, api_key, keep_alive=True)

    async def run(self, argv: Sequence[str], stdin: bytes, scope: CallScope) -> bytes:
        """Send a turn to the conversation's program, or to a new one, and return its answer. Raises CodeFailed."""
        held = self._held(scope.conversation)
        program = held.program or await self._start_program(argv, held, scope.api_key, keep_alive=False)
        return hide(await program.ask(stdin, self._timed(scope)), self._secrets)

    def take_output(self, conversation: str) -> str:
        """Return what the conversation's code has printed since this was last called."""
        held = self._conversations.get(conversation)
        return held.output.take() if held else ""

    def leave(self, conversation: str, successor: str | None = None) -> None:
        """End a conversation's processes. `successor`, its new name, keeps the record of a lost one."""
        if (held := self._conversations.pop(conversation, None)) is None:
            return
        if successor and held.was_killed:
            self._held(successor).was_killed = True
        if held.program:
            held.program.process.kill()
        if held.python and held.python.reusable:
            held.python.output = Output(())
            self._idle.append(held.python)
        elif held.python:
            held.python.process.kill()

    def _held(self, conversation: str) -> _Resources:
        if conversation not in self._conversations:
            self._conversations[conversation] = _Resources(self._new_output())
        return self._conversations[conversation]

    def _new_output(self) -> Output:
        return Output(self._secrets, echo=self._debug_stdin is not None)

    def _timed(self, scope: CallScope) -> CallScope:
        return scope if self._debug_stdin is None else replace(scope, seconds=math.inf)

    @asynccontextmanager
    async def _process_with(self, target: str, conversation: str) -> AsyncIterator[PythonProcess]:
        """Provide the conversation's process, with `target` imported. That time counts towards no call's timeout."""
        held = self._held(conversation)
        try:
            async with held.starting:
                if held.python is None:
                    held.python = await self._new_process(target, conversation)
                    held.python.output = held.output
                    held.python.conversations.add(conversation)
            await held.python.load(target, self._import_scope)
            yield held.python
        except CodeFailed as error:
            if held.python and held.python.gone:
                held.python = None
            if isinstance(error, CodeLost) and error.by_another and not held.was_killed:
                held.was_killed = True
                raise ProcessLost from None
            raise

    @property
    def _import_scope(self) -> CallScope:
        return self._timed(CallScope("", IMPORT_SECONDS))

    async def _new_process(self, target: str, conversation: str) -> PythonProcess:
        await self._wait_for_memory(conversation)
        async with self._forking:
            if self._forkable and (self._fork_server is None or self._fork_server.gone):
                first = await self._start_and_import(target)
                self._forkable = (await first.request({"serve_forks": True}, self._import_scope))["value"]
                if not self._forkable:
                    return first
                self._fork_server = first
            if self._forkable and self._fork_server:
                process = PythonProcess(self._launcher, self._secrets, Output(()))
                await asyncio.shield(self._fork_server.fork(process))
                return process
        async with self._importing:
            # One that had this conversation before may remember turns that are about to be played again.
            while self._idle:
                if not (process := self._idle.pop()).gone and conversation not in process.conversations:
                    return process
                process.process.kill()
            return await self._start_and_import(target)

    async def _start_and_import(self, target: str) -> PythonProcess:
        process = PythonProcess(self._launcher, self._secrets, self._new_output())
        variables = child_environment(with_key(self._overrides, self._shared_key))
        if self.interpreter != sys.executable:  # as if its environment had been activated
            variables["PATH"] = f"{Path(self.interpreter).parent}{os.pathsep}{variables.get('PATH', os.defpath)}"
        await process.start(self.interpreter, variables, list(self._overrides), self._debug_stdin)
        try:
            await process.load(target, self._import_scope)
            for other in self._preload:
                with suppress(CodeRaised):  # it is reported to the conversation that calls it
                    await process.load(other, self._import_scope)
        except BaseException:
            process.process.kill()
            raise
        return process

    async def _start_program(self, argv: Sequence[str], held: _Resources, api_key: str, keep_alive: bool) -> Program:
        held.output.secrets.add(api_key)
        program = Program(held.output, keep_alive)
        variables = {**with_key(self._overrides, api_key), **aws_variables(self._overrides)}
        await program.start(self._launcher, argv, child_environment(variables))
        return program

    async def _wait_for_memory(self, conversation: str) -> None:
        """Wait while memory is short and other conversations will free some. One that has had a process never waits."""
        held = self._held(conversation)
        if not held.admitted:
            async with self._waiting_for_memory:
                while not self._launcher.has_memory() and self._any_admitted():
                    if self._idle:
                        break
                    await asyncio.sleep(_MEMORY_POLL_SECONDS)
                self._launcher.expect_growth()
                held.admitted = True

    def _any_admitted(self) -> bool:
        return any(held.admitted for held in self._conversations.values())
