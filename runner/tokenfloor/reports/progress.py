"""Shows a run's progress on standard error: redrawn on a terminal, and a line at a time elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import get_args

from rich.console import Group, RenderableType
from rich.control import Control
from rich.live_render import LiveRender
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tokenfloor.core.summary import Allowance, Delay, Summary
from tokenfloor.reports.terminal import console_for, label_grid
from tokenfloor.reports.wording import (
    bottleneck_in_words,
    counted,
    dollars,
    limit_in_words,
    one_line,
    time_against_floor,
    time_left,
)

BAR_WIDTH = 20


class LineProgress:
    """Prints progress as plain lines, for logs and pipes."""

    interval_seconds = 5.0

    def show(self, summary: Summary) -> None:
        self.say(progress_line(summary))

    def say(self, text: str) -> None:
        _write(f"{one_line(text, 1000)}\n")


class TerminalProgress:
    """Redraws progress in place. Unlike rich's Live it never hides the cursor, which a killed run cannot restore."""

    interval_seconds = 0.5

    def __init__(self) -> None:
        self._console = console_for(sys.stderr)
        self._drawn: LiveRender | None = None

    def show(self, summary: Summary) -> None:
        self._replace(LiveRender(progress_view(summary)))

    def say(self, text: str) -> None:
        self._replace(None, Text(one_line(text, 1000)))

    def close(self) -> None:
        self._replace(None)

    def _replace(self, drawn: LiveRender | None, *lasting: Text) -> None:
        erase = self._drawn.position_cursor() if self._drawn else Control()
        self._drawn = drawn
        with suppress(OSError), self._console.capture() as captured:
            self._console.print(Group(erase, *lasting, *([drawn] if drawn else [])), end="")
        _write(captured.get())


@contextmanager
def progress_display() -> Iterator[LineProgress | TerminalProgress]:
    """Provide the progress display that suits standard error."""
    if not sys.stderr.isatty() or console_for(sys.stderr).is_dumb_terminal:
        yield LineProgress()
        return
    panel = TerminalProgress()
    try:
        yield panel
    finally:
        panel.close()


def _write(text: str) -> None:
    with suppress(OSError):  # a run outlives whoever was watching it
        sys.stderr.write(text)
        sys.stderr.flush()


def progress_line(summary: Summary) -> str:
    fullest, counts = _most_saturated(summary), summary.conversations
    parts = [
        "" if summary.proxy else f"{counts.done:,}/{counts.total:,} done ({_counts(summary)})",
        _spend(summary),
        f"saturation {fullest.saturation:.0%}" if fullest else "",
        time_against_floor(summary),
        time_left(summary),
        summary.reason or _delay(summary),
    ]
    return f"{summary.run_id}: {'; '.join(filter(None, parts))}"


def progress_view(summary: Summary) -> RenderableType:
    counts, rows = summary.conversations, label_grid()
    rows.add_row("Run", one_line(summary.run_id))
    if not summary.proxy:
        done = f"{counts.done:,} of {counts.total:,} conversations done"
        rows.add_row("Progress", _bar(summary.progress, "green", done))
        rows.add_row("", _counts(summary))
    if fullest := _most_saturated(summary):
        rows.add_row("Limit", _bar(fullest.saturation or 0, "cyan", "saturated"))
        rows.add_row("", limit_in_words(fullest))
    rows.add_row("Spend", _spend(summary))
    rows.add_row("Time", ", ".join(filter(None, [time_against_floor(summary), time_left(summary)])))
    if summary.pace.cause:
        rows.add_row("Pace", Text(one_line(bottleneck_in_words(summary)), "yellow" if _delay(summary) else ""))
    if summary.reason:
        rows.add_row("Waiting", Text(one_line(summary.reason), "yellow"))
    return rows


def _delay(summary: Summary) -> str:
    """Say what is holding the run up, if anything beyond its own pace is."""
    return bottleneck_in_words(summary) if summary.pace.cause in get_args(Delay) else ""


def _bar(share: float, colour: str, caption: str) -> Table:
    line = Table.grid(padding=(0, 1))
    line.add_column(width=BAR_WIDTH)
    bar = ProgressBar(1, share, BAR_WIDTH, complete_style=colour, finished_style=colour)
    line.add_row(bar, f"{int(share * 100):>3}%", caption)
    return line


def _counts(summary: Summary) -> str:
    counts = summary.conversations
    if len(summary.arms) > 1:  # a count of passes over all arms would describe none of them
        return f"{counts.errored:,} errored, {counts.playing:,} playing"
    return f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.errored:,} errored, {counts.playing:,} playing"


def _spend(summary: Summary) -> str:
    cost = "cost unknown" if summary.cost_usd is None else dollars(summary.cost_usd)
    refused = f", {summary.attempts.refused:,} refused" if summary.attempts.refused else ""
    return f"{cost} for {counted(summary.usage.calls, 'call')}{refused}"


def _most_saturated(summary: Summary) -> Allowance | None:
    measured = [allowance for allowance in summary.allowances if allowance.saturation is not None]
    return max(measured, key=lambda allowance: allowance.saturation or 0, default=None)
