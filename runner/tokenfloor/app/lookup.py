"""Finds runs, in their archives and in Redis."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from tokenfloor.app.redis_server import config_or_default, is_empty, redis_for
from tokenfloor.archive import (
    HEAD_FILE,
    RUN_ID,
    Archive,
    archive_folders,
    check_run_id,
    export,
    folder_of,
    is_deleted,
    proxy_ledger,
)
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Summary
from tokenfloor.grading.headline import with_headline
from tokenfloor.runs.service import status_of
from tokenfloor.spec.config import load_config
from tokenfloor.spec.project import this_project
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.checkpoint import turns_in
from tokenfloor.store.connection import UNREACHABLE, Database, connected, redis_lost
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.proxy import recent_rows
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import PAGE, RunStore, run_ids

Warn = Callable[[str], None]
Row = TypeVar("Row")

LATEST = "latest"


@dataclass(frozen=True)
class FoundRun:
    """A run as it was found, in Redis or in its archive."""

    manifest: Manifest
    summary: Summary
    folder: Path | None  # of its archive; None while it runs
    rows: "Archive | _RowsInRedis"
    submitted: bool = False  # Redis has it on the standing workers' queue

    @property
    def name(self) -> str:
        """What a command can call this run: its id, or the folder of a copy of its archive."""
        run_id = self.manifest.run_id
        return run_id if self.folder in (None, folder_of(run_id)) else str(self.folder)

    def reported_summary(self) -> Summary:
        """Return the summary with the figures that a report shows. For some archives, that reads every outcome."""
        return archived_summary(self.rows) if isinstance(self.rows, Archive) else self.summary

    def ledger(self) -> Iterator[LedgerRow]:
        return self.rows.ledger()


@contextmanager
def find_run(name: str, config_path: Path | None, warn: Warn) -> Iterator[FoundRun]:
    """Find a run by its id, its archive's folder or as `latest`. Its rows can be read until the block ends."""
    name = resolve_latest(name, config_path, warn)
    run_id, archive = _resolve(name)
    with ExitStack() as stack:
        found = None
        if run_id and not (archive and archive.summary.complete):
            try:
                redis = stack.enter_context(_redis(config_path))
                found = redis.look_up(run_id, archive) if redis else None
            except TokenfloorError as error:
                if archive is None:
                    raise
                warn(f"{error}\nThis is the run as it was last archived.")
        if found is None and archive:
            found = _found_in(archive)
        if found is None:
            raise no_run(name)
        yield found


def ended_run(name: str, config_path: Path | None, warn: Warn) -> Archive:
    """Find the archive of a run that has stopped. Raises TokenfloorError while it is running."""
    with find_run(name, config_path, warn) as found:
        refuse_proxy(found, name)
        if found.folder is None:
            raise TokenfloorError(
                f"Run {found.name!r} is still running. `tokenfloor watch {found.name}` waits until it ends."
            )
    return Archive(found.folder)


def refuse_proxy(found: FoundRun, name: str) -> None:
    """Raise InputError for a proxy's run, where conversations are needed."""
    if found.manifest.proxy:
        raise InputError(
            f"{name!r} is a proxy, which has no conversations. `tokenfloor status` gives its cost, and "
            "`tokenfloor ledger` its calls."
        )


def no_run(name: str) -> InputError:
    return InputError(f"There is no run {name!r}. `tokenfloor runs` lists them.")


def is_in_project(manifest: Manifest, project: str) -> bool:
    """Whether a run was started in this project. Format 1 does not say, so there the suite's folder decides."""
    if manifest.origin.project is None:
        return manifest.suite.folder.is_relative_to(project)
    return manifest.origin.project == project


