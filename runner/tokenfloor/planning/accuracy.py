"""Compares frozen plans with what their runs really used, for `plan --accuracy`."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import islice
from statistics import median
from typing import Literal, Protocol, get_args

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.plan import Basis, Plan
from tokenfloor.core.record import Record
from tokenfloor.core.results import Transcript
from tokenfloor.core.summary import Calls, RoleSpend, Summary
from tokenfloor.core.transcript import history
from tokenfloor.core.usage import ROLES, Role, Usage
from tokenfloor.store.manifest import Manifest

Measure = Literal["cost_usd", "input_tokens", "output_tokens", "wall_seconds"]
Content = Literal["English", "CJK", "other language", "JSON", "code", "mixed"]
Length = Literal["short", "long", "very long"]
Figures = dict[Measure, Decimal | float | None]
Reason = Literal["no_plan", "probe", "incomplete", "estimated_usage", "unreadable"]

LONG_TOKENS, VERY_LONG_TOKENS = 2_000, 20_000  # in the agent's mean prompt
MAX_TRANSCRIPTS = 200
MAX_ESTIMATED = 0.001  # of a run's tokens; less cannot move an error that is shown to a tenth of a percent

_NO_SPEND = RoleSpend(cost_usd=Decimal(0))
_PIECE_CHARACTERS = 2_000  # one message may hold a question and then a file
_CJK = re.compile("[\u3000-\u30ff\u3400-\u9fff\uac00-\ud7af\uff00-\uffef]")
_FOREIGN_LETTER = re.compile(r"[^\W\d_a-zA-Z]")
_JSON_MARK = re.compile(r'":|", ?"|\d, ?\d+, ?\d')
_CODE_MARK = re.compile(r"[=_{}]|\w[(\[]|;$", re.MULTILINE)


class ArchivedRun(Protocol):
    manifest: Manifest
    summary: Summary

    def transcripts(self) -> Iterable[Transcript]: ...

    def ledger(self) -> Iterable[LedgerRow]: ...


class Pair(Record):
    planned: float
    actual: float


Pairs = dict[Measure, Pair]  # a measure is missing where either side is unknown


class Scored(Record):
    """One run's planned and actual figures."""

    run_id: str
    basis: Basis
    calibrated_from: str | None
    content: Content
    length: Length
    whole: Pairs
    roles: dict[Role, Pairs]


class LeftOut(Record):
    run_id: str
    reason: Reason


class Errors(Record):
    """How far plans were off. An error is (planned - actual) / actual, so a low plan's is negative."""

    runs: int
    median: float  # of the errors' sizes
    worst: float
    worst_run: str
    aggregate: float  # of the sums, in which misses cancel


Measures = dict[Measure, Errors]


class Cohort(Record):
    """The errors of the plans that were made in the same way."""

    basis: Basis
    calibrated: bool
    runs: int
    whole: Measures
    by_role: dict[Role, Measures]
    by_content: dict[Content, Measures]
    by_length: dict[Length, Measures]


class Accuracy(Record):
    cohorts: tuple[Cohort, ...]
    runs: tuple[Scored, ...]
    left_out: tuple[LeftOut, ...]


def score(run: ArchivedRun) -> Scored | LeftOut:
    """Sets a run's plan beside its results, or says why they cannot be compared."""
    manifest, summary = run.manifest, run.summary
    if (plan := manifest.plan) is None or summary.imported or manifest.played_from:
        return LeftOut(run_id=manifest.run_id, reason="no_plan")
    if manifest.probe:
        return LeftOut(run_id=manifest.run_id, reason="probe")
    if not summary.complete or (summary.rounds and summary.rounds.stopped_for):  # the plan was for every round
        return LeftOut(run_id=manifest.run_id, reason="incomplete")
    if sum(_tokens(row.usage) for row in run.ledger() if row.estimated) > MAX_ESTIMATED * _tokens(summary.usage):
        return LeftOut(run_id=manifest.run_id, reason="estimated_usage")
    return Scored(
        run_id=manifest.run_id,
        basis=plan.basis,
        calibrated_from=None if "agent" in plan.guessed else plan.calibrated_from,
        content=content_of(islice(run.transcripts(), MAX_TRANSCRIPTS), manifest.suite.agent.system),
        length=_length(summary.roles.get("agent", _NO_SPEND)),
        whole=_pairs(_figures(plan), _figures(summary)),
        roles={
            role: _pairs(*(_figures(side.roles.get(role, _NO_SPEND)) for side in (plan, summary))) for role in ROLES
        },
    )


