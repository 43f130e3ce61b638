"""What a suite's cassette mode makes of each tool call in one conversation: play it back, make it, or refuse it."""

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
from tokenfloor.store.claim import ConversationClaim
from tokenfloor_workers.tools import cassette
from tokenfloor_workers.tools.cassette import Result, comparable
from tokenfloor_workers.tools.replay_cursor import Kind, Mark, ReplayCursor, Use

_SHOWN_CHARACTERS = 300


class CassettePlayer:
    def __init__(
        self, settings: Cassettes, folder: Path, scenario: str, claim: ConversationClaim, tape: ReplayCursor
    ) -> None:
        self._settings, self._folder, self._scenario, self._claim, self._tape = settings, folder, scenario, claim, tape
        self.stale: str | None = None  # why the scenario must be recorded again
        self.fault: str | None = None  # why a call could not be put on the cassette at all
        self._lent: dict[int, Use] = {}
        self._loans = itertools.count(1)

    @classmethod
    async def open(
        cls, settings: Cassettes, folder: Path, scenario: str, take: str, claim: ConversationClaim, turn: int
    ) -> "CassettePlayer":
        """At the start of `turn`, which is not the first when the conversation has been taken over."""
        tracks = await asyncio.to_thread(cassette.read, folder, scenario)
        past = [Mark(*mark) for n in range(1, turn) for mark in json.loads(claim.found.get(f"tape:{n}", "[]"))]
        return cls(settings, folder, scenario, claim, ReplayCursor(tracks, take, settings.ignored, past))

    def use(self, tool: str, arguments: Json, read_only: bool, signature: Any) -> Use:
        kind: Kind = "steady" if tool in self._settings.steady else "lookup" if read_only else "write"
        return Use(tool, comparable(arguments, self._settings.ignored(tool)), kind, signature)

    def start(self, use: Use) -> Result | None:
        """The recorded result, or None when the call is to be made. Raises CallFailed when it may be neither."""
        if refusal := self.stale or self.fault:
            raise CallFailed(refusal)
        mode = self._settings.mode
        if mode != "record" and use.outcome is None:
            use.outcome = self._tape.find(use, stretch=mode == "replay")
            use.replayed = use.outcome is not None
            if not use.replayed and mode == "replay":
                self._refuse(use, self._why_missing(use))
            if not use.replayed and use.kind == "lookup" and (write := self._tape.place.replayed_write):
                self._refuse(use, f"is not recorded, and made now it would not see {write}, which was only played back")
        self._tape.begin(use)
        return use.outcome

    def lend(self, use: Use) -> int:
        """For a call that an own agent makes: the number under which it reports the outcome."""
        self._lent[number := next(self._loans)] = use
        return number

    def finish(self, number: int, outcome: Result) -> None:
        if number not in self._lent:
            raise ValueError(f"no call with the id {number} is under way")
        self._lent.pop(number).outcome = outcome

    async def end_turn(self, number: int) -> None:
        self._lent.clear()
        recorded, marks = self._tape.cut()
        if recorded:
            await asyncio.to_thread(cassette.add, self._folder, self._scenario, recorded)
        if marks or f"tape:{number}" in self._claim.found:
            before = [Mark(*mark) for mark in json.loads(self._claim.found.get(f"tape:{number}", "[]"))]
            replayed, counted = (sum(mark.replayed for mark in each) for each in (marks, before))
            # Sums are taken only with a new field, and a turn that was broken off has left its own.
            keep = {f"tape:{number}": json.dumps(marks)} | ({f"taped:{number}:{replayed}": ""} if before else {})
            await self._claim.checkpoint(keep, [], {"tool:replayed": replayed - counted})
            self._claim.found.update(keep)

    def _why_missing(self, use: Use) -> str:
        if self._tape.signature_changed(use):
            return "has another signature than when it was recorded"
        if not self._tape.knows_arguments(use):
            return "is not recorded"
        if use.kind == "lookup":
            return "is recorded only after other writes (if no write changes it, list it in cassettes.steady)"
        return "is made more often than was recorded (if it changes nothing, mark it read_only)"

    def _refuse(self, use: Use, why: str) -> NoReturn:
        arguments = json.dumps(use.arguments)
        shown = arguments if len(arguments) <= _SHOWN_CHARACTERS else arguments[:_SHOWN_CHARACTERS] + "…"
        self.stale = f"cassette {cassette.file_of(self._folder, self._scenario).name}: {use.tool}({shown}) {why}"
        raise CallFailed(self.stale)


def screen_arguments(player: CassettePlayer, use: Use) -> None:
    if variable := _variable_in(use.arguments):
        _refuse(player, f"an argument of {use.tool} holds the value of {variable}; name it in `ignore`")


def screen_outcome(player: CassettePlayer, outcome: Result) -> None:
    if variable := _variable_in(outcome):
        _refuse(player, f"what a tool gave back holds the value of {variable}; have the tool leave it out")


def _variable_in(value: object) -> str | None:
    written = serialise(value)
    return next((name for name, secret in secrets_in_environment().items() if hide(written, [secret]) != written), None)


def _refuse(player: CassettePlayer, why: str) -> None:
    player.fault = player.fault or f"a cassette takes no secret, and {why}"
    raise CallFailed(player.fault)
