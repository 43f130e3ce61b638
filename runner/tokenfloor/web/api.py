"""The HTTP API. It stands behind the server's guards, and runs none of a suite's code and reads none of its files."""

import asyncio
import json
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, chain
from typing import Literal

from aiohttp import web
from pydantic import ConfigDict, Field, ValidationError

from tokenfloor.app.follow import over_within
from tokenfloor.app.lookup import archive_of
from tokenfloor.archive import check_run_id
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Summary
from tokenfloor.runs import lock, service
from tokenfloor.runs.offers import standing_workers
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.start import new_run_id
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite
from tokenfloor.spec.suite_file import suite_from_text
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunStore, survey
from tokenfloor.web.api_schema import (
    Conversation,
    ConversationList,
    HeldAgent,
    Operation,
    RunList,
    Shape,
    StandingWorker,
    Submission,
    WorkerList,
    document,
)
from tokenfloor.web.conversations import PAGE_ROWS, open_run
from tokenfloor.web.guards import refusal

DOCUMENT_PATH = "/api/openapi.json"
MAX_FAULTS_NAMED = 10
MAX_STORED_BYTES = 32_000_000  # a small body can grow a thousandfold, and the Redis that keeps it is everyone's


class _NotFound(InputError): ...


class Nothing(Shape):
    model_config = ConfigDict(extra="forbid")


class Page(Nothing):
    page: int = Field(default=1, ge=1, le=10**6, description=f"Each has {PAGE_ROWS}.")

    @property
    def start(self) -> int:
        return (self.page - 1) * PAGE_ROWS


class ConversationPage(Page):
    status: Literal["all", "passed", "failed", "errored"] = "all"


class Patience(Nothing):
    wait: float = Field(default=0, ge=0, le=60)
    """Answer when the run has stopped, or after this many seconds."""


def add_api(app: web.Application, config: Config, db: Database) -> None:
    api = _Api(config, db)
    operations = [
        Operation("POST", "/api/runs", api.submit, Summary, Submission, status=201),
        Operation("GET", "/api/runs", api.runs, RunList, Page),
        Operation("GET", "/api/runs/{id}", api.status, Summary, Patience),
        Operation("POST", "/api/runs/{id}/cancel", api.cancel, Summary, Nothing),
        Operation("POST", "/api/runs/{id}/resume", api.resume, Summary, RunOptions),
        Operation("GET", "/api/runs/{id}/conversations", api.conversations, ConversationList, ConversationPage),
        Operation("GET", "/api/runs/{id}/conversations/{number}", api.conversation, Conversation, Nothing),
        Operation("GET", "/api/workers", api.workers, WorkerList, Nothing),
    ]
    described: Callable[[], Json] = cache(partial(document, operations))

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(described())

    app.router.add_get(DOCUMENT_PATH, describe, allow_head=False)
    for operation in operations:
        app.router.add_route(operation.method, operation.path, partial(_respond, operation))


async def _respond(operation: Operation, request: web.Request) -> web.Response:
    try:
        if operation.method == "POST":
            asked = operation.takes.model_validate_json(await request.read() or "{}", strict=True)
        else:
            asked = operation.takes.model_validate(dict(request.query))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, e['loc'])) or 'the body'}: {e['msg']}" for e in error.errors()[:MAX_FAULTS_NAMED]
        )
        return refusal(400, "\n".join(faults))
    try:
        # A client that hangs up must not leave a run half made.
        answer = await asyncio.shield(operation.answer(asked, *request.match_info.values()))
    except _NotFound as error:
        return refusal(404, str(error))
    except lock.Conflict as error:
        return refusal(409, str(error))
    return web.json_response(text=answer.model_dump_json(), status=operation.status)


class _Api:
    def __init__(self, config: Config, db: Database) -> None:
        self._config, self._db = config, db
        self._reading = asyncio.Lock()  # one suite at a time, so that memory is bounded by the limits on one

    async def submit(self, asked: Submission) -> Summary:
        """Hand a suite to the standing workers."""
        if not self._config.models:
            raise lock.Conflict("This server has no models. Start it with the workers' config to take submissions.")
        async with self._reading:
            suite = await asyncio.to_thread(self._suite_of, asked)
            run_id = new_run_id(suite) if asked.id is None else asked.id
            manifest = await service.hand_over(
                self._db, suite, self._config, run_id, asked, code_at_hand=False, revision=asked.revision
            )
        return await service.status_of(RunStore(self._db, run_id), manifest)

    async def runs(self, asked: Page) -> RunList:
        """List runs."""
        glances, summaries = (await survey(self._db))[asked.start :], []
        for store in (RunStore(self._db, glance.run_id) for glance in glances[:PAGE_ROWS]):
            if manifest := await store.manifest():
                summaries.append(await service.status_of(store, manifest, with_problems=False))
        return RunList(runs=summaries, more=len(glances) > PAGE_ROWS)

    async def status(self, asked: Patience, run_id: str) -> Summary:
        """Show where a run stands, or wait for it to stop."""
        store = await self._known(run_id)
        if asked.wait:
            await over_within(store, asked.wait)
        if manifest := await store.manifest():
            return await service.status_of(store, manifest)
        return (await open_run(self._db, run_id)).summary

    async def cancel(self, _: Nothing, run_id: str) -> Summary:
        """Cancel a run. One that has stopped already is left as it is."""
        await service.cancel(await self._known(run_id))
        return await self.status(Patience(), run_id)

    async def resume(self, asked: RunOptions, run_id: str) -> Summary:
        """Hand what is left of a run to the standing workers."""
        store, summary = await self._known(run_id), await self.status(Patience(), run_id)
        if summary.complete:
            return summary
        if (manifest := await store.manifest()) is None:
            raise lock.Conflict(f"Run {run_id!r} is archived, but is no longer in Redis.")
        await service.hand_over_again(store, manifest, asked)
        return await service.status_of(store, manifest)

    async def conversations(self, asked: ConversationPage, run_id: str) -> ConversationList:
        """List a run's conversations."""
        await self._known(run_id)
        rows = await (await open_run(self._db, run_id)).rows(asked.status, asked.start)
        return ConversationList.model_validate({"conversations": rows[:PAGE_ROWS], "more": len(rows) > PAGE_ROWS})

    async def conversation(self, _: Nothing, run_id: str, number: str) -> Conversation:
        """Show a conversation's turns so far, and its outcome."""
        await self._known(run_id)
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

    def _suite_of(self, asked: Submission) -> Suite:
        text = asked.suite if isinstance(asked.suite, str) else json.dumps(asked.suite, ensure_ascii=False)
        suite = asked.of(suite_from_text(text, self._config.models))
        stored = chain([suite.model_copy(update={"scenarios": []})], suite.scenarios)
        if any(size > MAX_STORED_BYTES for size in accumulate(len(part.model_dump_json()) for part in stored)):
            raise InputError(
                f"With aliases and defaults written out, the suite passes the limit of {MAX_STORED_BYTES // 10**6} MB "
                "for one that is sent over HTTP. Split it, or use `tokenfloor submit`."
            )
        return suite

    async def _known(self, run_id: str) -> RunStore:
        check_run_id(run_id)
        store = RunStore(self._db, run_id)
        if not await store.token() and not await asyncio.to_thread(archive_of, run_id):
            raise _NotFound(f"There is no run {run_id!r}.")
        return store
