"""Writes the commands' output. A closed pipe changes neither what a command does nor its exit status."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from tokenfloor.reports.wording import escape_controls

if TYPE_CHECKING:
    from rich.console import RenderableType

_document_begun = False


def say(text: str) -> None:
    """Print text on standard output, with control characters escaped."""
    lines(map(escape_controls, text.splitlines()))


def warn(text: str) -> None:
    """Print text on standard error, with control characters escaped."""
    _write(sys.stderr, (f"{escape_controls(line)}\n" for line in text.splitlines()))


def lines(each: Iterable[str]) -> None:
    _write(sys.stdout, (f"{line}\n" for line in each))


def show(view: "RenderableType") -> None:
    from tokenfloor.reports.terminal import render_lines

    lines(render_lines(view, sys.stdout))


def document(value: Any) -> None:
    """Print the command's one JSON document."""
    global _document_begun
    _document_begun = True
    lines([json.dumps(value, indent=2)])


def document_of_rows(rows: Iterable[Any]) -> None:
    """Print a JSON list a row at a time. If an error interrupts the rows, the list is still closed."""

    def parts() -> Iterator[str]:
        global _document_begun
        for row in rows:
            yield f"{',' if _document_begun else '['}\n{json.dumps(row)}"
            _document_begun = True

    try:
        _write(sys.stdout, parts())
    finally:
        if _document_begun:
            lines(["", "]"])
    if not _document_begun:
        document([])


def document_of_error(message: str, exit_status: int) -> None:
    """Print an error as JSON, unless the command has already begun its document."""
    if not _document_begun:
        document({"error": message, "exit_status": exit_status})


def discard(stream: TextIO) -> None:
    """Redirect a closed stream to the null device, so that Python's flush at exit does not fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _write(stream: TextIO, parts: Iterable[str]) -> None:
    try:
        stream.writelines(parts)
        stream.flush()
    except BrokenPipeError:
        discard(stream)
