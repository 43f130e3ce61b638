"""Imports recorded conversations as an archived run, measures their lengths, and drafts scenarios from them."""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO
from uuid import uuid4

import yaml
from pydantic import BaseModel

from tokenfloor.archive import check_run_id, folder_of, runs_folder, write_head, writing_rows
from tokenfloor.core.errors import InputError
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Attempts, Calls, Conversations, Problem, RoleSpend, Scores, Summary
from tokenfloor.core.usage import Usage
from tokenfloor.grading.gate import judge_run
from tokenfloor.importing.exports.detection import exports_in
from tokenfloor.importing.files import files_in
from tokenfloor.importing.grading import Grader
from tokenfloor.importing.recordings import Recording, read_recording
from tokenfloor.spec.config import home
from tokenfloor.spec.project import find_origin
from tokenfloor.spec.suite import MAX_REPEATS, Agent, Suite
from tokenfloor.store.manifest import Manifest

SHORT_TURNS = 3  # too few for anything said early to be forgotten
_DRAFTS_HEADER = """\
# Drafted from recorded conversations. Take out personal details, sharpen each goal, and add checks.
# A suite reads them with `scenarios: {file: this file}`.
"""
_MAX_GOAL_CHARACTERS = 2000
UNKNOWN = "unknown"


class Lengths(Record):
    """Percentiles of the number of turns in a conversation."""

    p50: int
    p90: int
    longest: int
    too_short: bool

    @property
    def description(self) -> str:
        found = f"Length in turns: p50 {self.p50}, p90 {self.p90}, longest {self.longest}."
        if not self.too_short:
            return found
        return (
            f"{found} These conversations are too short for a multi-turn suite to be worth its cost. For the same "
            "money you could run many more single-turn cases."
        )


