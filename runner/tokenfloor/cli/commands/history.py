"""The commands about many runs: `runs`, `history` and `delete`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples
from tokenfloor.core.bounds import HISTORY_RUNS
from tokenfloor.core.errors import InputError

SuiteName = Annotated[
    str | None, typer.Option("--suite", metavar="NAME", help="Only runs of suites that match this name or pattern.")
]
WithLabel = Annotated[str | None, typer.Option("--label", metavar="TEXT", help="Only runs with this label or pattern.")]
OlderThan = Annotated[
    str | None, typer.Option(metavar="AGE", help="Only runs older than this, such as 12h, 30d or 8w.")
]
AllProjects = Annotated[bool, typer.Option("--all-projects", help="Include runs that were started in other projects.")]

app = typer.Typer()


@app.command(epilog=examples("runs", "runs --state failed --newer-than 7d", "runs --label nightly --limit 5"))
def runs(
    suite: SuiteName = None,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only runs in this state, such as running or failed.")
    ] = None,
    label: WithLabel = None,
    newer_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only runs newer than this, such as 12h, 30d or 8w.")
    ] = None,
    older_than: OlderThan = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="List at most this many runs.")] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first, with this project's before others."""
    from tokenfloor.app.lookup import all_runs, is_in_project
    from tokenfloor.app.run_filter import RunFilter, parse_age
    from tokenfloor.cli.summary import print_runs
    from tokenfloor.spec.project import this_project

    wanted = RunFilter(
        suite, state, label, parse_age(newer_than, "--newer-than"), parse_age(older_than, "--older-than")
    )
    every, project = all_runs(config_path, output.warn), this_project()
    chosen = sorted(wanted.of(every), key=lambda run: not is_in_project(run.manifest, project))[:limit]
    if_none = "No run matches." if every else "No runs yet. `tokenfloor demo` makes one, and needs no API key."
    own = sum(is_in_project(run.manifest, project) for run in chosen)
    print_runs([run.reported_summary() for run in chosen], as_json, if_none, others_from=own)


@app.command(epilog=examples("history", "history suite.yaml --label nightly --limit 60", "history --json"))
def history(
    suite: Annotated[
        str | None, typer.Argument(metavar="[SUITE]", help="A suite's file or name. By default, the one that ran last.")
    ] = None,
    label: WithLabel = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="How many of the latest runs to show.")] = HISTORY_RUNS,
    every_scenario: Annotated[bool, typer.Option("--all", help="Show the scenarios that always pass, too.")] = False,
    all_projects: AllProjects = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show the results of a suite's scenarios across its runs.

    It names those that are newly broken, always failing, flaky or no longer exercising a check.
    """
    from tokenfloor.app.history import build_history
    from tokenfloor.app.lookup import all_runs
    from tokenfloor.archive import Archive
    from tokenfloor.reports.history import history_lines
    from tokenfloor.spec.suite import load_suite

    costs = None
    if suite is not None and (suite.endswith((".yaml", ".yml")) or os.path.isfile(suite)):  # noqa: PTH113
        loaded = load_suite(Path(suite))
        suite, costs = loaded.name, loaded.costs
    archives = [run.rows for run in all_runs(config_path, output.warn) if isinstance(run.rows, Archive)]
    found = build_history(
        archives, suite, output.warn, limit=limit, label=label, all_projects=all_projects, costs=costs
    )
    if as_json:
        output.document(found.model_dump(mode="json"))
    else:
        output.lines(history_lines(found, every_scenario))


@app.command(epilog=examples("delete first-try latest", "delete --older-than 90d --label 'pr-*'"))
def delete(
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Run ids, or `latest`.")] = None,
    older_than: OlderThan = None,
    suite: SuiteName = None,
    label: WithLabel = None,
    all_projects: AllProjects = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --older-than, delete without asking.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Delete runs from disk and Redis, by name or by age.

    This cannot be undone. What they spent still counts towards monthly spend caps.
    """
    from tokenfloor.app.delete import delete_runs
    from tokenfloor.app.lookup import all_runs, is_in_project
    from tokenfloor.app.run_filter import RunFilter, parse_age
    from tokenfloor.cli.confirm import can_ask, says_yes
    from tokenfloor.reports.tables import runs_table
    from tokenfloor.reports.wording import counted
    from tokenfloor.spec.project import this_project

    if bool(names) == (older_than is not None):
        raise InputError("Name the runs to delete, or give --older-than, but not both.")
    if names and (suite is not None or label is not None or all_projects):
        raise InputError("--suite, --label and --all-projects go only with --older-than.")
    if label == "":  # as from a shell variable that is not set; it would match every run that has no label
        raise InputError("--label is empty, so nothing was deleted.")
    if not names:
        wanted, project = (
            RunFilter(suite, label=label, older_than=parse_age(older_than, "--older-than")),
            this_project(),
        )
        old = [run for run in wanted.of(all_runs(config_path, output.warn)) if run.folder]  # the rest are running
        old = [run for run in old if all_projects or is_in_project(run.manifest, project)]
        names = [run.name for run in old]
        if old and not yes:
            output.warn("\n".join(runs_table(run.summary for run in old)))
            if not can_ask():
                raise InputError(f"This would delete {counted(len(old), 'run')}. Add --yes to go ahead.")
            if not says_yes(f"Delete {counted(len(old), 'run')} permanently?"):
                raise InputError("Nothing was deleted.")
    deleted = delete_runs(names, config_path, output.warn)
    if as_json:
        output.document({"deleted": deleted})
    else:
        none = f"No stopped run{'' if all_projects else ' of this project'} matches, so nothing was deleted."
        output.lines([f"Deleted {run_id}." for run_id in deleted] or [none])
