"""A run's failures and errors, grouped by reason."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from tokenfloor.core.summary import Problem
from tokenfloor.reports.wording import counted, inert, one_line

MOST_GROUPS = 20
MOST_NAMES = 12
MOST_REASONS = 4
MOST_TRACEBACK_LINES = 8


def problems_view(problems: Sequence[Problem]) -> Iterator[RenderableType]:
    for status, colour in (("failed", "red"), ("errored", "yellow")):
        groups: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for problem in problems:
            if problem.status == status:
                groups[problem.reasons].append(problem.conversation)
        if groups:
            yield Text(status.capitalize(), f"bold {colour}")
            yield from _groups(sorted(groups.items(), key=lambda group: -len(group[1])), colour)
            yield Text()


def _groups(groups: Sequence[tuple[tuple[str, ...], list[str]]], colour: str) -> Iterator[RenderableType]:
    told = set[str]()
    for reasons, names in groups[:MOST_GROUPS]:
        yield _indented(2, _names(names), colour)
        for reason in reasons[:MOST_REASONS]:
            yield from _reason(reason, again=reason in told)
            told.add(reason)
        if len(reasons) > MOST_REASONS:
            yield _indented(4, f"and {counted(len(reasons) - MOST_REASONS, 'more reason')}", "dim")
    if rest := [name for _, names in groups[MOST_GROUPS:] for name in names]:
        yield _indented(2, _names(rest), colour)
        yield _indented(4, "for other reasons", "dim")
    if rest or any(len(names) > MOST_NAMES or len(reasons) > MOST_REASONS for reasons, names in groups):
        yield _indented(2, "`tokenfloor status RUN --json` has every name and reason.", "dim")


def _reason(reason: str, again: bool) -> Iterator[RenderableType]:
    """Further lines are a traceback or a program's stderr, whose end says the most. The bar marks them as quoted."""
    first, *rest = [line for line in reason.splitlines() if line.strip()] or [""]
    yield _indented(4, one_line(first))
    if rest and again:
        rest = ["(as above)"]
    elif len(rest) > MOST_TRACEBACK_LINES:
        rest = [f"({counted(len(rest) - MOST_TRACEBACK_LINES, 'earlier line')})", *rest[-MOST_TRACEBACK_LINES:]]
    for line in rest:
        yield _indented(4, f"| {inert(line.expandtabs(4)[:400])}", "dim")


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(one_line(name, 100) for name in names[:MOST_NAMES]) + more


def _indented(columns: int, text: str, style: str = "") -> Padding:
    return Padding(Text(text, style), (0, 0, 0, columns), expand=False)
