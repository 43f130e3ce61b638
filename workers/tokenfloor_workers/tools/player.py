"""Decides each tool call of a conversation by the suite's cassette mode: play it back, make it live, or refuse it."""

import asyncio
import itertools
import json
from pathlib import Path
from typing import Any, NoReturn

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.redaction import hide, secrets_in_environment
from tokenfloor.providers.parsing import serialise
from tokenfloor.spec.tools import Cassettes
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.claim import ConversationClaim
from tokenfloor_workers.tools import cassette
from tokenfloor_workers.tools.cassette import Result, comparable
from tokenfloor_workers.tools.replay_cursor import Kind, Mark, ReplayCursor, Use

_SHOWN_CHARACTERS = 300


class CassettePlayer:
    """Records and replays one conversation's tool calls."""

    def __init__(
        self, settings: Cassettes, folder: Path, scenario: str, claim: ConversationClaim, cursor: ReplayCursor
    ) -> None:
        self._settings, self._folder, self._scenario, self._claim, self._cursor = (
            settings,
            folder,
            scenario,
            claim,
            cursor,
        )
        self.stale: str | None = None  # why the scenario must be recorded again
        self.fault: str | None = None  # why a call could not be put on the cassette at all
        self._pending: dict[int, Use] = {}
        self._ids = itertools.count(1)

    @classmethod
    async def open(
        cls, settings: Cassettes, folder: Path, scenario: str, take: str, claim: ConversationClaim, turn: int
    ) -> "CassettePlayer":
        """Read the cassette, and move to the start of `turn`, which is past 1 after an interruption."""
        tracks = await asyncio.to_thread(cassette.read, folder, scenario)
        past = [Mark(*mark) for n in range(1, turn) for mark in claim.checkpoint.cassette_calls.get(n, ())]
        return cls(settings, folder, scenario, claim, ReplayCursor(tracks, take, settings.ignored, past))

    def new_call(self, tool: str, arguments: Json, read_only: bool, signature: Any) -> Use:
        kind: Kind = "steady" if tool in self._settings.steady else "lookup" if read_only else "write"
        return Use(tool, comparable(arguments, self._settings.ignored(tool)), kind, signature)

    def start(self, use: Use) -> Result | None:
        """Return the recorded result, or None if the call is to be made live. Raises CallFailed if it may not be."""
        if refusal := self.stale or self.fault:
            raise CallFailed(refusal)
        mode = self._settings.mode
        if mode != "record" and use.outcome is None:
            use.outcome = self._cursor.find(use, reuse_last=mode == "replay")
            use.replayed = use.outcome is not None
            if not use.replayed and mode == "replay":
                self._refuse(use, self._why_missing(use))
            if not use.replayed and use.kind == "lookup" and (write := self._cursor.position.replayed_write):
                self._refuse(
                    use,
                    f"is not recorded, and a live call now would not see the effect of {write}, which was only played "
                    "back",
                )
        self._cursor.begin(use)
        return use.outcome

    def expect_result(self, use: Use) -> int:
        """Return the id under which an own agent will report the result of a call that it makes itself."""
        self._pending[number := next(self._ids)] = use
        return number

    def finish(self, number: int, outcome: Result) -> None:
        if number not in self._pending:
            raise ValueError(f"no call with the id {number} is under way")
        self._pending.pop(number).outcome = outcome

    async def end_turn(self, number: int) -> None:
        """Write the turn's recordings to the cassette, and save its calls in the checkpoint."""
        self._pending.clear()
        recorded, marks = self._cursor.drain()
        if recorded:
            await asyncio.to_thread(cassette.add, self._folder, self._scenario, recorded)
        before = self._claim.checkpoint.cassette_calls.get(number, ())  # if the turn was interrupted
        if marks or before:
            replayed = sum(mark.replayed for mark in marks) - sum(Mark(*mark).replayed for mark in before)
            await self._claim.save(Checkpoint(cassette_calls={number: marks}), sums={"tool:replayed": replayed})

    def check_arguments(self, use: Use) -> None:
        """Raise CallFailed if an argument holds a secret, which must not reach a cassette."""
        if variable := _variable_in(use.arguments):
            self._refuse_secret(f"an argument of {use.tool} contains the value of {variable}; name it in `ignore`")

    def check_result(self, outcome: Result) -> None:
        """Raise CallFailed if a result holds a secret."""
        if variable := _variable_in(outcome):
            self._refuse_secret(f"a tool's result contains the value of {variable}; make the tool leave it out")

    def _refuse_secret(self, why: str) -> NoReturn:
        self.fault = self.fault or f"a cassette must not contain a secret, but {why}"
        raise CallFailed(self.fault)

    def _why_missing(self, use: Use) -> str:
        if self._cursor.signature_changed(use):
            return "has a different signature from when it was recorded"
        if not self._cursor.knows_arguments(use):
            return "is not recorded"
        if use.kind == "lookup":
            return "is recorded only after other writes (if no write changes it, list it in cassettes.steady)"
        return "is made more often than was recorded (if it changes nothing, mark it read_only)"

    def _refuse(self, use: Use, why: str) -> NoReturn:
        arguments = json.dumps(use.arguments)
        shown = arguments if len(arguments) <= _SHOWN_CHARACTERS else arguments[:_SHOWN_CHARACTERS] + "…"
        self.stale = f"cassette {cassette.file_of(self._folder, self._scenario).name}: {use.tool}({shown}) {why}"
        raise CallFailed(self.stale)


def _variable_in(value: object) -> str | None:
    written = serialise(value)
    return next((name for name, secret in secrets_in_environment().items() if hide(written, [secret]) != written), None)
