"""Formats a suite's history: as lines for the terminal, and as the text that the page shows."""

from collections.abc import Iterator, Sequence
from datetime import UTC

from tokenfloor.core.history import ArmResult, Cell, FindingKind, History, Month, PastRun
from tokenfloor.reports.tables import aligned, commit_in_words
from tokenfloor.reports.wording import command_to_show, counted, dollars, duration, escape_controls, one_line, share

MAX_FINDINGS = 20  # of each kind
MAX_ROWS = 50

FINDING_TITLES: dict[FindingKind, str] = {
    "newly_broken": "Newly broken",
    "always_failing": "Always failing",
    "flaky": "Flaky",
    "not_exercised": "No longer exercising a check",
    "never_exercised": "Never seen to exercise a check",
}
MARKS = {
    ".": "passed",
    "o": "passed, with a check not exercised",
    "F": "failed",
    "~": "repeats disagreed",
    "E": "errored",
    "=": "reused or judged again",
    "-": "no result",
}
RUN_HEADINGS = ("run", "started (UTC)", "commit", "label", "pass rate", "errored", "cost", "time", "note")


def history_lines(history: History, every_scenario: bool = False) -> Iterator[str]:
    """Write the runs, the grid, the findings and the month. The findings come late, to stay on the screen."""
    earlier = f"; --limit adds the {history.earlier_runs:,} before them" if history.earlier_runs else ""
    yield f"{one_line(history.suite)}: {counted(len(history.runs), 'run')}, oldest first{earlier}"
    yield ""
    rows = (
        ["" if line else str(number), *cells]
        for number, run in enumerate(history.runs, 1)
        for line, cells in enumerate(run_rows(run))
    )
    yield from aligned(("#", *RUN_HEADINGS), "><<<<>>>><", rows, drop_empty=True)
    yield from _grid(history, every_scenario)
    yield from _findings(history, every_scenario)
    yield from ("", month_in_words(history.month))
    if history.other_suites:
        yield f"Other suites: {one_line(', '.join(history.other_suites))}"
    if command := _show_command(history):
        yield f"Next: {escape_controls(command)}"


def run_rows(run: PastRun) -> list[list[str]]:
    """Return a row of cells for each arm. Only the first has what belongs to the whole run."""
    first, *others = run.arms
    started = f"{run.created_at.astimezone(UTC):%Y-%m-%d %H:%M}"
    about = [run.run_id, started, commit_in_words(run.git_commit, run.git_dirty), run.label or ""]
    return [
        [*about, *_arm_cells(first), dollars(run.cost_usd), duration(run.wall_seconds), _note(run)],
        *(["", "", "", "", *_arm_cells(arm), "", "", ""] for arm in others),
    ]


def mark_of(cell: Cell | None) -> str:
    """Return the character of MARKS that stands for a cell."""
    if cell is None or not cell.passed + cell.failed + cell.errored:
        return "-"
    if not cell.played:
        return "="
    if cell.failed:
        return "~" if cell.passed else "F"
    return "E" if not cell.passed else "o" if cell.not_exercised else "."


def month_in_words(month: Month) -> str:
    spent = (
        f"This month, to day {month.day} of {month.days}: {dollars(month.spent_usd)} in {counted(month.runs, 'run')}"
    )
    if month.unpriced_runs:
        spent += f", leaving out the unknown cost of {month.unpriced_runs:,}"
    if month.planned_runs is None:
        return f"{spent}. To compare that with a plan, add costs.cadence to the suite."
    planned = "an unknown cost" if month.planned_usd is None else dollars(month.planned_usd)
    runs = f"{month.planned_runs:,g} run{'' if month.planned_runs == 1 else 's'}"
    return f"{spent}. Planned for the whole month: {planned} in {runs}."


def _arm_cells(arm: ArmResult) -> list[str]:
    graded = arm.passed + arm.failed
    rate = "none graded" if arm.pass_rate is None else f"{arm.passed:,}/{graded:,} ({share(arm.pass_rate)})"
    return [f"{arm.arm}: {rate}" if arm.arm else rate, f"{arm.errored:,}"]


def _note(run: PastRun) -> str:
    kind = {"whole": "", "partial": "part of the suite", "unfinished": run.state, "rejudged": "judged again"}[run.kind]
    notes = (kind, f"with {run.model}" if run.model else "", f"{run.reused:,} reused" if run.reused else "")
    return ", ".join(filter(None, notes))


def _grid(history: History, every_scenario: bool) -> Iterator[str]:
    rows = history.scenarios if every_scenario else [row for row in history.scenarios if row.has_trouble][:MAX_ROWS]
    if rows:
        marks = ((one_line(row.name, 60), "".join(map(mark_of, row.cells))) for row in rows)
        yield ""
        yield from aligned(("scenario", _ruler(len(history.runs))), "<<", marks)
        used = {mark_of(cell) for row in rows for cell in row.cells}
        yield "   ".join(f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in used)
    if hidden := len(history.scenarios) - len(rows):
        without_failure = "" if len(rows) == MAX_ROWS else " with no failure or error"
        yield from [""] * (not rows)
        yield f"--all adds {counted(hidden, 'scenario')}{without_failure} to the grid."


def _ruler(runs: int) -> str:
    """Number the grid's first column and every fifth, with each number starting at its column."""
    return "1___" + "".join(f"{number:_<5}" for number in range(5, runs + 1, 5)).rstrip("_") if runs >= 5 else "1"


def _findings(history: History, every_scenario: bool) -> Iterator[str]:
    for kind, title in FINDING_TITLES.items():
        found = [(row, each) for row in history.scenarios for each in row.findings if each.kind == kind]
        shown = found if every_scenario else found[:MAX_FINDINGS]
        if found:
            yield from ("", title)
        yield from (f"  {one_line(row.name, 100)}: {one_line(each.evidence)}" for row, each in shown)
        if len(found) > len(shown):
            yield f"  and {len(found) - len(shown):,} more, which --all lists"
    if not any(row.findings for row in history.scenarios):
        yield from ("", nothing_found(history.runs))


def nothing_found(runs: Sequence[PastRun]) -> str:
    if len(runs) < 2:
        return "It takes two runs to tell whether a scenario is newly broken or always failing."
    return "No scenario is newly broken, always failing, flaky or no longer exercising a check."


def _show_command(history: History) -> str:
    """The command that prints a conversation of the first finding."""
    first = next((finding for row in history.scenarios for finding in row.findings), None)
    return command_to_show(first.run_id, first.conversation) if first else ""
