"""A run on disk: JSON and JSON Lines, which need neither Redis nor a config to be read."""

import asyncio
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.history import DeletedRun
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Summary
from tokenfloor.core.transcript import Turn
from tokenfloor.spec.config import home
from tokenfloor.spec.suite import Scenario
from tokenfloor.store import proxy
from tokenfloor.store.checkpoint import own_history_in, turns_in
from tokenfloor.store.files import describe_damage, read_versioned, replacing, require_writable
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import PAGE, RunStore
from tokenfloor.store.totals import tool_evidence_in

FORMAT_VERSION = 2
HEAD_FILE = "run.json"
ROW_FILES: dict[type[BaseModel], str] = {
    Scenario: "scenarios.jsonl",
    Outcome: "outcomes.jsonl",
    Transcript: "transcripts.jsonl",
    LedgerRow: "ledger.jsonl",
}
RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")  # it names the archive's folder
COMPLETE_SECONDS = 3600  # how long Redis keeps an archived run that has nothing left to do
RESUMABLE_SECONDS = 30 * 86_400

Row = TypeVar("Row", bound=BaseModel)


class Head(Record):
    """The contents of run.json."""

    format_version: int
    manifest: Manifest
    summary: Summary
    tool_evidence: tuple[str, ...] | None = None  # see runs/tool_evidence.py; format 1 has none


def check_run_id(run_id: str) -> None:
    if not RUN_ID.fullmatch(run_id):
        raise InputError(f"{run_id!r} cannot be a run's id: use up to 100 letters, digits, dots, dashes or underscores")


def runs_folder() -> Path:
    return home() / "runs"


def archive_folders() -> list[Path]:
    """List the folders that hold an archive, in the order of their names."""
    return sorted(head.parent for head in runs_folder().glob(f"*/{HEAD_FILE}"))


def folder_of(run_id: str) -> Path:
    return runs_folder() / run_id


def check_writable(run_id: str) -> None:
    """Raise InputError if this run could not be archived. Call it before anything is spent."""
    check_run_id(run_id)
    require_writable(folder_of(run_id), "the run's archive", "Fix that, or set TOKENFLOOR_HOME.")


def mark_deleted(manifest: Manifest, spent: DeletedRun | None = None) -> None:
    """Leave a file which says that a run was deleted, so that no copy of it in a Redis is archived again."""
    make_folder(_deletion_mark(manifest).parent)
    _deletion_mark(manifest).write_text(spent.model_dump_json() if spent else "", "utf-8")


def deleted_runs(but: Iterable[Manifest]) -> Iterator[DeletedRun]:
    """Yield what the deleted runs spent. `but` leaves out those whose archives have been put back."""
    for path in set((home() / "deleted").glob("*")) - set(map(_deletion_mark, but)):
        with suppress(OSError, ValidationError):  # the mark of a run that spent nothing here is empty
            yield DeletedRun.model_validate_json(path.read_bytes())


def is_deleted(manifest: Manifest) -> bool:
    return _deletion_mark(manifest).exists()


def require_not_deleted(manifest: Manifest) -> None:
    if is_deleted(manifest):
        raise InputError(f"Run {manifest.run_id!r} has been deleted.")


def _deletion_mark(manifest: Manifest) -> Path:
    """The mark is named for the token, so that a new run can take the id. A digest of it is safe in a path."""
    return home() / "deleted" / sha256(manifest.token.encode()).hexdigest()[:32]


def remove(folder: Path) -> None:
    """Delete an archive's folder. Of a link to one, only the link is deleted."""
    if folder.is_symlink():
        folder.unlink()
        return
    (folder / HEAD_FILE).unlink(missing_ok=True)  # first, so that no reader takes the rest for an archive
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