def resolve_latest(name: str, config_path: Path | None, warn: Warn) -> str:
    """Turn `latest` into the id of this project's newest run. Any other name is returned as it is."""
    if name != LATEST or os.path.isfile(Path(LATEST, HEAD_FILE)):  # noqa: PTH113
        return name
    manifests = {run_id: archive.manifest for run_id, archive in all_archives(warn).items()}
    with _errors_as_warnings(warn), _redis(config_path) as redis:
        manifests |= redis.manifests(but=manifests) if redis else {}
    newest = newest_in_project(manifests)
    if newest == LATEST and any(each.created_at > manifests[LATEST].created_at for each in manifests.values()):
        warn(f"This is the run whose id is {LATEST!r}, and there are newer ones.")
    return newest


def newest_in_project(manifests: Mapping[str, Manifest]) -> str:
    """Return the id that `latest` stands for. A run that has that very id keeps it."""
    if LATEST in manifests:
        return LATEST
    project = this_project()
    runs = (run_id for run_id, manifest in manifests.items() if not manifest.probe)
    by_age = sorted(runs, key=lambda run_id: manifests[run_id].created_at, reverse=True)
    if own := next((run_id for run_id in by_age if is_in_project(manifests[run_id], project)), None):
        return own
    elsewhere = f" The newest run of any project is {by_age[0]!r}." if by_age else ""
    raise InputError(f"There is no latest run, since no run was started in this project ({project}).{elsewhere}")


async def stored_manifests(db: Database, but: Container[str]) -> dict[str, Manifest]:
    """Read the manifests of the runs in Redis, by id, leaving out those in `but`."""
    stored = [await RunStore(db, run_id).manifest() for run_id in await run_ids(db) if run_id not in but]
    return {manifest.run_id: manifest for manifest in stored if manifest and not is_deleted(manifest)}


def all_archives(warn: Warn) -> dict[str, Archive]:
    """Open every archive, by its run's id. One that cannot be read gets a warning, and does not hide the rest."""
    archives = {}
    for folder in archive_folders():
        with _errors_as_warnings(warn):
            archives[folder.name] = Archive(folder)
    return archives


def list_runs(config_path: Path | None, warn: Warn) -> list[Summary]:
    """List the summaries of all runs, newest first."""
    return [run.reported_summary() for run in all_runs(config_path, warn)]


def all_runs(config_path: Path | None, warn: Warn) -> list[FoundRun]:
    """List all runs, newest first. Only the rows of those that are archived can be read."""
    archives = all_archives(warn)
    runs = {run_id: _found_in(archive) for run_id, archive in archives.items()}
    if config_path:
        load_config(config_path)  # one that was asked for by name must be right
    with _errors_as_warnings(warn), _redis(config_path) as redis:
        for run_id in redis.run_ids() if redis else ():
            if redis and not (run_id in runs and runs[run_id].summary.complete):
                with _errors_as_warnings(warn):
                    if found := redis.look_up(run_id, archives.get(run_id)):
                        runs[run_id] = found
    return sorted(runs.values(), key=lambda run: run.summary.created_at, reverse=True)


def archive_of(run_id: str) -> Archive | None:
    check_run_id(run_id)
    return Archive(folder_of(run_id)) if (folder_of(run_id) / HEAD_FILE).exists() else None


def archived_summary(archive: Archive) -> Summary:
    """Return an archive's summary, computing the headline figures that an import or format 1 does not store."""
    if not archive.summary.headline and not archive.summary.proxy:
        with suppress(InputError):  # the counts can be shown all the same, and a report names the damage
            return with_headline(archive.summary, list(archive.outcomes()), archive.manifest.evaluators)
    return archive.summary


def archive_named(name: str) -> Archive | None:
    """Find an archive by its run's id or by its folder."""
    return _resolve(name)[1] if RUN_ID.fullmatch(name) or os.path.isdir(name) else None  # noqa: PTH112


