"""Renders a report for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenfloor.analysis import TurnPoint
from tokenfloor.reports.compare import verdicts_view
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, headline_notes
from tokenfloor.reports.sections import graded_by_turn, report_sections
from tokenfloor.reports.summary import gate_view, problems_view, title_view
from tokenfloor.reports.terminal import label_grid
from tokenfloor.reports.wording import one_line

_SCORE_BAR, _BROKEN_BAR = 10, 10


def report_view(report: Report) -> RenderableType:
    """Render a whole report. The result comes last, so that it stays on the screen."""
    summary = report.run.summary
    closing = label_grid()
    closing.add_row("Results", Group(*(Text(one_line(str(note))) for note in headline_notes(report))))
    if report.comparisons:
        closing.add_row("Verdict", verdicts_view(report.comparisons))
    closing.add_row("Gate", gate_view(summary))
    sections = [
        _with_bars(section, report) if section.key == "turns" else section for section in report_sections(report)
    ]
    return Group(title_view(summary), *problems_view(summary.problems), sections_view(sections), "", closing)


def sections_view(sections: Iterable[Section]) -> RenderableType:
    parts: list[RenderableType] = []
    for section in sections:
        if body := list(_body(section)):
            parts += [Text(section.title, "bold"), Padding(Group(*body), (0, 0, 0, 2), expand=False), ""]
    return Group(*parts[:-1])


def _body(section: Section) -> Iterator[RenderableType]:
    for index, grid in enumerate(section.grids):
        yield from [""] * bool(index)
        if grid.caption:
            yield Text(one_line(grid.caption))
        yield _table(grid)
    for note in section.notes:
        yield Text(one_line(str(note), 1000), "yellow" if note.warns else "")


def _table(grid: Grid) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, heading in enumerate(grid.headings):
        table.add_column(one_line(heading, 100), justify="right" if index and heading else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*(one_line(cell, 100) for cell in row.cells), style="bold" if row.strong else "")
    return table


def _with_bars(section: Section, report: Report) -> Section:
    """Add a text bar beside each score and each share of broken checks, in place of the plot."""
    arms = graded_by_turn(report)
    grids = []
    for grid, arm in zip(section.grids, arms, strict=True):
        rows = [Row(_barred(r.cells, point), strong=r.strong) for r, point in zip(grid.rows, arm.turns, strict=True)]
        grids.append(Grid(("turn", "of", *grid.headings[2:3], "", *grid.headings[3:], ""), rows, grid.caption))
    points = [point for arm in arms for point in arm.turns]
    legend = ["A bar of # shows the mean score."] * any(point.score for point in points)
    legend += ["A bar of x shows the share of conversations that broke a check at that turn."] * any(
        point.broken and point.breaches for point in points
    )
    return Section(section.key, section.title, grids, [*map(Note, legend), *section.notes])


def _barred(cells: Sequence[str], point: TurnPoint) -> tuple[str, ...]:
    score = "#" * round(point.score.value / 5 * _SCORE_BAR) if point.score else ""
    broken = "x" * max(1, round(point.broken.value * _BROKEN_BAR)) if point.broken and point.breaches else ""
    return *cells[:3], score, *cells[3:], broken