def accuracy(results: Sequence[Scored | LeftOut]) -> Accuracy:
    """Groups scored runs by how their plans were made, and sums up each group's errors."""
    scored = tuple(result for result in results if isinstance(result, Scored))
    cohorts = [
        _cohort(basis, calibrated, runs)
        for basis in get_args(Basis)
        for calibrated in (False, True)
        if (runs := [run for run in scored if run.basis == basis and bool(run.calibrated_from) == calibrated])
    ]
    left_out = tuple(result for result in results if isinstance(result, LeftOut))
    return Accuracy(cohorts=tuple(cohorts), runs=scored, left_out=left_out)


def errors_of(pairs: Mapping[str, Pair]) -> Errors | None:
    """Sums up the errors of pairs keyed by run. What was planned and never used counts only in the aggregate."""
    misses = {run_id: pair.planned / pair.actual - 1 for run_id, pair in pairs.items() if pair.actual}
    if not misses:
        return None
    worst = max(misses, key=lambda run_id: abs(misses[run_id]))
    return Errors(
        runs=len(misses),
        median=median(map(abs, misses.values())),
        worst=misses[worst],
        worst_run=worst,
        aggregate=sum(pair.planned for pair in pairs.values()) / sum(pair.actual for pair in pairs.values()) - 1,
    )


def content_of(transcripts: Iterable[Transcript], instructions: str = "") -> Content:
    """Return the kind of content that has over half of the bytes. Instructions count once for each conversation."""
    sizes = Counter[Content]()
    for transcript in transcripts:
        for text in (instructions, *(message.text for message in history(transcript.turns))):
            for at in range(0, len(text), _PIECE_CHARACTERS):
                piece = text[at : at + _PIECE_CHARACTERS]
                sizes[_content_of_piece(piece)] += len(piece.encode(errors="replace"))
    return next((content for content, size in sizes.items() if 2 * size > sizes.total()), "mixed")


def _content_of_piece(piece: str) -> Content:
    def share(pattern: re.Pattern[str]) -> float:
        return len(pattern.findall(piece)) / len(piece)

    if share(_CJK) > 0.25:  # at three bytes each, that is half of the piece
        return "CJK"
    if share(_JSON_MARK) > 0.01:
        return "JSON"
    if share(_CODE_MARK) > 0.015:
        return "code"
    return "other language" if share(_FOREIGN_LETTER) > 0.01 else "English"


def _cohort(basis: Basis, calibrated: bool, runs: Sequence[Scored]) -> Cohort:
    by_role = {role: _measures({run.run_id: run.roles[role] for run in runs}) for role in ROLES}
    by_content = {c: _measures({r.run_id: r.whole for r in runs if r.content == c}) for c in get_args(Content)}
    by_length = {n: _measures({r.run_id: r.whole for r in runs if r.length == n}) for n in get_args(Length)}
    return Cohort(
        basis=basis,
        calibrated=calibrated,
        runs=len(runs),
        whole=_measures({run.run_id: run.whole for run in runs}),
        by_role={role: found for role, found in by_role.items() if found},
        by_content={content: found for content, found in by_content.items() if found},
        by_length={length: found for length, found in by_length.items() if found},
    )


def _measures(runs: Mapping[str, Pairs]) -> Measures:
    return {
        measure: errors
        for measure in get_args(Measure)
        if (errors := errors_of({run_id: pairs[measure] for run_id, pairs in runs.items() if measure in pairs}))
    }


def _figures(of: Plan | Summary | RoleSpend) -> Figures:
    usage, seconds = (of, None) if isinstance(of, RoleSpend) else (of.usage, of.wall_seconds)
    return dict(zip(get_args(Measure), (of.cost_usd, usage.input_tokens, usage.output_tokens, seconds), strict=True))


def _pairs(planned: Figures, actual: Figures) -> Pairs:
    return {
        measure: Pair(planned=float(expected), actual=float(found))
        for measure, expected in planned.items()
        if expected is not None and (found := actual[measure]) is not None
    }


def _tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens


def _length(agent: Calls) -> Length:
    prompt = agent.input_tokens / max(1, agent.calls)
    return "short" if prompt < LONG_TOKENS else "long" if prompt < VERY_LONG_TOKENS else "very long"
