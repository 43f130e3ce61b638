"""The HTTP API: its models, its handlers, and the OpenAPI document that is generated from them.

The models' names and docstrings are published in that document. The API never runs a suite's code or reads its files.
"""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from inspect import getdoc
from itertools import accumulate, chain
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import models_json_schema

from tokenfloor.app.follow import wait_until_over
from tokenfloor.app.lookup import archive_of, archived_summary
from tokenfloor.archive import check_run_id
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.runs import service
from tokenfloor.runs.offers import standing_workers
from tokenfloor.runs.options import Choice, RunOptions
from tokenfloor.runs.start import Conflict, new_run_id
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import Grant
from tokenfloor.spec.suite import Suite
from tokenfloor.spec.suite_file import suite_from_text
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunStore, run_overviews
from tokenfloor.web.conversations import PAGE_ROWS, open_run
from tokenfloor.web.guards import MAX_BODY_BYTES, error_response

PATH_PARAMETERS = {"id": {"type": "string"}, "number": {"type": "integer", "minimum": 0}}
_ERROR_DESCRIPTIONS = {
    400: "The request is wrong, and nothing was done.",
    401: "The server's token was not given.",
    403: "The request came from another web site.",
    404: "There is no such run or conversation.",
    409: "The id is in use, the run is still running, or no worker can serve it.",
    413: f"The body is larger than {MAX_BODY_BYTES:,} bytes.",
    415: "A POST must have Content-Type: application/json.",
    503: "Redis is unreachable.",
}

DOCUMENT_PATH = "/api/openapi.json"
MAX_ERRORS_NAMED = 10
MAX_STORED_BYTES = 32_000_000  # a small body can grow a thousandfold, and the Redis that keeps it is everyone's


class ApiModel(Record):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Submission(Choice, RunOptions):
    """A suite for the standing workers."""

    suite: str | Json
    """As YAML text, or as an object. It can name no file and no `folder`."""
    id: str | None = None
    """By default, the suite's name and the time."""
    revision: str | None = None
    """Refuse unless a worker holds this revision of the agent's code, as /api/workers shows it."""


class RunList(ApiModel):
    runs: list[Summary]
    """Those in Redis, newest first, without `problems` and `gate`."""
    more: bool


class ConversationRow(ApiModel):
    number: int
    name: str
    status: Literal["waiting", "playing", "unfinished", "passed", "failed", "errored", "ungraded"]
    why: str


class ConversationList(ApiModel):
    conversations: list[ConversationRow]
    more: bool


class Conversation(ConversationRow):
    goal: str | None
    outcome: Outcome | None
    turns: list[Turn]


class HeldAgent(ApiModel):
    allow: Grant
    revision: str | None


class StandingWorker(ApiModel):
    name: str
    capacity: int
    models: dict[str, str]
    """The provider's name for each model that it has the secret for."""
    agents: list[HeldAgent]


class WorkerList(ApiModel):
    workers: list[StandingWorker]


class Refusal(ApiModel):
    error: str


@dataclass(frozen=True)
class Operation:
    """One route of the API, with what the OpenAPI document says about it."""

    method: str
    path: str
    handler: Callable[..., Awaitable[BaseModel]]  # its name and its docstring go into the document
    response_model: type[BaseModel]
    request_model: type[BaseModel]  # a POST's body, or a GET's query
    status: int = 200


def openapi_document(operations: Sequence[Operation]) -> Json:
    models: set[type[BaseModel]] = {Refusal}
    models |= {op.response_model for op in operations} | {op.request_model for op in operations if op.method == "POST"}
    ordered = sorted(models, key=lambda model: model.__name__)
    _, schemas = models_json_schema([(s, "validation") for s in ordered], ref_template="#/components/schemas/{model}")
    summary = schemas["$defs"]["Summary"]["properties"]
    for name in ("wall_seconds", "floor_seconds"):  # unknown for an imported run, as its usage may be
        summary[name]["type"] = ["number", "null"]
    for count in schemas["$defs"]["Calls"]["properties"].values():
        count["type"] = ["integer", "null"]
    paths: dict[str, Json] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation_object(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tokenfloor", "version": version("tokenfloor")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "The server's token"}},
        },
    }


