"""Deletes runs, from disk and from Redis. What they spent stays counted against the month's caps."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from uuid import uuid4

from tokenfloor import archive
from tokenfloor.app.lookup import Warn, archive_of, is_in_project, no_run, resolve_latest
from tokenfloor.app.redis_server import existing_database
from tokenfloor.core.errors import InputError
from tokenfloor.core.history import DeletedRun
from tokenfloor.core.summary import Summary
from tokenfloor.runs.start import holding_lock
from tokenfloor.runs.summary import summarise
from tokenfloor.spec.project import this_project
from tokenfloor.store.connection import UNREACHABLE, Database, redis_lost
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE, remove_queue
from tokenfloor.store.run import RunStore


@dataclass(frozen=True)
class _Locked:
    """A stopped run that nothing can resume while it is being deleted."""

    run_id: str
    archived: archive.Archive | None
    store: RunStore | None = None
    stored: Manifest | None = None


def delete_runs(names: Sequence[str], config_path: Path | None, warn: Warn) -> list[str]:
    """Delete runs, and return their ids. If any of them cannot be deleted, InputError is raised and none is."""
    run_ids = list(dict.fromkeys(_run_id_of(resolve_latest(name, config_path, _doubt_latest)) for name in names))
    if not run_ids:
        return []
    try:
        asyncio.run(_delete_all(run_ids, config_path, warn))
    except UNREACHABLE as error:
        raise redis_lost(error) from None
    return run_ids


def _doubt_latest(warning: str) -> NoReturn:
    """A run that cannot be read may be the newest, and then `latest` would name the one before it."""
    raise InputError(f"{warning}\nIt is not certain which run is the latest, so nothing was deleted. Give its id.")


def _run_id_of(name: str) -> str:
    """Read a run's id, or the path of its own archive. No other folder is ever deleted."""
    if archive.RUN_ID.fullmatch(name):
        return name
    folder = Path(name).absolute()
    if archive.RUN_ID.fullmatch(folder.name) and folder.parent.resolve() == archive.runs_folder().resolve():
        return folder.name
    raise InputError(f"{name!r} was not deleted: it is not a run id, and not an archive in {archive.runs_folder()}.")


async def _delete_all(run_ids: Sequence[str], config_path: Path | None, warn: Warn) -> None:
    async with existing_database(config_path) as db, AsyncExitStack() as locks:
        for run in [await locks.enter_async_context(_locked(db, run_id, warn)) for run_id in run_ids]:
            await _delete(run)


@asynccontextmanager
async def _locked(db: Database | None, run_id: str, warn: Warn) -> AsyncIterator[_Locked]:
    archived = archive_of(run_id)
    store = RunStore(db, run_id) if db else None
    stored = await store.manifest() if store else None
    if archived and stored and archived.manifest.token != stored.token:
        warn(f"Redis has another run with the id {run_id!r}. It is kept; to delete it too, run this command again.")
        stored = None
    if not (store and stored):
        if archived is None:
            raise no_run(run_id)
        yield _Locked(run_id, archived)
        return
    running = InputError(
        f"Run {run_id!r} is still running, so nothing was deleted. Stop it: tokenfloor cancel {run_id}"
    )
    if not await store.lock(owner := uuid4().hex):
        raise running
    async with holding_lock(store, owner):
        if await store.queue() == STANDING_QUEUE:
            if await store.state() == "running":
                raise running
            if await store.has_calls_in_flight():
                raise InputError(f"Run {run_id!r} still has calls in flight, so nothing was deleted. Try again soon.")
        yield _Locked(run_id, archived, store, stored)


async def _delete(run: _Locked) -> None:
    """Mark the run as deleted first, so that nothing archives it again while it is being removed."""
    if run.store and run.stored:
        _mark_deleted(run.stored, await summarise(run.store, run.stored, with_problems=False))
        await _remove_from_redis(run.store, run.stored)
    elif run.archived and run.archived.manifest.run_id == run.run_id:  # otherwise it is a renamed copy of another run
        _mark_deleted(run.archived.manifest, run.archived.summary)
    if run.archived or (run.stored and run.stored.proxy):  # a proxy may have moved rows to disk, with no run.json
        archive.remove(archive.folder_of(run.run_id))


def _mark_deleted(manifest: Manifest, summary: Summary) -> None:
    here = this_project()
    project = here if is_in_project(manifest, here) else manifest.origin.project or ""
    spent = DeletedRun(suite=summary.suite, project=project, created_at=summary.created_at, cost_usd=summary.cost_usd)
    archive.mark_deleted(manifest, None if summary.imported or manifest.proxy else spent)


async def _remove_from_redis(store: RunStore, manifest: Manifest) -> None:
    queue = await store.queue()
    await store.stop("interrupted", "deleted")  # if its command was killed, it still counts as running
    await store.remove(manifest.conversations)
    if queue and queue != STANDING_QUEUE:
        await asyncio.to_thread(remove_queue, store.db.url, queue)
