"""A run on disk: JSON and JSON Lines, which need neither Redis nor a config to be read."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Summary
from tokenfloor.spec.home import home
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.hold import turns_in
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore, pages

FORMAT_VERSION = 1
HEAD_FILE = "run.json"
COMPLETE_SECONDS = 3600  # how long Redis keeps an archived run that has nothing left to do
RESUMABLE_SECONDS = 30 * 86_400
TRANSCRIPTS_AT_ONCE = 50

Row = TypeVar("Row", bound=BaseModel)


class Head(Record):
    format_version: int
    manifest: Manifest
    summary: Summary


def runs_folder() -> Path:
    return home() / "runs"


def folder_of(run_id: str) -> Path:
    return runs_folder() / run_id


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / HEAD_FILE
        try:
            text = path.read_bytes()
            if (version := json.loads(text)["format_version"]) != FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}; upgrade tokenfloor to read it")
            head = Head.model_validate_json(text)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is not a run's archive: {_first_line(error)}") from None
        self.manifest, self.summary = head.manifest, head.summary

    def scenarios(self) -> Iterator[Scenario]:
        return self._rows("scenarios.jsonl", Scenario)

    def outcomes(self) -> Iterator[Outcome]:
        return self._rows("outcomes.jsonl", Outcome)

    def transcripts(self) -> Iterator[Transcript]:
        return self._rows("transcripts.jsonl", Transcript)

    def ledger(self) -> Iterator[LedgerRow]:
        return self._rows("ledger.jsonl", LedgerRow)

    def _rows(self, name: str, shape: type[Row]) -> Iterator[Row]:
        path, number = self.folder / name, 0
        try:
            with path.open("rb") as lines:
                for number, line in enumerate(lines, 1):  # noqa: B007
                    yield shape.model_validate_json(line)
        except (OSError, ValidationError) as error:
            raise InputError(f"{path}:{number}: the archive is damaged: {_first_line(error)}") from None


async def export(run: RunStore, manifest: Manifest, summary: Summary) -> Path:
    """Write the archive, or write it again. Only then may Redis let the run expire."""
    folder = folder_of(manifest.run_id)
    if (folder / HEAD_FILE).exists() and Archive(folder).manifest.token != manifest.token:
        raise InputError(f"{folder} holds another run of the same id; move it, and run `tokenfloor status` again")
    try:
        await _write_all(folder, run, manifest, summary)
    except OSError as error:
        raise TokenfloorError(
            f"Cannot write the archive in {folder}: {error.strerror}. The run is still in Redis; "
            f"put that right, and `tokenfloor resume {manifest.run_id}` archives it."
        ) from None
    if await run.state() != "running":
        await run.set_lifetime(manifest.conversations, COMPLETE_SECONDS if summary.complete else RESUMABLE_SECONDS)
    return folder


async def _write_all(folder: Path, run: RunStore, manifest: Manifest, summary: Summary) -> None:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    await _write(folder / "scenarios.jsonl", run.scenarios(manifest.scenario_count))
    await _write(folder / "outcomes.jsonl", (outcome async for _, outcome in run.outcomes(manifest.conversations)))
    await _write(folder / "transcripts.jsonl", _transcripts(run, manifest))
    await _write(folder / "ledger.jsonl", run.ledger())
    await _write(folder / HEAD_FILE, _only(Head(format_version=FORMAT_VERSION, manifest=manifest, summary=summary)), 2)


async def _transcripts(run: RunStore, manifest: Manifest) -> AsyncIterator[Transcript]:
    for page in pages(range(manifest.conversations), TRANSCRIPTS_AT_ONCE):
        async with run.db.pipeline(transaction=False) as pipeline:
            for number in page:
                pipeline.hget(run.keys.manifest, str(manifest.seat(number).scenario_index))
                pipeline.hgetall(run.keys.conversation(number))
            replies = await pipeline.execute()
        for number, scenario, fields in zip(page, replies[::2], replies[1::2], strict=True):
            if turns := turns_in(fields):
                name = manifest.name_of(number, Scenario.model_validate_json(scenario))
                yield Transcript(conversation=name, turns=tuple(turns))


async def _only(row: BaseModel) -> AsyncIterator[BaseModel]:
    yield row


async def _write(path: Path, rows: AsyncIterable[BaseModel], indent: int | None = None) -> None:
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            async for row in rows:
                file.write(row.model_dump_json(indent=indent) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
