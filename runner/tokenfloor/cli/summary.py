"""Prints a run's summary at the end of a command, with the command to type next."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from tokenfloor.archive import folder_of
from tokenfloor.cli import output
from tokenfloor.core.summary import Summary
from tokenfloor.reports.summary import summary_view
from tokenfloor.reports.tables import runs_table


def print_summary(summary: Summary, folder: Path | None, as_json: bool, next_command: str) -> None:
    if as_json:
        output.document(summary.model_dump(mode="json") | {"archive": folder and str(folder)})
    else:
        output.show(summary_view(summary, folder, next_command))


def print_runs(summaries: Sequence[Summary], as_json: bool, if_none: str) -> None:
    if as_json:
        output.document_of_rows(summary.model_dump(mode="json", exclude={"problems"}) for summary in summaries)
    else:
        output.lines(runs_table(summaries) if summaries else [if_none])


def finish(summary: Summary, config: Path | None, as_json: bool, submitted: bool = False) -> NoReturn:
    """Print the summary, and exit as the run did."""
    folder = folder_of(summary.run_id)
    print_summary(summary, folder if folder.exists() else None, as_json, next_command(summary, config, submitted))
    raise typer.Exit(summary.exit_status)


def next_command(summary: Summary, config: Path | None, submitted: bool, name: str | None = None) -> str:
    """Suggest the command to type next. `name` is what the user called the run, which may be a folder."""
    if summary.complete:
        return shlex.join(["tokenfloor", "report", name or summary.run_id])
    verb = "watch" if summary.state == "running" else "resume"
    words = ["tokenfloor", verb, summary.run_id, *(["--config", str(config)] if config else [])]
    if submitted and verb == "resume":
        words.append("--submit")
    return shlex.join(words + (["--max-cost", "USD"] if summary.state == "capped" else []))
