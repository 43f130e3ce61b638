"""Terminal output of `plan` and `plan --accuracy`."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenfloor.core.plan import Basis, Plan, TurnLine
from tokenfloor.planning.accuracy import Accuracy, Cohort, Errors, Measure, Measures, Reason
from tokenfloor.reports import plan_wording as words
from tokenfloor.reports.contents import Grid, Note, Row, Section, name_list
from tokenfloor.reports.terminal import label_grid, text_table
from tokenfloor.reports.terminal_report import sections_view
from tokenfloor.reports.wording import counted, one_line

Sections = dict[str, list[RenderableType]]

_BASES: dict[Basis, str] = {"suite": "Plans from suites", "profile": "Reviewed profiles", "draft": "Unreviewed drafts"}
_MEASURES: dict[Measure, str] = {
    "cost_usd": "cost",
    "input_tokens": "input tokens",
    "output_tokens": "output tokens",
    "wall_seconds": "time",
}
_REASONS: dict[Reason, str] = {
    "no_plan": "No plan was frozen",
    "incomplete": "Incomplete, until `tokenfloor resume` finishes them",
    "estimated_usage": "The ledger's usage or cost is itself an estimate",
    "unreadable": "The archive cannot be read",
}
_ERROR_HEADINGS = ("runs", "median", "worst", "aggregate")
_LEGEND = (
    Note("An error is (planned - actual) / actual: below zero, the plan was too low."),
    Note("The median ignores signs. The aggregate is the error of the sums."),
)
_NOTHING_YET = Note("No complete run with a plan is archived yet. `tokenfloor run SUITE` makes one.")


def plan_view(plan: Plan) -> RenderableType:
    """Render a whole plan. The cost and the time come last, so that they stay on the screen."""
    title = Text.assemble((one_line(plan.name, 80), "bold"), f" ({plan.basis}): {one_line(words.size(plan))}\n")
    shown = (a for a in plan.assumptions if not a.name.startswith("costs.") or a.source == "override")
    assumed = ([a.name, words.assumed_value(a), words.origin(a)] for a in shown)  # the four costs have their own rows
    return Group(
        title,
        text_table(["assumption", "value", "from"], "<><", assumed),
        "",
        _laid_out({"Levers": list(_levers(plan)), **_four_costs(plan), **_headline(plan)}),
    )


def short_plan_view(plan: Plan) -> RenderableType:
    """Render only a plan's cost, time and notices."""
    return _laid_out(_headline(plan))


def ledger_view(lines: Iterable[TurnLine]) -> RenderableType:
    """Render the planned tokens of each call, turn by turn."""
    parts: list[RenderableType] = []
    for names, track in groupby(lines, key=lambda line: (line.arm, line.track)):
        heading = " ".join(filter(None, names)) or "One conversation"
        parts += [Text(f"{one_line(heading)}: tokens for each call", "bold")]
        parts += [text_table(words.LEDGER_HEADINGS, "><>>>>>>>", map(words.ledger_cells, track)), ""]
    return Group(*parts)


def _laid_out(sections: Sections) -> Table:
    rows = label_grid()
    for label, parts in sections.items():
        if parts:
            if rows.row_count:
                rows.add_row()
            rows.add_row(label, Group(*parts))
    return rows


def _headline(plan: Plan) -> Sections:
    wall, floor = map(words.time_or_unknown, (plan.wall_seconds, plan.floor_seconds))
    time = f"a guess of {wall}; floor {floor}" if words.is_a_guess(plan) else f"{wall} expected; floor {floor}"
    return {
        "Cost": [Text(words.bill(plan), "bold"), text_table(words.ROLE_HEADINGS, "<>>>>>>", words.role_rows(plan))],
        "Time": [Text("unknown" if plan.binding is None else time, "bold"), *map(one_line, words.time_sentences(plan))],
        "Notices": [Text(one_line(notice), "yellow") for notice in words.caveats(plan)],
    }


def _levers(plan: Plan) -> Iterator[RenderableType]:
    if plan.levers:
        listed = text_table(words.LEVER_HEADINGS, "<>>", ())
        for lever in plan.levers:
            change, *savings = map(one_line, words.lever_cells(lever))
            listed.add_row(Group(change, Padding.indent(Text(one_line(lever.catch), "dim"), 2)), *savings)
        yield listed


def _four_costs(plan: Plan) -> Sections:
    if not plan.costs:
        return {}
    sentences = words.cost_sentences(plan, plan.costs)
    sections: Sections = {label: [*map(one_line, lines)] for label, lines in sentences.items()}
    if plan.costs.cadence:
        sections["Month"].append(text_table(words.CADENCE_HEADINGS, "<>>><", words.cadence_rows(plan.costs)))
    return sections


def accuracy_view(accuracy: Accuracy) -> RenderableType:
    """Render how far the plans of past runs were from their ledgers."""
    head = Section("key", "Plans against ledgers", notes=_LEGEND if accuracy.cohorts else [_NOTHING_YET])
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
