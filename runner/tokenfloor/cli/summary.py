"""Prints a run's summary at the end of a command, with the command to type next."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from tokenfloor.archive import folder_of
from tokenfloor.cli import output
from tokenfloor.cli.baseline import finish_against
from tokenfloor.core.errors import CAP_WOULD_NOT_HOLD
from tokenfloor.core.summary import Summary
from tokenfloor.reports.summary import summary_view
from tokenfloor.reports.tables import runs_table
from tokenfloor.runs.consent import is_overrun
from tokenfloor.runs.repeated_errors import SAME_ERROR, suite_must_change


def print_summary(summary: Summary, folder: Path | None, as_json: bool, next_command: str) -> None:
    if as_json:
        output.document(summary.model_dump(mode="json") | {"archive": folder and str(folder)})
    else:
        output.show(summary_view(summary, folder, next_command, _show_command(summary, folder)))


def _show_command(summary: Summary, folder: Path | None) -> str:
    """The command that prints the run's first failure, or else its first error."""
    if not summary.problems:
        return ""
    first = min(summary.problems, key=lambda problem: problem.status != "failed").conversation
    run = summary.run_id if folder in (None, folder_of(summary.run_id)) else str(folder)
    return shlex.join(["tokenfloor", "show", run, *["--"] * first.startswith("-"), first])


def print_runs(summaries: Sequence[Summary], as_json: bool, if_none: str, others_from: int | None = None) -> None:
    """Print a list of runs. Those from the place `others_from` on are other projects'."""
    if as_json:
        output.document_of_rows(summary.model_dump(mode="json", exclude={"problems"}) for summary in summaries)
    else:
        lines = list(runs_table(summaries)) if summaries else [if_none]
        if others_from is not None and others_from < len(summaries):
            lines.insert(1 + others_from, "Other projects:")
        output.lines(lines)


def finish(summary: Summary, config: Path | None, as_json: bool, submitted: bool = False) -> NoReturn:
    """Print the summary, and exit as the run did."""
    folder = folder_of(summary.run_id)
    if summary.rounds and summary.state == "finished" and folder.exists():
        finish_against(summary, folder, as_json, next_command(summary, config, submitted))
    print_summary(summary, folder if folder.exists() else None, as_json, next_command(summary, config, submitted))
    raise typer.Exit(summary.exit_status)


def next_command(summary: Summary, config: Path | None, submitted: bool, name: str | None = None) -> str:
    """Suggest the command to type next. `name` is what the user called the run, which may be a folder."""
    with_config = ["--config", str(config)] if config else []
    if summary.proxy:
        return shlex.join(["tokenfloor", "ledger", name or summary.run_id, *with_config])
    if summary.complete:
        return shlex.join(["tokenfloor", "report", name or summary.run_id])
    if cure := _after_changing_the_suite(summary, with_config, submitted):
        return f"{shlex.join(cure)}  # once the suite is changed as the error says"
    if summary.state == "stopped" and CAP_WOULD_NOT_HOLD in summary.reason:  # a run keeps the prices it began with
        return f"{shlex.join(_new_run(with_config, submitted))}  # once the config has that price"
    verb = "watch" if summary.state == "running" else "resume"
    words = ["tokenfloor", verb, summary.run_id, *with_config]
    if submitted and verb == "resume":
        words.append("--submit")
    if summary.state == "stopped" and is_overrun(summary.reason):
        words.append("--yes")
    return shlex.join(words + (["--max-cost", "USD"] if summary.state == "capped" else []))


def _after_changing_the_suite(summary: Summary, with_config: list[str], submitted: bool) -> list[str] | None:
    """The command for a run whose errors `resume` would pay for again, since it keeps the suite as it was."""
    if summary.state == "stopped" and SAME_ERROR in summary.reason:
        errors, every_time = [summary.reason], True
    elif summary.state == "finished":
        errors = [reason for problem in summary.problems if problem.status == "errored" for reason in problem.reasons]
        every_time = not summary.conversations.passed + summary.conversations.failed
    else:
        return None
    if not errors or not all(suite_must_change(error, every_time) for error in errors):
        return None
    typed = _command_as_typed()
    of_graders = summary.state == "finished" and all(error.startswith(("no verdict", "no score")) for error in errors)
    if of_graders or summary.judged_from:  # the conversations need not be played again
        source = summary.run_id if summary.state == "finished" else summary.judged_from or ""
        suite = next((word for word in typed if word.endswith((".yaml", ".yml")) and word not in with_config), "SUITE")
        return ["tokenfloor", "judge", source, "--suite", suite, *with_config]
    if not every_time:  # a new run would pay again for all that were graded
        return None
    return _new_run(with_config, submitted)


def _new_run(with_config: list[str], submitted: bool) -> list[str]:
    return ["tokenfloor", *(_command_as_typed() or ["submit" if submitted else "run", "SUITE", *with_config])]


def _command_as_typed() -> list[str]:
    """This process's `run` or `submit` command, with any cap that it had, and without its id, which is now in use."""
    words = sys.argv[1:] if sys.argv[1:2] in (["run"], ["submit"]) else []
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if "--id" not in (before, word.partition("=")[0])]