def _operation_object(operation: Operation) -> Json:
    is_post, request_model = operation.method == "POST", operation.request_model
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": PATH_PARAMETERS[name]}
        for name in re.findall(r"\{(\w+)\}", operation.path)
    ]
    error_statuses = [400, 401, 403, *([404] if parameters else []), *([409, 413, 415] if is_post else []), 503]
    if not is_post:
        query = request_model.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in query.items()]
    responses = {str(operation.status): {"description": "Done.", **_content(operation.response_model)}}
    responses |= {
        str(status): {"description": _ERROR_DESCRIPTIONS[status], **_content(Refusal)} for status in error_statuses
    }
    return {
        "operationId": operation.handler.__name__,
        "summary": getdoc(operation.handler),
        "parameters": parameters,
        **({"requestBody": {"required": True, **_content(request_model)}} if is_post else {}),
        "responses": responses,
    }


def _content(model: type[BaseModel]) -> Json:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}


class _NotFound(InputError): ...


class Nothing(ApiModel):
    model_config = ConfigDict(extra="forbid")


class PageQuery(Nothing):
    page: int = Field(default=1, ge=1, le=10**6, description=f"Each has {PAGE_ROWS}.")

    @property
    def start(self) -> int:
        return (self.page - 1) * PAGE_ROWS


class ConversationQuery(PageQuery):
    status: Literal["all", "passed", "failed", "errored"] = "all"


class StatusQuery(Nothing):
    wait: float = Field(default=0, ge=0, le=60)
    """Answer when the run has stopped, or after this many seconds."""


def add_api(app: web.Application, config: Config, db: Database) -> None:
    """Add the API's routes and its OpenAPI document to the app."""
    api = _Api(config, db)
    operations = [
        Operation("POST", "/api/runs", api.submit, Summary, Submission, status=201),
        Operation("GET", "/api/runs", api.runs, RunList, PageQuery),
        Operation("GET", "/api/runs/{id}", api.status, Summary, StatusQuery),
        Operation("POST", "/api/runs/{id}/cancel", api.cancel, Summary, Nothing),
        Operation("POST", "/api/runs/{id}/resume", api.resume, Summary, RunOptions),
        Operation("GET", "/api/runs/{id}/conversations", api.conversations, ConversationList, ConversationQuery),
        Operation("GET", "/api/runs/{id}/conversations/{number}", api.conversation, Conversation, Nothing),
        Operation("GET", "/api/workers", api.workers, WorkerList, Nothing),
    ]
    described: Callable[[], Json] = cache(partial(openapi_document, operations))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(described())

    app.router.add_get(DOCUMENT_PATH, describe, allow_head=False)
    for operation in operations:
        app.router.add_route(operation.method, operation.path, partial(_respond, operation))


async def _respond(operation: Operation, request: web.Request) -> web.Response:
    """Validate a request, call the operation's handler, and turn its result or error into a response."""
    try:
        if operation.method == "POST":
            params = operation.request_model.model_validate_json(await request.read() or "{}", strict=True)
        else:
            params = operation.request_model.model_validate(dict(request.query))
    except ValidationError as error:
        messages = (
            f"{'.'.join(map(str, e['loc'])) or 'the body'}: {e['msg']}" for e in error.errors()[:MAX_ERRORS_NAMED]
        )
        return error_response(400, "\n".join(messages))
    try:
        # A client that hangs up must not leave a run half made.
        result = await asyncio.shield(operation.handler(params, *request.match_info.values()))
    except _NotFound as error:
        return error_response(404, str(error))
    except Conflict as error:
        return error_response(409, str(error))
    return web.json_response(text=result.model_dump_json(), status=operation.status)


