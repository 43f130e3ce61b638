"""Terminal output of `plan`."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenfloor.core.plan import Plan, TurnLine
from tokenfloor.reports import plan_wording as words
from tokenfloor.reports.terminal import label_grid, text_table
from tokenfloor.reports.wording import one_line

Sections = dict[str, list[RenderableType]]


def plan_view(plan: Plan) -> RenderableType:
    """Render a whole plan. The cost and the time come last, so that they stay on the screen."""
    title = Text.assemble((one_line(plan.name, 80), "bold"), f" ({plan.basis}): {one_line(words.size(plan))}\n")
    shown = (a for a in plan.assumptions if not a.name.startswith("costs.") or a.source == "override")
    assumed = ([a.name, words.assumed_value(a), words.origin(a)] for a in shown)  # the four costs have their own rows
    return Group(
        title,
        text_table(["assumption", "value", "from"], "<><", assumed),
        "",
        _laid_out({"What if": list(_levers(plan)), **_four_costs(plan), **_headline(plan)}),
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
        "Cost": [
            Text(words.cost_in_words(plan), "bold"),
            text_table(words.ROLE_HEADINGS, "<>>>>>>", words.role_rows(plan)),
        ],
        "Time": [Text("unknown" if plan.binding is None else time, "bold"), *map(one_line, words.time_sentences(plan))],
        "Probe": [*map(one_line, words.probe_sentences(plan.probe))] if plan.probe else [],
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
