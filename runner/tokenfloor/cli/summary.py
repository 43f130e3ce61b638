"""Prints a run's summary at the end of a command, with the command to type next."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from tokenfloor.app.lookup import archived_summary
from tokenfloor.archive import Archive, folder_of
from tokenfloor.cli import output
from tokenfloor.cli.baseline import finish_against
from tokenfloor.core.summary import Summary
from tokenfloor.reports.summary import summary_view
from tokenfloor.reports.tables import runs_table
from tokenfloor.reports.wording import command_to_show


def print_summary(summary: Summary, folder: Path | None, as_json: bool, next_command: str) -> None:
    if folder and summary.conversations.done and summary.state != "running" and not summary.headline:
        summary = archived_summary(Archive(folder))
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
    return command_to_show(run, first)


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
    if summary.remedy in ("change_suite", "change_graders"):
        only_grades = summary.remedy == "change_graders" or summary.judged_from
        command = _judge_again(summary, with_config) if only_grades else _new_run(with_config, submitted)
        return f"{shlex.join(command)}  # after you change the suite as the error says"
    if summary.remedy == "add_price":
        return f"{shlex.join(_new_run(with_config, submitted))}  # after you add that price to the config"
    verb = "watch" if summary.state == "running" else "resume"
    words = ["tokenfloor", verb, summary.run_id, *with_config]
    if submitted and verb == "resume":
        words.append("--submit")
    if summary.remedy == "resume_with_yes":
        words.append("--yes")
    return shlex.join(words + (["--max-cost", "USD"] if summary.state == "capped" else []))


def _judge_again(summary: Summary, with_config: list[str]) -> list[str]:
    """The command that grades a run's conversations again, without playing them again."""
    source = summary.run_id if summary.state == "finished" else summary.judged_from or ""
    files = (word for word in _command_as_typed() if word.endswith((".yaml", ".yml")) and word not in with_config)
    return ["tokenfloor", "judge", source, "--suite", next(files, "SUITE"), *with_config]


def _new_run(with_config: list[str], submitted: bool) -> list[str]:
    return ["tokenfloor", *(_command_as_typed() or ["submit" if submitted else "run", "SUITE", *with_config])]


def _command_as_typed() -> list[str]:
    """This process's `run` or `submit` command, with any cap that it had, and without its id, which is now in use."""
    words = sys.argv[1:] if sys.argv[1:2] in (["run"], ["submit"]) else []
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if "--id" not in (before, word.partition("=")[0])]