class Archive:
    """Reads an archived run. Rows are streamed, and a damaged file raises InputError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / HEAD_FILE
        try:
            head = Head.model_validate(read_versioned(path, FORMAT_VERSION))
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a run's archive: {describe_damage(error)}") from None
        self.manifest, self.summary = head.manifest, head.summary
        self.tool_evidence = head.tool_evidence
        self._format_version = head.format_version

    def scenarios(self) -> Iterator[Scenario]:
        return self._rows(Scenario, self.manifest.scenario_count)

    def outcomes(self) -> Iterator[Outcome]:
        return self._rows(Outcome, self.summary.conversations.done)

    def transcripts(self) -> Iterator[Transcript]:
        rows = self._rows(Transcript)
        return map(_upgrade_transcript, rows) if self._format_version == 1 else rows

    def transcripts_with_offsets(self) -> Iterator[tuple[int, Transcript]]:
        """Yield each transcript with its place in the file, for `transcript_at`."""
        with self._transcript_lines() as lines:
            offset = 0
            for transcript, line in zip(self.transcripts(), lines, strict=False):
                yield offset, transcript
                offset += len(line)

    def transcript_at(self, offset: int) -> Transcript:
        with self._transcript_lines() as lines:
            lines.seek(offset)
            transcript = Transcript.model_validate_json(lines.readline())
        return _upgrade_transcript(transcript) if self._format_version == 1 else transcript

    @contextmanager
    def _transcript_lines(self) -> Iterator[BinaryIO]:
        path = self.folder / ROW_FILES[Transcript]
        try:
            with path.open("rb") as lines:
                yield lines
        except (OSError, ValidationError) as error:
            raise InputError(f"{path}: the archive is damaged: {describe_damage(error)}") from None

    def ledger(self) -> Iterator[LedgerRow]:
        return self._rows(LedgerRow, 0 if self.summary.imported else self.summary.usage.calls)

    def _rows(self, shape: type[Row], fewest: int = 0) -> Iterator[Row]:
        """Yield a file's rows. Fewer than `fewest` is damage: a file cut between two lines would give wrong results."""
        path, number = self.folder / ROW_FILES[shape], 0
        try:
            with path.open("rb") as lines:
                for number, line in enumerate(lines, 1):  # noqa: B007
                    yield shape.model_validate_json(line)
        except (OSError, ValidationError) as error:
            raise InputError(f"{path}:{number}: the archive is damaged: {describe_damage(error)}") from None
        if number < fewest:
            raise InputError(f"{path}: the archive is damaged: it has {number:,} of {fewest:,} rows; copy it again")


def _upgrade_transcript(transcript: Transcript) -> Transcript:
    """Read a format 1 transcript, which has `is_error: false` on a message that had no flag."""
    return transcript.model_copy(update={"turns": tuple(map(_upgrade_turn, transcript.turns))})


def _upgrade_turn(turn: Turn) -> Turn:
    messages = tuple(message.model_copy(update={"is_error": message.is_error or None}) for message in turn.messages)
    return turn.model_copy(update={"messages": messages})


def make_folder(folder: Path) -> None:
    for each in (folder.parent, folder):  # `parents` alone would let other accounts list the runs
        each.mkdir(parents=True, exist_ok=True, mode=0o700)


@contextmanager
def writing_rows(folder: Path) -> Iterator[Callable[[BaseModel], None]]:
    """Yield a function that writes a row to its type's file. Every field is written, since defaults may change."""
    make_folder(folder)
    with ExitStack() as stack:
        files = {shape: stack.enter_context(replacing(folder / name)) for shape, name in ROW_FILES.items()}
        yield lambda row: print(row.model_dump_json(), file=files[type(row)])


def write_head(folder: Path, manifest: Manifest, summary: Summary, tool_evidence: Iterable[str] = ()) -> None:
    """Write run.json. Do this after the rows, since it makes the folder an archive."""
    evidence = tuple(sorted({*manifest.tool_evidence, *tool_evidence}))
    head = Head(format_version=FORMAT_VERSION, manifest=manifest, summary=summary, tool_evidence=evidence)
    with replacing(folder / HEAD_FILE) as file:
        print(head.model_dump_json(indent=2), file=file)


