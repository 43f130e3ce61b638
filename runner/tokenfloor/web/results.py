"""The routes that the viewer reads a run from in `serve`, and the viewer's own files.

A run is read once into an index, which holds each conversation's row, and its text to search in. The index
of a run in Redis then reads only the conversations that can have changed. The browser filters, sorts and pages.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from secrets import token_hex

from aiohttp import web
from redis.exceptions import RedisError

from tokenfloor.app.lookup import archive_of
from tokenfloor.archive import HEAD_FILE, ROW_FILES, Archive, check_run_id, folder_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.reports.conversations import (
    Listed,
    conversation_row,
    conversation_view,
    lacks_transcript,
    list_conversations,
    searched_text,
)
from tokenfloor.reports.page_files import PAGE_FILES
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import counted
from tokenfloor.runs.service import status_of
from tokenfloor.spec.suite import Scenario
from tokenfloor.store import conversations as stored
from tokenfloor.store.checkpoint import turns_in
from tokenfloor.store.connection import Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import CONVERSATIONS_AT_ONCE, RunStore, pages
from tokenfloor.web.snapshot import REDIS_TIMEOUT_SECONDS

INDEXES_KEPT = 4
_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript"}


def add_viewer(app: web.Application, db: Database) -> None:
    routes = _Routes(db)
    app.router.add_get("/live/runs/{id}/results", routes.results)
    app.router.add_get("/live/runs/{id}/search", routes.search)
    app.router.add_get("/live/runs/{id}/conversation", routes.conversation)
    for file in PAGE_FILES.iterdir():
        if file.name.rpartition(".")[2] in _CONTENT_TYPES:
            app.router.add_get(f"/{file.name}", _page_file)


async def _page_file(request: web.Request) -> web.Response:
    name = request.path[1:]
    return web.Response(
        text=(PAGE_FILES / name).read_text("utf-8"), content_type=_CONTENT_TYPES[name.rpartition(".")[2]]
    )


@dataclass(slots=True)
class _Entry:
    """What an index keeps of a conversation. The outcome is kept as JSON, which takes a fraction of the memory."""

    without_outcome: Listed
    outcome_json: str | None
    row: Json
    version: int  # of the index, when this last changed
    is_final: bool  # it cannot change while the run goes on
    text: str  # to search in

    @property
    def listed(self) -> Listed:
        outcome = Outcome.model_validate_json(self.outcome_json) if self.outcome_json else None
        return replace(self.without_outcome, outcome=outcome)


class _Index(ABC):
    """A run's conversations by number, ready to list and to search."""

    def __init__(self, identity: object) -> None:
        self.identity = identity  # when this differs, the run must be read afresh
        self._entries: dict[int, _Entry] = {}
        self._id, self._version = token_hex(4), 0
        self._summary: Summary | None = None
        self._notices: list[str] = []
        self._refreshing = asyncio.Lock()

    @abstractmethod
    async def refresh(self, summary: Summary) -> None:
        """Bring the entries up to date with the run."""

    @abstractmethod
    async def _turns(self, number: int) -> Sequence[Turn]: ...

    def _put(self, listed: Listed, outcome_json: str | None, turns: Sequence[Turn]) -> None:
        row, old = conversation_row(listed, turns), self._entries.get(listed.number)
        if old is None or (old.row, old.outcome_json) != (row, outcome_json):
            self._version += 1
            is_final = listed.outcome is not None and not listed.outcome.resumable
            self._entries[listed.number] = _Entry(
                replace(listed, outcome=None), outcome_json, row, self._version, is_final, searched_text(listed, turns)
            )

    def results(self, since: str) -> Json:
        """Return the gate and the rows: only those that have changed, if `since` is a revision of this index."""
        index_id, _, version = since.partition(".")
        known = int(version) if index_id == self._id and version.isdecimal() and len(version) < 18 else None
        rows = [entry.row for entry in self._entries.values() if known is None or entry.version > known]
        gate = None
        if self._summary and self._summary.state != "running":
            gate = dict(zip(("word", "reason"), gate_words(self._summary), strict=True))
        return {
            "revision": f"{self._id}.{self._version}",
            "whole": known is None,
            "rows": sorted(rows, key=lambda row: row["number"]),
            "gate": gate,
            "notices": self._notices,
        }

    async def conversation(self, name: str) -> Json:
        for number, entry in self._entries.items():
            if entry.without_outcome.name == name:
                return conversation_view(entry.listed, await self._turns(number))
        raise InputError(f"The run has no conversation named {name!r}.")

    async def search(self, words: Sequence[str]) -> list[int]:
        """Return the numbers of the conversations that have all the words."""
        texts = [(number, entry.text) for number, entry in self._entries.items()]
        return await asyncio.to_thread(lambda: [n for n, text in texts if all(word in text for word in words)])


class _ArchiveIndex(_Index):
    """The index of an archive. Where transcripts are damaged, it still lists the results, and says so."""

    def __init__(self, identity: object, archive: Archive) -> None:
        super().__init__(identity)
        self.archive = archive
        self._offsets: dict[int, int] = {}

    async def refresh(self, summary: Summary) -> None:
        async with self._refreshing:
            if self._summary is None:
                await asyncio.to_thread(self._read)
                self._summary = summary

    def _read(self) -> None:
        archive, damage, missing = self.archive, "", 0
        listed = list_conversations(archive.manifest, archive.summary, list(archive.scenarios()), archive.outcomes())
        waiting = {each.name: each for each in listed}

        def put(each: Listed, turns: Sequence[Turn]) -> None:
            self._put(each, each.outcome.compact_json() if each.outcome else None, turns)

        try:
            for offset, transcript in archive.transcripts_with_offsets():
                if each := waiting.pop(transcript.conversation, None):
                    self._offsets[each.number] = offset
                    put(each, transcript.turns)
        except InputError as error:
            damage = f"\n{error}"
        for each in waiting.values():
            put(each, ())
            missing += bool(each.outcome and lacks_transcript(each.outcome, ()))
        if damage or missing:
            self._notices = [f"The archive is damaged: {counted(missing, 'transcript')} cannot be read.{damage}"]

    async def _turns(self, number: int) -> Sequence[Turn]:
        if number not in self._offsets:
            return ()
        return (await asyncio.to_thread(self.archive.transcript_at, self._offsets[number])).turns