def lengths_of(counts: Counter[int]) -> Lengths:
    ordered = sorted(counts.elements())
    p50, p90 = (ordered[(len(ordered) * percent + 99) // 100 - 1] for percent in (50, 90))
    return Lengths(p50=p50, p90=p90, longest=ordered[-1], too_short=p90 <= SHORT_TURNS)


class Drafts:
    """Writes scenarios drafted from recordings. The opening is the user's own, word for word."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.written: set[str] = set()
        file.write(_DRAFTS_HEADER)

    def add(self, recording: Recording) -> None:
        """Draft the recording's scenario, unless it has been drafted or the recording has no opening."""
        if recording.scenario not in self.written and recording.turns and recording.turns[0].user.strip():
            self.written.add(recording.scenario)
            self._file.write("\n")
            yaml.dump([_draft(recording)], self._file, _Dumper, allow_unicode=True, sort_keys=False, width=math.inf)


class _Dumper(yaml.SafeDumper):
    """Quotes text with double quotes, since single ones would change some kinds of line break."""

    def choose_scalar_style(self) -> str:
        return '"' if super().choose_scalar_style() else ""


def _draft(recording: Recording) -> Json:
    opening, *later = (turn.user for turn in recording.turns)
    draft: Json = {"id": recording.scenario, "script": {1: opening}}
    if later or recording.goal:
        went_on = " / ".join(later)[:_MAX_GOAL_CHARACTERS]
        goal = recording.goal or f"Get what your opening asks for. The real user went on to say: {went_on}"
        draft |= {"goal": goal, "max_turns": len(recording.turns)}
    return draft | ({"tags": recording.tags} if recording.tags else {})


@dataclass(frozen=True)
class Imported:
    summary: Summary
    lengths: Lengths
    folder: Path
    drafted: int


def import_run(paths: Sequence[Path], run_id: str, suite: Suite | None = None, draft: Path | None = None) -> Imported:
    """Import the files as a run. A fault in any conversation leaves neither a run nor a draft."""
    check_run_id(run_id)
    files, folder = files_in(paths), folder_of(run_id)
    if folder.exists():
        raise InputError(f"The id {run_id!r} is in use. Choose another.")
    if draft and (draft.exists() or not draft.parent.is_dir()):
        raise InputError(f"{draft}: {'exists already' if draft.exists() else 'its folder does not exist'}")
    runs_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    with TemporaryDirectory(prefix=".import-", dir=home()) as scratch:
        unfinished, drafted = Path(scratch, "run"), Path(scratch, "draft.yaml")
        with ExitStack() as stack:
            writer = _Writer(run_id, suite, stack.enter_context(writing_rows(unfinished)))
            drafts = Drafts(stack.enter_context(drafted.open("w", encoding="utf-8"))) if draft else None
            for recording in map(read_recording, exports_in(files)):
                writer.add(recording)
                if drafts:
                    drafts.add(recording)
            manifest, summary, lengths = writer.close()
        write_head(unfinished, manifest, summary)
        if draft:
            shutil.copyfile(drafted, draft)
        unfinished.rename(folder)
    return Imported(summary, lengths, folder, len(drafts.written) if drafts else 0)


class _Writer:
    """Writes each conversation to the archive as it is read, and makes the manifest and summary at the end."""

    def __init__(self, run_id: str, suite: Suite | None, write: Callable[[BaseModel], None]) -> None:
        self._run_id, self._suite, self._write = run_id, suite, write
        self._now, self._grader = datetime.now(UTC), Grader(suite)
        self._statuses: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._files_notices: dict[str, None] = {}
        self._usage, self._system = Usage(), ""
        self._calls = self._with_usage = 0
        self._not_exercised: Counter[str] = Counter()

    def add(self, recording: Recording) -> None:
        outcome = self._grader.grade(recording)
        self._system = self._system or recording.system
        if recording.system not in ("", self._system):
            outcome = outcome.model_copy(update={"system": recording.system})
        self._write(outcome)
        self._write(Transcript(conversation=outcome.conversation, turns=tuple(recording.turns)))
        self._statuses[outcome.status] += 1
        self._not_exercised.update(check.check for check in outcome.checks if not check.exercised)
        self._files_notices |= dict.fromkeys(recording.notices)
        if outcome.status == "failed" or outcome.status == "errored":
            name = outcome.conversation
            self._problems.append(Problem(conversation=name, status=outcome.status, reasons=outcome.problems))
        if recording.usage:
            self._with_usage += 1
            self._usage += recording.usage
            self._calls += sum(m.role == "assistant" for turn in recording.turns for m in turn.messages)
            self._write(self._ledger_row(recording, outcome))

    def close(self) -> tuple[Manifest, Summary, Lengths]:
        if not self._statuses:
            raise InputError("There is no conversation in it.")
        if self._suite and not self._grader.checked:
            raise InputError(
                "None of the suite's checks applies: no conversation has the id or the opening of a scenario with "
                "checks. Put checks that apply to every conversation under `defaults`."
            )
        for scenario in self._grader.scenarios.values():
            self._write(scenario)
        lengths, manifest = lengths_of(self._grader.lengths), self._manifest()
        return manifest, self._summary(manifest, lengths), lengths

    def _ledger_row(self, recording: Recording, outcome: Outcome) -> LedgerRow:
        return LedgerRow(
            attempt=uuid4().hex,
            at=self._now,
            conversation=outcome.conversation,
            turn=len(recording.turns),
            role="agent",
            model=recording.model or UNKNOWN,
            key=UNKNOWN,
            status="ok",
            usage=recording.usage or Usage(),
            detail="imported: all the calls of this conversation",
        )

    def _manifest(self) -> Manifest:
        return Manifest(
            run_id=self._run_id,
            token=uuid4().hex,
            created_at=self._now,
            origin=find_origin(),
            suite=Suite(
                name=self._suite.name if self._suite else "imported",
                agent=Agent(model=UNKNOWN, system=self._system),
                scenarios=[],
                repeats=min(MAX_REPEATS, max(self._grader.repeats.values())),
            ),
            scenario_count=len(self._grader.scenarios),
            total_turns=sum(turns * count for turns, count in self._grader.lengths.items()),
            models={},
            opening=0,
        )

    def _summary(self, manifest: Manifest, lengths: Lengths) -> Summary:
        counts = Conversations(total=self._statuses.total(), **self._statuses)
        known = self._with_usage == counts.total
        usage = Calls(calls=self._calls, **self._usage.model_dump()) if known else Calls()
        summary = Summary(
            run_id=self._run_id,
            origin=manifest.origin,
            suite=manifest.suite.name,
            state="finished",
            reason="no conversation has a grade" if counts.ungraded == counts.total else "",
            created_at=self._now,
            conversations=counts,
            progress=1,
            usage=usage,
            usage_known=known,
            imported=True,
            cost_usd=None,
            wall_seconds=0,
            floor_seconds=0,
            roles={"agent": RoleSpend(cost_usd=None, **usage.model_dump())} if known else {},
            attempts=Attempts(),
            scores=Scores(),
            checks_not_exercised=self._not_exercised.total(),
            unexercised_checks=tuple(self._not_exercised),
            notices=(lengths.description, *self._files_notices, *self._notices(counts)),
            problems=tuple(self._problems),
        )
        return summary.model_copy(update={"gate": judge_run(None, summary, [])})

    def _notices(self, counts: Conversations) -> Iterator[str]:
        of_all = f"of {counts.total:,} conversations"
        if counts.ungraded:
            yield f"No grade came with {counts.ungraded:,} {of_all}; they count as neither passed nor failed."
        if self._with_usage < counts.total:
            yield f"No token counts came with {counts.total - self._with_usage:,} {of_all}, so usage is unknown."
        if self._suite and self._grader.unmatched:
            yield (
                f"No scenario of the suite matches {self._grader.unmatched:,} {of_all}; "
                "they had only the checks that all its scenarios share."
            )
        if self._suite and self._suite.judge:
            yield "The suite's checks were applied, but its judge was not asked: `tokenfloor judge` does that."
