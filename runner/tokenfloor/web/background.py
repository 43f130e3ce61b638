"""Archives the runs of standing workers when they stop, since the command that submitted them may be gone."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from redis.exceptions import RedisError

from tokenfloor.app.lookup import archive_of
from tokenfloor.archive import export
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.runs.queue import STANDING_QUEUE
from tokenfloor.runs.summary import summarise
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunOverview, RunStore, survey

log = logging.getLogger(__name__)


async def repeating(chore: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """For `Application.cleanup_ctx`."""

    async def repeat() -> None:
        while True:
            try:
                with suppress(RedisError):  # the page, /metrics and /healthz all say so
                    await chore()
            except Exception:
                log.exception("%s failed", chore.__qualname__)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    yield
    task.cancel()
    await asyncio.wait([task])


EVERY_SECONDS = 1
RETRY_SECONDS = 60


def archiving(db: Database) -> AsyncIterator[None]:
    due: dict[RunOverview, float] = {}  # a reply that lands after the stop changes the glance, and so is archived too

    async def archive_stopped_runs() -> None:
        stopped = [g for g in await survey(db) if g.queue == STANDING_QUEUE and g.state != "running" and not g.driven]
        for glance in due.keys() - stopped:
            del due[glance]
        for glance in stopped:
            if due.get(glance, 0) <= time.monotonic():
                due[glance] = time.monotonic() + RETRY_SECONDS
                try:
                    await _archive(RunStore(db, glance.run_id))
                    due[glance] = float("inf")
                except TokenfloorError as error:
                    log.error("Run %s is not archived: %s", glance.run_id, error)

    return repeating(archive_stopped_runs, EVERY_SECONDS)


async def _archive(run: RunStore) -> None:
    if (manifest := await run.manifest()) is None:
        return
    summary, before = await summarise(run, manifest), archive_of(run.run_id)
    if summary.state != "running" and not (before and before.summary.model_dump_json() == summary.model_dump_json()):
        log.info("Run %s is %s, and archived in %s", run.run_id, summary.state, await export(run, manifest, summary))