class _Api:
    def __init__(self, config: Config, db: Database) -> None:
        self._config, self._db = config, db
        self._parse_lock = asyncio.Lock()  # one suite at a time, so that memory is bounded by the limits on one

    async def submit(self, params: Submission) -> Summary:
        """Submit a suite to the standing workers."""
        if not self._config.models:
            raise Conflict("This server has no models. Start it with the workers' config to take submissions.")
        async with self._parse_lock:
            suite = await asyncio.to_thread(self._suite_of, params)
            run_id = new_run_id(suite) if params.id is None else params.id
            manifest = await service.submit_run(
                self._db, suite, self._config, run_id, params, code_at_hand=False, revision=params.revision
            )
        return await service.status_of(RunStore(self._db, run_id), manifest)

    async def runs(self, params: PageQuery) -> RunList:
        """List runs."""
        overviews, summaries = (await run_overviews(self._db))[params.start :], []
        for store in (RunStore(self._db, overview.run_id) for overview in overviews[:PAGE_ROWS]):
            if manifest := await store.manifest():
                summary = await service.status_of(store, manifest, with_problems=False)
                summaries.append(await asyncio.to_thread(_with_archived_headline, summary))
        return RunList(runs=summaries, more=len(overviews) > PAGE_ROWS)

    async def status(self, params: StatusQuery, run_id: str) -> Summary:
        """Show a run's progress and status, or wait for it to stop."""
        store = await self._existing_run(run_id)
        if params.wait:
            await wait_until_over(store, params.wait)
        if manifest := await store.manifest():
            return await service.status_of(store, manifest)
        return await asyncio.to_thread(_with_archived_headline, (await open_run(self._db, run_id)).summary)

    async def cancel(self, _: Nothing, run_id: str) -> Summary:
        """Cancel a run. One that has stopped already is left as it is."""
        await service.cancel(await self._existing_run(run_id))
        return await self.status(StatusQuery(), run_id)

    async def resume(self, params: RunOptions, run_id: str) -> Summary:
        """Submit what is left of a run to the standing workers."""
        store, summary = await self._existing_run(run_id), await self.status(StatusQuery(), run_id)
        if summary.complete:
            return summary
        if (manifest := await store.manifest()) is None:
            raise Conflict(f"Run {run_id!r} is archived, but is no longer in Redis.")
        await service.resubmit_run(store, manifest, params)
        return await service.status_of(store, manifest)

    async def conversations(self, params: ConversationQuery, run_id: str) -> ConversationList:
        """List a run's conversations."""
        await self._existing_run(run_id)
        rows = await (await open_run(self._db, run_id)).rows(params.status, params.start)
        return ConversationList.model_validate({"conversations": rows[:PAGE_ROWS], "more": len(rows) > PAGE_ROWS})

    async def conversation(self, _: Nothing, run_id: str, number: str) -> Conversation:
        """Show a conversation's turns so far, and its outcome."""
        await self._existing_run(run_id)
        run = await open_run(self._db, run_id)
        total = run.summary.conversations.total
        if not (number.isdecimal() and len(number) < 10 and int(number) < total):
            raise _NotFound(f"Run {run_id!r} has conversations 0 to {total - 1}.")
        return Conversation.model_validate(await run.conversation(int(number)))

    async def workers(self, _: Nothing) -> WorkerList:
        """List the standing workers, and what each can serve."""
        workers = [
            StandingWorker(
                name=member.name,
                capacity=member.capacity,
                models={name: model.name for name, model in offer.models.items() if name not in offer.without_secret},
                agents=[HeldAgent(allow=holding.grant, revision=holding.revision) for holding in offer.holdings],
            )
            for member, offer in await standing_workers(self._db)
        ]
        return WorkerList(workers=workers)

    def _suite_of(self, params: Submission) -> Suite:
        text = params.suite if isinstance(params.suite, str) else json.dumps(params.suite, ensure_ascii=False)
        suite = params.of(suite_from_text(text, self._config.models), config=self._config)
        stored = chain([suite.model_copy(update={"scenarios": []})], suite.scenarios)
        if any(size > MAX_STORED_BYTES for size in accumulate(len(part.model_dump_json()) for part in stored)):
            raise InputError(
                f"With aliases and defaults written out, the suite exceeds the limit of {MAX_STORED_BYTES // 10**6} "
                "MB for one that is sent over HTTP. Split it, or use `tokenfloor submit`."
            )
        return suite

    async def _existing_run(self, run_id: str) -> RunStore:
        check_run_id(run_id)
        store = RunStore(self._db, run_id)
        if not await store.token() and not await asyncio.to_thread(archive_of, run_id):
            raise _NotFound(f"There is no run {run_id!r}.")
        return store


def _with_archived_headline(summary: Summary) -> Summary:
    """Add the figures that take every outcome to compute, if the archive is of the run as it is now."""
    with suppress(InputError):
        if summary.state != "running" and (archive := archive_of(summary.run_id)):
            stored = archived_summary(archive)
            if (stored.created_at, stored.conversations) == (summary.created_at, summary.conversations):
                return summary.model_copy(update={"headline": stored.headline, "scores": stored.scores})
    return summary
