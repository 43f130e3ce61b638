"""The profile editor, a page on which to change a plan's assumptions and see its cost and time.

Its routes store nothing, read no file that a request names, and call no model.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from importlib.resources import files
from itertools import islice
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.planning.drafting import draft
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.pricing import turn_ledger
from tokenfloor.planning.profile import profile_workload
from tokenfloor.reports import plan_wording as words
from tokenfloor.spec.profile_file import LoadedProfile, profile_text, read_profile
from tokenfloor.web.guards import error_response

LEDGER_ROWS = 200

MAX_BODY_BYTES = 500_000
MAX_WAITING = 8

_FILES = {
    "/": ("index.html", "text/html"),
    "/editor.css": ("editor.css", "text/css"),
    "/editor.js": ("editor.js", "text/javascript"),
    "/example.yaml": ("example.yaml", "text/plain"),
}

B = TypeVar("B", bound=BaseModel)


def editor_view(loaded: LoadedProfile) -> Json:
    """Price a profile, and format all that the editor shows, so that its script does no arithmetic."""
    workload = profile_workload(loaded)
    plan = whole_plan(workload, loaded.profile.costs)
    ledger = [words.ledger_cells(line) for line in islice(turn_ledger(workload), LEDGER_ROWS + 1)]
    return {
        "name": plan.name,
        "profile": profile_text(loaded.profile),
        "size": words.size(plan),
        "figures": {
            "bill": words.cost_in_words(plan),
            "floor": words.time_or_unknown(plan.floor_seconds),
            "wall": words.time_or_unknown(plan.wall_seconds),
        },
        "time": list(words.time_sentences(plan)),
        "notices": list(words.caveats(plan)),
        "assumptions": [a.model_dump() | {"origin": words.origin(a)} for a in plan.assumptions],
        "costs": words.cost_sentences(plan, plan.costs) if plan.costs else {},
        "tables": {
            "roles": _table(words.ROLE_HEADINGS, words.role_rows(plan)),
            "levers": _table(words.LEVER_HEADINGS, map(words.lever_cells, plan.levers))
            | {"notes": [lever.catch for lever in plan.levers]},
            "cadence": _table(words.CADENCE_HEADINGS, words.cadence_rows(plan.costs) if plan.costs else ()),
            "ledger": _table(words.LEDGER_HEADINGS, ledger[:LEDGER_ROWS]),
        },
        "ledger_is_cut": len(ledger) > LEDGER_ROWS,
    }


def _table(headings: words.Cells, rows: Iterable[words.Cells]) -> Json:
    return {"headings": headings, "rows": list(rows)}


class _Edited(BaseModel):
    profile: str
    overrides: dict[str, str] = {}


class _Task(BaseModel):
    task: str


def editor_app() -> web.Application:
    """Return the editor's app, which can be mounted at any path that ends in a slash."""
    app, runner = web.Application(), _SerialRunner()
    for path, (name, content_type) in _FILES.items():
        app.router.add_get(path, _file(name, content_type))
    app.router.add_post("/price", runner.handler(_Edited, _price))
    app.router.add_post("/draft", runner.handler(_Task, lambda body: {"profile": draft(body.task)}))
    return app


def _price(body: _Edited) -> Json:
    return editor_view(read_profile(body.profile, "profile", [f"{n}={value}" for n, value in body.overrides.items()]))


def _file(name: str, content_type: str) -> Handler:
    text = (files(__package__) / "editor_page" / name).read_text(encoding="utf-8")

    async def serve(_: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return serve


class _SerialRunner:
    """Handles one request at a time in a thread, so that pricing never blocks the loop that serves metrics."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._waiting = 0

    def handler(self, shape: type[B], work: Callable[[B], Json]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if request.content_type != "application/json":
                return error_response(415, "send application/json")
            try:
                body = shape.model_validate_json(await request.clone(client_max_size=MAX_BODY_BYTES).read())
            except web.HTTPRequestEntityTooLarge:
                return error_response(413, f"the request is larger than the limit of {MAX_BODY_BYTES:,} bytes")
            except ValidationError:
                return error_response(400, f"send a JSON object with {' and '.join(shape.model_fields)}, as text")
            if self._waiting >= MAX_WAITING:
                return error_response(503, "the editor is busy; try again")
            self._waiting += 1
            try:
                async with self._lock:
                    return web.json_response(await asyncio.to_thread(work, body))
            except InputError as error:
                return error_response(422, re.sub(r"(?m)^--set:\d+: (roles\.)?", "", str(error)))
            finally:
                self._waiting -= 1

        return handle