async def export(run: RunStore, manifest: Manifest, summary: Summary) -> Path:
    """Write the archive, or write it again. Only then may Redis let the run expire."""
    require_not_deleted(manifest)
    folder = folder_of(manifest.run_id)
    if (folder / HEAD_FILE).exists() and Archive(folder).manifest.token != manifest.token:
        raise InputError(
            f"{folder} already contains another run with the same id; move it, and run `tokenfloor status` again"
        )
    try:
        if manifest.proxy:
            _extend_ledger(folder, *await proxy.recent_rows(run))
        else:
            with writing_rows(folder) as write:
                await _copy_rows(run, manifest, write)
                if await run.token() != manifest.token:  # then rows are missing, and must not replace whole files
                    raise TokenfloorError(f"Run {manifest.run_id!r} left Redis while it was being archived.")
        write_head(folder, manifest, summary, tool_evidence_in(await run.totals()))
    except OSError as error:
        raise TokenfloorError(
            f"Cannot write the archive in {folder}: {error.strerror}. The run is still in Redis. Fix that, and then "
            f"run `tokenfloor resume {manifest.run_id}` to archive it."
        ) from None
    finally:
        if is_deleted(manifest):  # while it was being written
            remove(folder)
            require_not_deleted(manifest)
        with suppress(OSError):
            folder.rmdir()  # if it is empty, since it would keep the id in use
    if await run.state() != "running":
        done = summary.complete and not manifest.proxy  # a proxy can be started again under its id
        await run.set_lifetime(manifest.conversations, COMPLETE_SECONDS if done else RESUMABLE_SECONDS)
    return folder


async def _copy_rows(run: RunStore, manifest: Manifest, write: Callable[[BaseModel], None]) -> None:
    async for scenario in run.scenarios(manifest.scenario_count):
        write(scenario)
    async for _, outcome in run.outcomes(manifest.conversations):
        write(outcome)
    async for name, fields in run.conversations(manifest):
        if turns := turns_in(fields):
            write(Transcript(conversation=name, turns=tuple(turns), own=own_history_in(fields, turns)))
    async for row in run.ledger():
        write(row)


async def move_rows(run: RunStore, count: int) -> None:
    """Move a proxy's oldest ledger rows from Redis to its archive, in whole pages, so that it can stand for weeks."""
    folder = folder_of(run.run_id)
    for _ in range(count // PAGE):
        before, rows = await proxy.moved_bytes(run), await run.ledger_page(0)
        try:
            after = await asyncio.to_thread(_extend_ledger, folder, before, rows)
        except OSError as error:
            raise TokenfloorError(f"Cannot write in {folder}: {error.strerror}. The ledger stays in Redis.") from None
        await proxy.trim_ledger(run, rows, before, after)


def proxy_ledger(run_id: str, moved_bytes: int, recent: Iterable[LedgerRow]) -> Iterator[LedgerRow]:
    """Yield the ledger of a proxy that has no archive yet: the rows that were moved to disk, and then the rest."""
    if moved_bytes:
        with _moved_rows_file(folder_of(run_id), moved_bytes).open("rb") as lines:
            while lines.tell() < moved_bytes:
                yield LedgerRow.model_validate_json(lines.readline())
    yield from recent


def _extend_ledger(folder: Path, moved_bytes: int, rows: Iterable[LedgerRow]) -> int:
    """Write rows after those that have left Redis, over any that an earlier try left. Returns the file's length."""
    make_folder(folder)
    for name in ROW_FILES.values():
        (folder / name).touch(mode=0o600)
    with _moved_rows_file(folder, moved_bytes).open("r+b") as file:
        file.seek(moved_bytes)
        file.writelines(f"{row.model_dump_json()}\n".encode() for row in rows)
        length = file.truncate()
        file.flush()
        os.fsync(file.fileno())
    return length


def _moved_rows_file(folder: Path, moved_bytes: int) -> Path:
    path = folder / ROW_FILES[LedgerRow]
    if not path.exists() or path.stat().st_size < moved_bytes:
        raise TokenfloorError(f"The proxy's older calls are on the disk where it was started, and not in {path}.")
    return path
