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
from pydantic import BaseModel, Field, ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.planning.drafting import draft
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.pricing import turn_ledger
from tokenfloor.planning.profile import profile_workload
from tokenfloor.planning.workload import Workload
from tokenfloor.reports import plan_wording as words
from tokenfloor.spec.documents import Fields, location_of
from tokenfloor.spec.profile import Costs, Profile
from tokenfloor.spec.profile_edits import FILE, Edit, edited
from tokenfloor.spec.profile_file import read_fields, read_profile
from tokenfloor.web.editor_form import Path, profile_form
from tokenfloor.web.guards import error_response

LEDGER_ROWS = 200

MAX_BODY_BYTES = 500_000
MAX_WAITING = 8
MAX_EDITS = 200

_FILES = {
    "/": ("index.html", "text/html"),
    "/editor.css": ("editor.css", "text/css"),
    "/editor.js": ("editor.js", "text/javascript"),
    "/form.js": ("form.js", "text/javascript"),
    "/work.js": ("work.js", "text/javascript"),
    "/example.yaml": ("example.yaml", "text/plain"),
}

B = TypeVar("B", bound=BaseModel)


def editor_view(body: "_Edited") -> Json:
    """Apply the edits, and return all that the page shows. A faulty profile gets its form too, with an `error`."""
    try:
        text = edited(body.profile, body.edits)
        fields = read_fields(text, FILE)
    except InputError as error:
        return {"error": _without_file(error)}
    try:
        loaded = read_profile(text, FILE)
        workload = profile_workload(loaded)
        plan = None if loaded.profile.open_questions else _plan_view(workload, loaded.profile.costs)
    except InputError as error:
        form = profile_form(fields, (), _faults(fields, str(error)))
        return {"profile": text, "form": form, "error": _without_file(error)}
    record = loaded.profile.draft
    return {
        "profile": text,
        "name": loaded.profile.name,
        "form": profile_form(fields, workload.assumptions, {}),
        "draft": record and record.model_dump(mode="json", include={"task", "reviewed", "numbers", "questions"}),
        "plan": plan,
    }


def _plan_view(workload: Workload, costs: Costs | None) -> Json:
    """Price a workload and format the result, so that the page's script does no arithmetic."""
    plan = whole_plan(workload, costs)
    ledger = [words.ledger_cells(line) for line in islice(turn_ledger(workload), LEDGER_ROWS + 1)]
    return {
        "size": words.size(plan),
        "figures": {
            "bill": words.cost_in_words(plan),
            "floor": words.time_or_unknown(plan.floor_seconds),
            "wall": words.time_or_unknown(plan.wall_seconds),
        },
        "time": list(words.time_sentences(plan)),
        "notices": list(words.caveats(plan)),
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


def _without_file(error: InputError) -> str:
    return re.sub(rf"(?m)^{FILE}:([0-9]+): ", r"Line \1: ", str(error))


def _faults(fields: Fields, report: str) -> dict[Path, str]:
    """Find the field that each line of an error report is about. The report's own names leave out list positions."""
    found = {}
    try:
        Profile.model_validate(fields)
    except ValidationError as invalid:
        for error in invalid.errors():
            path = [step for step in error["loc"] if step != "[key]"]
            path += getattr(error.get("ctx", {}).get("error"), "path", ())
            label = ".".join(step for step in path if isinstance(step, str))
            if line := re.search(f"(?m)^{re.escape(f'{location_of(fields, *path)}: {label}')} (.*)", report):
                found[tuple(step if isinstance(step, str) else str(step + 1) for step in path)] = line[1]
    return found


class _Edited(BaseModel):
    profile: str
    edits: list[Edit] = Field(default=[], max_length=MAX_EDITS)


class _Task(BaseModel):
    task: str


def editor_app() -> web.Application:
    """Return the editor's app, which can be mounted at any path that ends in a slash."""
    app, runner = web.Application(), _SerialRunner()
    for path, (name, content_type) in _FILES.items():
        app.router.add_get(path, _file(name, content_type))
    app.router.add_post("/price", runner.handler(_Edited, editor_view))
    app.router.add_post("/draft", runner.handler(_Task, lambda body: {"profile": draft(body.task)}))
    return app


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
                return error_response(400, f"send a JSON object with {' and '.join(shape.model_fields)}")
            if self._waiting >= MAX_WAITING:
                return error_response(503, "the editor is busy; try again")
            self._waiting += 1
            try:
                async with self._lock:
                    answer = await asyncio.to_thread(work, body)
                return web.json_response(answer, status=422 if "error" in answer else 200)
            except InputError as error:
                return error_response(422, str(error))
            finally:
                self._waiting -= 1

        return handle
