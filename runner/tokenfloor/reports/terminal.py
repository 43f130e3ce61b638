"""Laying views out for a terminal, or for a file."""

from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table

WIDEST_READABLE = 110
UNWRAPPED = 2000


def console_for(stream: TextIO) -> Console:
    """No string is read as markup."""
    return Console(file=stream, markup=False, emoji=False, highlight=False)


def rendered(view: RenderableType, stream: TextIO) -> list[str]:
    """In a file or a pipe, lines stay whole, so that they can be searched."""
    console = console_for(stream)
    console.width = min(console.width, WIDEST_READABLE) if stream.isatty() else UNWRAPPED
    with console.capture() as captured:
        console.print(view, crop=False)
    return [line.rstrip() for line in captured.get().splitlines()]


def labelled() -> Table:
    """Rows of a label and what it labels."""
    rows = Table.grid(padding=(0, 1))
    rows.add_column(style="bold", width=9, no_wrap=True)
    rows.add_column(overflow="fold")
    return rows
