"""Helpers for laying out terminal output with rich."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table

from tokenfloor.reports.wording import one_line

WIDEST_READABLE = 110
UNWRAPPED = 2000


def console_for(stream: TextIO) -> Console:
    """Return a console that reads no string as markup."""
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def render_lines(view: RenderableType, stream: TextIO) -> list[str]:
    """Render a view as lines. They are not wrapped for a file or a pipe, so that they can be searched."""
    console = console_for(stream)
    console.width = min(console.width, WIDEST_READABLE) if stream.isatty() else UNWRAPPED
    with console.capture() as captured:
        console.print(view, crop=False)
    return [line.rstrip() for line in captured.get().splitlines()]


def label_grid() -> Table:
    """Return an empty grid of two columns: a bold label, and its content."""
    rows = Table.grid(padding=(0, 1))
    rows.add_column(style="bold", width=9, no_wrap=True)
    rows.add_column(overflow="fold")
    return rows


def text_table(headings: Sequence[str], sides: str, rows: Iterable[Sequence[str]]) -> Table:
    """Return a table of plain text. `sides` has "<" or ">" for each column's alignment."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for heading, side in zip(headings, sides, strict=True):
        grid.add_column(heading, justify="left" if side == "<" else "right", no_wrap=side == ">", overflow="fold")
    for row in rows:
        grid.add_row(*map(one_line, row))
    return grid
