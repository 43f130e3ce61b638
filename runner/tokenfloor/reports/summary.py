"""The closing summary. The result comes last, where a long one leaves it on the screen."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenfloor.core.summary import Calls, Summary
from tokenfloor.reports.pace import head_start, time_against_floor, what_bound
from tokenfloor.reports.problems import problems_view
from tokenfloor.reports.progress import time_left
from tokenfloor.reports.screen import labelled
from tokenfloor.reports.wording import counted, dollars, inert, one_line, percent


def summary_view(summary: Summary, folder: Path | None, next_command: str) -> RenderableType:
    sections: dict[str, list[RenderableType]] = {
        "Results": list(_results(summary)),
        "Cost": list(_cost(summary)),
        "Time": list(filter(None, _time(summary))),
        "Notices": [Text(one_line(notice), "yellow") for notice in summary.notices],
        "Gate": list(_gate(summary)),
    }
    rows = labelled()
    for label, parts in sections.items():
        if parts:
            rows.add_row(label, Group(*parts))
            rows.add_row()
    title = Text.assemble((summary.run_id, "bold"), f" (suite {one_line(summary.suite, 80)}): {summary.state}\n")
    ending = [_whole_line("Archive", str(folder))] if folder else []
    if summary.state != "running" and not summary.complete:
        ending.append(_whole_line("Next", next_command))
    return Group(title, *problems_view(summary.problems), rows, *ending)


def _whole_line(label: str, text: str) -> Text:
    """Left for the terminal to wrap, so that it can be copied."""
    return Text.assemble((f"{label:<10}", "bold"), inert(text), overflow="ignore", no_wrap=True)


def _results(summary: Summary) -> Iterator[str]:
    counts, scores = summary.conversations, summary.scores
    graded = counts.passed + counts.failed
    rate = f"{counts.passed:,} of {graded:,} passed ({percent(counts.passed, graded)})" if graded else "none graded"
    parts = [rate, f"{counts.failed:,} failed", f"{counts.errored:,} errored"]
    if counts.done < counts.total:
        parts.append(f"{counts.total - counts.done:,} unfinished")
    if scores.scored or scores.unscored:
        parts.append(f"{counted(scores.unscored, 'turn')} unscored")
    yield ", ".join(parts)
    if scores.mean is not None:
        yield f"Mean score {scores.mean:.2f} of 5, over {counted(scores.scored, 'turn')}."
    if summary.checks_not_exercised:
        yield f"{counted(summary.checks_not_exercised, 'check')} not exercised: the tool was never called."


def _cost(summary: Summary) -> Iterator[RenderableType]:
    if summary.roles:
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column("role")
        for heading in ("cost", "calls", "tokens in", "of them cached", "tokens out"):
            table.add_column(heading, justify="right", overflow="fold")
        for role, spend in summary.roles.items():
            table.add_row(role, *_figures(spend.cost_usd, spend))
        if summary.tools.calls:
            table.add_row("tools", dollars(summary.tools.cost_usd))
        if len(summary.roles) > 1 or summary.tools.calls:
            table.add_row("all", *_figures(summary.cost_usd, summary.usage), style="bold")
        yield table
        if summary.cost_usd is None:
            yield "A model has no known price. Give it a `price` in the config."
    else:
        yield "No call was answered."
    if summary.tools.calls or summary.tools.replayed:
        yield f"Tool calls: {summary.tools.calls:,} live, {summary.tools.replayed:,} from cassettes."
    attempts = summary.attempts
    if attempts.refused or attempts.errors:
        yield f"Other attempts: {attempts.refused:,} refused (429), {attempts.errors:,} met another error."
    if attempts.unconfirmed:
        unconfirmed = counted(attempts.unconfirmed, "unconfirmed attempt")
        yield Text(f"{unconfirmed}, sent and never answered, may be billed on top of this.", "yellow")


def _figures(cost: Decimal | None, used: Calls) -> list[str]:
    counts = (used.calls, used.input_tokens, used.cache_read_tokens, used.output_tokens)
    return [dollars(cost), *(f"{count:,}" for count in counts)]


def _time(summary: Summary) -> list[str]:
    clock = ", ".join(filter(None, [time_against_floor(summary), time_left(summary)]))
    return [f"{clock}.", head_start(summary), what_bound(summary)]


def _gate(summary: Summary) -> Iterator[RenderableType]:
    if summary.gate is None:
        word = "Still running" if summary.state == "running" else "Incomplete"
        reason = one_line(_why_incomplete(summary), 1000)
        yield Text.assemble((word, "bold yellow"), f": {reason}" if reason else "")
    elif summary.gate.passed:
        counts = summary.conversations
        lenient = ": the suite's gate allows for those that did not pass" if counts.passed < counts.total else ""
        yield Text.assemble(("Passed", "bold green"), lenient)
    else:
        yield Text.assemble(("Failed", "bold red"), ": ", "; ".join(map(one_line, summary.gate.reasons)))


def _why_incomplete(summary: Summary) -> str:
    if summary.reason or summary.state == "running":
        return summary.reason
    if summary.state == "finished":
        return f"{counted(summary.conversations.errored, 'conversation')} errored, so the gate cannot decide"
    return f"the run was {summary.state}"
