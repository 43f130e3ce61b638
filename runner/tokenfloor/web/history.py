"""The routes that look across runs: the History page's data, and `latest` in place of a run's id."""

import asyncio
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.typedefs import Handler

from tokenfloor.app.history import build_history, is_listed
from tokenfloor.app.lookup import LATEST, is_in_project, newest_in_project, stored_manifests
from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.history import Cell, FindingKind, History, PastRun, ScenarioHistory
from tokenfloor.core.record import Json
from tokenfloor.reports.history import (
    FINDING_TITLES,
    MARKS,
    RUN_HEADINGS,
    mark_of,
    month_in_words,
    nothing_found,
    run_rows,
)
from tokenfloor.spec.project import this_project
from tokenfloor.store.connection import Database
from tokenfloor.web.archives import ArchiveCache
from tokenfloor.web.guards import error_response

PAGE_ROWS = 100
FRESH_SECONDS = 0.5
HISTORIES_KEPT = 8


def add_history(app: web.Application, db: Database) -> None:
    archives = ArchiveCache(lambda archive: archive, FRESH_SECONDS)

    @web.middleware
    async def resolve_latest(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.get("id") == LATEST:
            manifests = {folder.name: each.manifest for (folder, _), each in (await archives.read()).items()}
            try:
                request.match_info["id"] = newest_in_project(manifests | await stored_manifests(db, but=manifests))
            except InputError as error:
                return error_response(404, str(error))
        return await handler(request)

    app.middlewares.append(resolve_latest)
    app.router.add_get("/live/history", _HistoryPage(archives).respond)


class _HistoryPage:
    """Serves a suite's history, which is built again only when an archive or the day has changed."""

    def __init__(self, archives: ArchiveCache[Archive]) -> None:
        self._archives, self._lock = archives, asyncio.Lock()
        self._built: dict[object, tuple[History, list[str]]] = {}

    async def respond(self, request: web.Request) -> web.Response:
        by_version, project = await self._archives.read(), this_project()
        own = [is_in_project(archive.manifest, project) for archive in by_version.values() if is_listed(archive)]
        if not own:
            return web.json_response({"history": None})
        all_projects = request.query.get("projects") == "all" or not any(own)  # a shared server has no runs of its own
        suite, page = request.query.get("suite"), request.query.get("page", "")
        key = suite, all_projects, frozenset(by_version), datetime.now(UTC).date()
        async with self._lock:
            if key not in self._built:
                notices: list[str] = []
                history = await asyncio.to_thread(
                    build_history, by_version.values(), suite, notices.append, all_projects=all_projects
                )
                self._built = dict([*self._built.items(), (key, (history, notices))][-HISTORIES_KEPT:])
            history, notices = self._built[key]
        view = _view(history, int(page) if page.isascii() and page.isdecimal() and len(page) < 9 else 1)
        return web.json_response({"history": view | {"notices": notices, "can_choose": any(own) and not all(own)}})


def _view(history: History, page: int) -> Json:
    """Return what page/history.js draws. Its figures are written here, by the code that writes the terminal's."""
    pages = max(1, -(-len(history.scenarios) // PAGE_ROWS))
    page = min(max(1, page), pages)
    return {
        "suite": history.suite,
        "other_suites": history.other_suites,
        "earlier_runs": history.earlier_runs,
        "month": month_in_words(history.month),
        "headings": RUN_HEADINGS,
        "runs": list(map(_run, history.runs)),
        "findings": [group for kind in FINDING_TITLES if (group := _findings(history, kind))["count"]],
        "nothing_found": nothing_found(history.runs),
        "marks": MARKS,
        "rows": list(map(_row, history.scenarios[(page - 1) * PAGE_ROWS : page * PAGE_ROWS])),
        "page": page,
        "pages": pages,
    }


def _run(run: PastRun) -> Json:
    return run.model_dump(mode="json") | {"rows": run_rows(run)}


def _row(row: ScenarioHistory) -> Json:
    return {"name": row.name, "cells": [cell and _cell(cell) for cell in row.cells]}


def _cell(cell: Cell) -> Json:
    return {"mark": mark_of(cell), "conversation": cell.conversation, "edited": cell.edited}


def _findings(history: History, kind: FindingKind) -> Json:
    found = [(row, finding) for row in history.scenarios for finding in row.findings if finding.kind == kind]
    items = [
        {"name": row.name, "evidence": each.evidence, "run": each.run_id, "conversation": each.conversation}
        for row, each in found[:PAGE_ROWS]
    ]
    return {"kind": kind, "title": FINDING_TITLES[kind], "count": len(found), "items": items}
