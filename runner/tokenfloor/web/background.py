"""The server's background tasks: running one periodically, and archiving runs that have stopped."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from tokenfloor.app.lookup import archive_of
from tokenfloor.archive import export, is_deleted
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.tasks import supervise
from tokenfloor.runs.summary import finalise
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunOverview, RunStore, run_overviews

log = logging.getLogger(__name__)

ARCHIVE_EVERY_SECONDS = 1
ARCHIVE_RETRY_SECONDS = 60


async def repeating(task_function: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """Call a function periodically while the server is up. Use it in `Application.cleanup_ctx`."""

    async def repeat() -> None:
        while True:
            with suppress(*UNREACHABLE):  # the page, /metrics and /healthz all say so
                await task_function()
            await asyncio.sleep(seconds)

    task = supervise(repeat, task_function.__qualname__)
    yield
    task.cancel()
    await asyncio.wait([task])


def archiving(db: Database) -> AsyncIterator[None]:
    """Archive the standing workers' runs when they stop, since the command that submitted them may be gone."""
    due: dict[RunOverview, float] = {}  # a late reply changes the overview, so the run is archived again

    async def archive_stopped_runs() -> None:
        stopped = [
            g for g in await run_overviews(db) if g.queue == STANDING_QUEUE and g.state != "running" and not g.locked
        ]
        for overview in due.keys() - stopped:
            del due[overview]
        for overview in stopped:
            if due.get(overview, 0) <= time.monotonic():
                due[overview] = time.monotonic() + ARCHIVE_RETRY_SECONDS
                try:
                    await _archive(RunStore(db, overview.run_id))
                    due[overview] = float("inf")
                except TokenfloorError as error:
                    log.error("Run %s is not archived: %s", overview.run_id, error)

    return repeating(archive_stopped_runs, ARCHIVE_EVERY_SECONDS)


async def _archive(run: RunStore) -> None:
    if (manifest := await run.manifest()) is None or is_deleted(manifest):
        return
    summary, before = await finalise(run, manifest), archive_of(run.run_id)
    if summary.state != "running" and not (before and before.summary.model_dump_json() == summary.model_dump_json()):
        log.info("Run %s is %s, and archived in %s", run.run_id, summary.state, await export(run, manifest, summary))