class _RedisIndex(_Index):
    """The index of a run that is running, or that has stopped and is not archived as it is now."""

    def __init__(self, store: RunStore, manifest: Manifest) -> None:
        super().__init__(manifest.token)
        self._store, self._manifest = store, manifest
        self._scenarios: list[Scenario] = []

    async def refresh(self, summary: Summary) -> None:
        async with self._refreshing:
            if self._summary and _progress_of(self._summary) == _progress_of(summary):
                return
            if not self._scenarios:
                self._scenarios = [each async for each in self._store.scenarios(self._manifest.scenario_count)]
            await self._read(summary.state == "running")
            if summary.state != "running":
                summary = await status_of(self._store, self._manifest)  # the gate needs every outcome
            if not self._summary or gate_words(self._summary) != gate_words(summary):
                self._version += 1
            self._summary = summary

    async def _read(self, running: bool) -> None:
        entries = self._entries
        # The end of a run can turn grades into errors, so a run that has stopped is compared in full.
        numbers = [
            n for n in range(self._manifest.conversations) if not (running and n in entries and entries[n].is_final)
        ]
        playing = await stored.playing(self._store) if running else set()
        outcomes = await stored.stored_outcomes(self._store, numbers)

        def progress(number: int) -> str:
            return "playing" if number in playing else "waiting" if running else "unfinished"

        def may_have_changed(number: int) -> bool:
            if (entry := entries.get(number)) is None or entry.outcome_json != outcomes.get(number):
                return True
            return number not in outcomes and (progress(number), entry.row["status"]) != ("waiting", "waiting")

        for page in pages(list(filter(may_have_changed, numbers)), CONVERSATIONS_AT_ONCE):
            for number, fields in zip(page, await stored.stored_fields(self._store, page), strict=True):
                turns = turns_in(fields)
                slot, written = self._manifest.slot(number), outcomes.get(number)
                scenario, outcome = (
                    self._scenarios[slot.scenario_index],
                    written and Outcome.model_validate_json(written),
                )
                name = self._manifest.name_of(number, scenario)
                self._put(Listed(number, name, scenario, outcome or None, progress(number), slot.arm), written, turns)

    async def _turns(self, number: int) -> Sequence[Turn]:
        return turns_in(await self._store.conversation(number))


def _progress_of(summary: Summary) -> object:
    """Return the figures that change whenever a conversation or the gate does."""
    return summary.state, summary.conversations, summary.progress, summary.usage.calls, summary.unanswered


def _versions_of_files(run_id: str) -> list[tuple[int, int]]:
    found = []
    for name in (HEAD_FILE, *ROW_FILES.values()):
        with suppress(OSError):
            status = (folder_of(run_id) / name).stat()
            found.append((status.st_mtime_ns, status.st_size))
    return found


class _Routes:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._indexes: dict[str, _Index] = {}  # by run, with the last used at the end

    async def results(self, request: web.Request) -> web.Response:
        index = await self._index(request.match_info["id"])
        return web.json_response(index.results(request.query.get("since", "")))

    async def search(self, request: web.Request) -> web.Response:
        index = await self._index(request.match_info["id"])
        return web.json_response({"numbers": await index.search(request.query.get("q", "").lower().split())})

    async def conversation(self, request: web.Request) -> web.Response:
        index = await self._index(request.match_info["id"])
        return web.json_response(await index.conversation(request.query.get("name", "")))

    async def _index(self, run_id: str) -> _Index:
        """Return the run's index, up to date. The archive serves unless Redis has a later state of the run."""
        check_run_id(run_id)
        known, files = self._indexes.get(run_id), _versions_of_files(run_id)
        archive = known.archive if isinstance(known, _ArchiveIndex) and known.identity == files else None
        archive = archive or await asyncio.to_thread(archive_of, run_id)
        index: _Index
        if in_redis := await self._later_in_redis(run_id, archive):
            index, summary = _RedisIndex(RunStore(self._db, run_id), in_redis[0]), in_redis[1]
        elif archive:
            index, summary = _ArchiveIndex(files, archive), archive.summary
        else:
            raise InputError(f"There is no run {run_id!r} here.")
        if (known := self._indexes.pop(run_id, None)) and known.identity == index.identity:
            index = known
        self._indexes = dict([*self._indexes.items(), (run_id, index)][-INDEXES_KEPT:])
        await index.refresh(summary)
        return index

    async def _later_in_redis(self, run_id: str, archive: Archive | None) -> tuple[Manifest, Summary] | None:
        if archive and archive.summary.complete:
            return None
        store = RunStore(self._db, run_id)
        try:
            async with asyncio.timeout(REDIS_TIMEOUT_SECONDS if archive else None):
                if (manifest := await store.manifest()) is None:
                    return None
                summary = await status_of(store, manifest, with_problems=False)
        except (RedisError, TimeoutError):
            if archive is None:
                raise
            return None
        same = (
            archive
            and archive.manifest.token == manifest.token
            and _progress_of(archive.summary) == _progress_of(summary)
        )
        return None if same else (manifest, summary)
