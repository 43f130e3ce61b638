"""Reads a run's conversations for the HTTP API: from Redis while it has them, and then from the archive."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tokenfloor.app.lookup import archive_of
from tokenfloor.archive import Archive, check_run_id
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.grading.tool_calls import with_failures_flagged
from tokenfloor.reports.conversations import list_conversations
from tokenfloor.reports.wording import one_line
from tokenfloor.runs.service import status_of
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.checkpoint import turns_in
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore

PAGE_ROWS = 50
_NOT_SHOWN = {name: {"__all__": {"native"}} for name in ("messages", "user_steps")}


async def open_run(db: Database, run_id: str) -> "_RunInRedis | _ArchivedRun":
    """Return a reader for the run, from Redis or else from its archive."""
    check_run_id(run_id)
    store = RunStore(db, run_id)
    try:
        if manifest := await store.manifest():
            return _RunInRedis(store, manifest, await status_of(store, manifest, with_problems=False))
    except UNREACHABLE:
        if archive_of(run_id) is None:
            raise
    if (archive := await asyncio.to_thread(archive_of, run_id)) is None:
        raise InputError(f"There is no run {run_id!r} here.")
    return _ArchivedRun(archive, archive.manifest, archive.summary)


@dataclass(frozen=True)
class _RunInRedis:
    store: RunStore
    manifest: Manifest
    summary: Summary

    async def rows(self, status: str, start: int) -> list[Json]:
        """Return a page of rows with this status, and one extra row if there is a next page."""
        if status == "all":
            numbers = range(self.manifest.conversations)[start : start + PAGE_ROWS + 1]
            return await asyncio.gather(*map(self._row_of, numbers))
        end = min(start + PAGE_ROWS + 1, getattr(self.summary.conversations, status))
        rows: list[Json] = []
        if start < end:
            async for number, outcome in self.store.outcomes(self.manifest.conversations):
                if outcome.status == status:
                    rows.append(_row(number, outcome))
                    if len(rows) == end:
                        break
        return rows[start:]

    async def conversation(self, number: int) -> Json:
        turns = turns_in(await self.store.conversation(number))
        scenario = await self._scenario(number)
        return _details(await self._row_of(number), scenario, await self.store.outcome(number), turns)

    async def _row_of(self, number: int) -> Json:
        if outcome := await self.store.outcome(number):
            return _row(number, outcome)
        claimed = await self.store.is_claimed(number)
        status = "unfinished" if self.summary.state != "running" else "playing" if claimed else "waiting"
        return _unfinished(number, self.manifest.name_of(number, await self._scenario(number)), status)

    async def _scenario(self, number: int) -> Scenario:
        return await self.store.scenario(self.manifest.slot(number).scenario_index)


@dataclass(frozen=True)
class _ArchivedRun:
    archive: Archive
    manifest: Manifest
    summary: Summary

    async def rows(self, status: str, start: int) -> list[Json]:
        rows = (row for row, _, _ in self._conversations() if status in ("all", row["status"]))
        return await asyncio.to_thread(list, islice(rows, start, start + PAGE_ROWS + 1))

    async def conversation(self, number: int) -> Json:
        def read() -> Json:
            for row, scenario, outcome in islice(self._conversations(), number, None):
                turns = next((t.turns for t in self.archive.transcripts() if t.conversation == row["name"]), ())
                return _details(row, scenario, outcome, list(turns))
            raise InputError(f"The archive has no conversation {number}.")

        return await asyncio.to_thread(read)

    def _conversations(self) -> Iterator[tuple[Json, Scenario | None, Outcome | None]]:
        scenarios = list(self.archive.scenarios())
        for each in list_conversations(self.manifest, self.summary, scenarios, self.archive.outcomes()):
            row = _row(each.number, each.outcome) if each.outcome else _unfinished(each.number, each.name, each.status)
            yield row, each.scenario, each.outcome


def _row(number: int, outcome: Outcome) -> Json:
    return {
        "number": number,
        "name": outcome.conversation,
        "status": outcome.status,
        "why": one_line("; ".join(outcome.problems), 240),
    }


def _unfinished(number: int, name: str, status: str) -> Json:
    return {"number": number, "name": name, "status": status, "why": ""}


def _details(row: Json, scenario: Scenario | None, outcome: Outcome | None, turns: list[Turn]) -> Json:
    turns = with_failures_flagged(turns, scenario.tool_errors if scenario else None)
    return row | {
        "goal": scenario and scenario.goal,
        "outcome": outcome and outcome.model_dump(mode="json", exclude={"unanswered_turn": _NOT_SHOWN}),
        "turns": [turn.model_dump(mode="json", exclude=_NOT_SHOWN) for turn in turns],
    }
