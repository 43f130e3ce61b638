"""Gives each conversation a child to run its Python in, and runs users' programs."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from tokenfloor_workers.host.calls import CodeFailed, Displaced, NotStarted, Scope
from tokenfloor_workers.host.child import Child
from tokenfloor_workers.host.environment import Overrides, environment, with_key, withheld
from tokenfloor_workers.host.processes import Processes

# Conversations to a child, by how many children they have lost. One that keeps ending its process ends up alone.
ROOM = (64, 8, 1)
MAX_OUTPUT_BYTES = 16_000_000
_NOT_RUNNABLE = (126, 127)  # the statuses with which a shell or `env` says so


class Host:
    """Nothing is started until it is needed. `overrides` change the environment that users' code gets."""

    def __init__(self, folder: Path, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or {}
        self._processes = Processes(folder, withheld(self._overrides))
        self._children: list[Child] = []
        self._homes: dict[str, Child] = {}
        self._strikes: Counter[str] = Counter()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._processes.close()

    async def call(self, target: str, argument: dict[str, Any], scope: Scope) -> dict[str, Any]:
        """Call `module:function`, sync or async. Returns {"value": its result, "state": the argument's, afterwards}.

        Raises CodeFailed when the fault is this call's. Displaced is for the dialogue to catch, which plays the turn
        again.
        """
        with self._at_home(scope.conversation) as child:
            return await child.call(target, argument, scope)

    async def load(self, target: str, conversation: str) -> str:
        """Only import it. Returns the key that the conversation's child has in its environment."""
        with self._at_home(conversation) as child:
            await child.load(target, conversation)
            return child.shared_key

    def leave(self, conversation: str, successor: str | None = None) -> None:
        """A successor is the same conversation under a new name, and under the same suspicion."""
        strikes = self._strikes.pop(conversation, 0)
        if successor and strikes:
            self._strikes[successor] = strikes
        self._move_out(conversation)

    async def run(self, argv: Sequence[str], stdin: bytes, scope: Scope) -> bytes:
        """Run a program to its end, and return what it printed. Raises CodeFailed."""
        output = bytearray()

        def keep(data: bytes) -> None:
            if len(output) > MAX_OUTPUT_BYTES:
                process.kill()
            else:
                output.extend(data)

        try:
            process = await self._processes.start(argv, environment(with_key(self._overrides, scope.api_key)), keep)
        except OSError as error:
            raise NotStarted(f"could not be run: {error}") from None
        try:
            process.write(stdin, last=True)
            in_time = await scope.in_time(process.ended)
        finally:
            process.kill()
        await asyncio.wait([process.ended])
        if not in_time:
            raise CodeFailed(scope.too_slow, process.stderr)
        if len(output) > MAX_OUTPUT_BYTES:
            raise CodeFailed(f"printed more than the limit of {MAX_OUTPUT_BYTES // 10**6} MB", process.stderr)
        if process.ended.result() in _NOT_RUNNABLE:
            raise NotStarted(process.how_it_ended, process.stderr)
        if process.ended.result():
            raise CodeFailed(process.how_it_ended, process.stderr)
        return self._processes.censored(bytes(output))

    @contextmanager
    def _at_home(self, conversation: str) -> Iterator[Child]:
        child = self._home_of(conversation)
        try:
            yield child
        except (Displaced, CodeFailed) as error:
            if isinstance(error, Displaced):
                self._strikes[conversation] = min(child.strikes + 1, len(ROOM) - 1)
            if child.gone and self._homes.get(conversation) is child:
                self._move_out(conversation)
            raise

    def _home_of(self, conversation: str) -> Child:
        if conversation not in self._homes:
            strikes = self._strikes[conversation]
            self._children = [child for child in self._children if not child.retired]
            with_room = (c for c in self._children if c.strikes == strikes and len(c.guests) < ROOM[strikes])
            # One that had it before may remember turns that are about to be played again.
            if (child := next((c for c in with_room if conversation not in c.admitted), None)) is None:
                self._children.append(child := Child(self._processes, self._overrides, strikes))
            child.guests.add(conversation)
            child.admitted.add(conversation)
            self._homes[conversation] = child
        return self._homes[conversation]

    def _move_out(self, conversation: str) -> None:
        if child := self._homes.pop(conversation, None):
            child.guests.discard(conversation)
            if not child.guests and (child.retired or child.strikes):
                child.kill()
