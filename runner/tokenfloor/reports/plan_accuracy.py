"""Terminal output of `plan --accuracy`. It is apart from `reports.plan`, which must not load numpy."""

from collections.abc import Iterator

from rich.console import RenderableType

from tokenfloor.core.plan import Basis
from tokenfloor.planning.accuracy import Accuracy, Cohort, Errors, Measure, Measures, Reason
from tokenfloor.reports.contents import Grid, Note, Row, Section, name_list
from tokenfloor.reports.terminal_report import sections_view
from tokenfloor.reports.wording import counted

_BASES: dict[Basis, str] = {"suite": "Plans from suites", "profile": "Reviewed profiles", "draft": "Unreviewed drafts"}
_MEASURES: dict[Measure, str] = {
    "cost_usd": "cost",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "wall_seconds": "time",
}
_REASONS: dict[Reason, str] = {
    "no_plan": "The run has no stored plan",
    "probe": "The run is a probe, which played only a few scenarios",
    "incomplete": "Incomplete, until `tokenfloor resume` finishes them",
    "estimated_usage": "The ledger's usage or cost is itself an estimate",
    "unreadable": "The archive cannot be read",
}
_ERROR_HEADINGS = ("runs", "median", "worst", "aggregate")
_LEGEND = (
    Note("The error is (planned - actual) / actual. A negative error means that the plan was too low."),
    Note("The median ignores signs. The aggregate is the error of the totals."),
)
_NOTHING_YET = Note("No complete run with a plan is archived yet. `tokenfloor run SUITE` makes one.")


def accuracy_view(accuracy: Accuracy) -> RenderableType:
    """Render how far the plans of past runs were from their ledgers."""
    head = Section("key", "Planned against actual", notes=_LEGEND if accuracy.cohorts else [_NOTHING_YET])
    left_out = Section("left_out", "Left out", notes=list(_left_out(accuracy)))
    return sections_view([head, *map(_section, accuracy.cohorts), left_out])


def error_cells(errors: Errors) -> tuple[str, ...]:
    return f"{errors.runs:,}", f"{errors.median:,.1%}", f"{errors.worst:+z,.1%}", f"{errors.aggregate:+z,.1%}"


def _section(cohort: Cohort) -> Section:
    title = f"{_BASES[cohort.basis]}, {'' if cohort.calibrated else 'un'}calibrated: {counted(cohort.runs, 'run')}"
    whole = [Row([_MEASURES[name], *error_cells(errors), errors.worst_run]) for name, errors in cohort.whole.items()]
    priced = cohort.whole["cost_usd"].runs if "cost_usd" in cohort.whole else 0
    # Where a price is unknown, tokens are all that every run can be judged by.
    measures: list[Measure] = ["cost_usd"] if priced else []
    notes = []
    if unpriced := cohort.runs - priced:
        measures.append("input_tokens")
        notes.append(Note(f"Cost leaves out {counted(unpriced, 'run')} with an unknown price, or no cost."))
    grids = [
        Grid(["error in", *_ERROR_HEADINGS, "worst run"], whole),
        *(_parts(cohort, measure) for measure in measures),
    ]
    return Section("cohort", title, grids, notes)


def _parts(cohort: Cohort, measure: Measure) -> Grid:
    parts: list[tuple[str, Measures]] = [
        *((f"role: {role}", found) for role, found in cohort.by_role.items()),
        *((f"content: {content}", found) for content, found in cohort.by_content.items()),
        *((f"length: {length}", found) for length, found in cohort.by_length.items()),
    ]
    rows = [Row([name, *error_cells(found[measure])]) for name, found in parts if measure in found]
    return Grid([f"error in {_MEASURES[measure]}", *_ERROR_HEADINGS], rows)


def _left_out(accuracy: Accuracy) -> Iterator[Note]:
    for reason, label in _REASONS.items():
        if run_ids := [run.run_id for run in accuracy.left_out if run.reason == reason]:
            yield Note(f"{label}: ", *name_list(run_ids, limit=5))
