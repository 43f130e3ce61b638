"""The routes that the live page reads."""

import asyncio
import heapq
import logging
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from aiohttp import web

from tokenfloor.archive import HEAD_FILE, Archive, runs_folder
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.store.connection import Database
from tokenfloor.web import views
from tokenfloor.web.background import repeating
from tokenfloor.web.conversations import FILTERS, PAGE_ROWS, open_run
from tokenfloor.web.snapshot import RECENT_RUNS, SAMPLE_SECONDS, SPAN_SECONDS, History, Observer, Snapshot

log = logging.getLogger(__name__)

ARCHIVES_EVERY_SECONDS = 10
SPANS = (30, 60, 600)  # unless one is asked for, the shortest that shows the runs whole


def add_live_page(app: web.Application, db: Database, observer: Observer) -> None:
    live = _Live(db, observer)
    app.cleanup_ctx.append(lambda _: repeating(live.sample, SAMPLE_SECONDS))
    app.cleanup_ctx.append(lambda _: repeating(live.list_archives, ARCHIVES_EVERY_SECONDS))
    app.router.add_get("/live/overview", live.overview)
    app.router.add_get("/live/runs/{id}", live.run)
    app.router.add_get("/live/runs/{id}/conversations/{number}", live.conversation)


class _Live:
    """Redis is sampled once for all the pages that are open."""

    def __init__(self, db: Database, observer: Observer) -> None:
        self._db, self._observer = db, observer
        self._history, self._sampled = History(), asyncio.Event()
        self._latest: Snapshot | None = None
        self._archived: list[Json] = []

    async def sample(self) -> None:
        before, self._latest = self._latest, await self._observer.look()
        if self._sampled.is_set() and (before is None) != (self._latest is None):
            log.warning("Redis is %s", "back" if self._latest else "unreachable")
        if self._latest:
            self._history.add(time.time(), self._latest)
        self._sampled.set()

    async def list_archives(self) -> None:
        self._archived = await asyncio.to_thread(_latest_archives)

    async def overview(self, request: web.Request) -> web.Response:
        await self._sampled.wait()
        if self._latest is None:
            raise TokenfloorError("Redis is unreachable. Workers send nothing until it is back.")
        longest = max((run.summary.wall_seconds for run in self._latest.running or self._latest.runs[:1]), default=0)
        fitting = next((span for span in SPANS if span > longest), SPAN_SECONDS)
        seconds = _whole(request.query.get("seconds", str(fitting)), "seconds", 10, SPAN_SECONDS)
        return web.json_response(views.overview(self._latest, self._history.last(seconds, time.time()), self._archived))

    async def run(self, request: web.Request) -> web.Response:
        if (shown := request.query.get("show", "all")) not in FILTERS:
            raise InputError(f"show must be one of {', '.join(FILTERS)}")
        page = _whole(request.query.get("page", "1"), "page", 1, 10**6)
        run = await open_run(self._db, request.match_info["id"])
        rows = await run.rows(shown, (page - 1) * PAGE_ROWS)
        view = views.run(run.manifest, run.summary)
        if self._latest and run.summary.state == "running":
            same = (seen for seen in self._latest.running if seen.manifest.token == run.manifest.token)
            view = next((views.seen_run(seen, self._latest) for seen in same), view)
        return web.json_response({"run": view, "rows": rows[:PAGE_ROWS], "more": len(rows) > PAGE_ROWS})

    async def conversation(self, request: web.Request) -> web.Response:
        run = await open_run(self._db, request.match_info["id"])
        number = _whole(
            request.match_info["number"], "the conversation's number", 0, run.summary.conversations.total - 1
        )
        return web.json_response(await run.conversation(number))


def _whole(text: str, name: str, least: int, most: int) -> int:
    with suppress(ValueError):
        if least <= int(text) <= most:
            return int(text)
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}")


def _latest_archives() -> list[Json]:
    heads = []
    for head in runs_folder().glob(f"*/{HEAD_FILE}"):
        with suppress(OSError):
            heads.append((head.stat().st_mtime_ns, head.parent))
    return [view for written, folder in heapq.nlargest(RECENT_RUNS, heads) if (view := _archived(folder, written))]


@lru_cache(maxsize=2 * RECENT_RUNS)
def _archived(folder: Path, _written: int) -> Json | None:
    try:
        archive = Archive(folder)
    except InputError as error:
        log.warning("%s", error)
        return None
    return views.run(archive.manifest, archive.summary)