def _resolve(name: str) -> tuple[str | None, Archive | None]:
    """The id to ask Redis about, and the archive. A copy of an archive stands alone, as it was when copied."""
    folder = Path(name).absolute()
    copy = Archive(folder) if os.path.isfile(folder / HEAD_FILE) else None  # noqa: PTH113 (Path raises on a long name)
    if copy and folder.resolve() == folder_of(copy.manifest.run_id).resolve():
        return copy.manifest.run_id, copy
    if not RUN_ID.fullmatch(name):
        if copy is None:
            raise InputError(
                f"{name!r} is not a run id, and not a folder that contains {HEAD_FILE}. `tokenfloor runs` lists the "
                "ids."
            )
        return None, copy
    own = archive_of(name)
    if copy and own and copy.manifest.token != own.manifest.token:
        raise InputError(f"{name!r} is both a run id and the folder of another run. Write ./{name} or {own.folder}.")
    return (None, copy) if copy and not own else (name, own)


def _found_in(archive: Archive) -> FoundRun:
    return FoundRun(archive.manifest, archive.summary, archive.folder, archive)


@contextmanager
def _errors_as_warnings(warn: Warn) -> Iterator[None]:
    try:
        yield
    except TokenfloorError as error:
        warn(str(error))


class _BlockingLookup:
    """Looks runs up in Redis for synchronous callers, and archives any stopped run whose archive is out of date."""

    def __init__(self, loop: asyncio.Runner, db: Database) -> None:
        self._loop, self._db = loop, db

    def run_ids(self) -> list[str]:
        return self._loop.run(run_ids(self._db))

    def manifests(self, but: Container[str]) -> dict[str, Manifest]:
        return self._loop.run(stored_manifests(self._db, but))

    def look_up(self, run_id: str, archive: Archive | None) -> FoundRun | None:
        return self._loop.run(self._look_up(RunStore(self._db, run_id), archive))

    async def _look_up(self, run: RunStore, archive: Archive | None) -> FoundRun | None:
        if (manifest := await run.manifest()) is None or is_deleted(manifest):
            return None
        summary = await status_of(run, manifest)
        held = summary.state == "running" or await run.is_locked()  # the lock's owner will archive it
        if held or (manifest.proxy and not folder_of(run.run_id).exists()):  # part of its ledger is where it ran
            return FoundRun(manifest, summary, None, _RowsInRedis(self._loop, run, manifest))
        if archive is None or archive.summary.model_dump_json() != summary.model_dump_json():
            archive = Archive(await export(run, manifest, summary))
        return replace(_found_in(archive), submitted=await run.queue() == STANDING_QUEUE)


@dataclass(frozen=True)
class _RowsInRedis:
    """Reads the rows of a run that is not archived yet, with the methods of an Archive."""

    loop: asyncio.Runner
    run: RunStore
    manifest: Manifest

    def scenarios(self) -> Iterator[Scenario]:
        return self._rows(self.run.scenarios(self.manifest.scenario_count))

    def outcomes(self) -> Iterator[Outcome]:
        return (outcome for _, outcome in self._rows(self.run.outcomes(self.manifest.conversations)))

    def transcripts(self) -> Iterator[Transcript]:
        stored = self._rows(self.run.conversations(self.manifest))
        return (Transcript(conversation=name, turns=tuple(turns_in(fields))) for name, fields in stored)

    def ledger(self) -> Iterator[LedgerRow]:
        if self.manifest.proxy:
            return proxy_ledger(self.run.run_id, *self.loop.run(recent_rows(self.run)))
        return self._rows(self.run.ledger())

    def _rows(self, rows: AsyncIterator[Row]) -> Iterator[Row]:
        async def next_page() -> list[Row]:
            return [row for _ in range(PAGE) if (row := await anext(rows, None))]

        while page := self.loop.run(next_page()):
            yield from page


@contextmanager
def _redis(config_path: Path | None) -> Iterator[_BlockingLookup | None]:
    if is_empty(config := config_or_default(config_path)):
        yield None
        return
    with redis_for(config) as url, asyncio.Runner() as loop:
        connection = AsyncExitStack()
        try:
            yield _BlockingLookup(loop, loop.run(connection.enter_async_context(connected(url))))
        except UNREACHABLE as error:
            raise redis_lost(error) from None
        finally:
            loop.run(connection.aclose())
