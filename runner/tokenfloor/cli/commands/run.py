"""`run` and `resume`."""

from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli.metrics_port import MetricsPort, metrics_served
from tokenfloor.cli.options import (
    DEFAULT_WORKERS,
    AsJson,
    ConfigPath,
    NewId,
    Only,
    Priority,
    Repeats,
    Tags,
    Workers,
    examples,
)

app = typer.Typer()


@app.command(epilog=examples("run suite.yaml", "run suite.yaml --id nightly --tag refunds --repeats 5 --json"))
def run(
    suite_path: Annotated[Path, typer.Argument(metavar="SUITE", help="The suite's YAML file.")],
    run_id: NewId = None,
    workers: Workers = DEFAULT_WORKERS,
    repeats: Repeats = None,
    tags: Tags = None,
    only: Only = None,
    cassettes: Annotated[
        str | None, typer.Option(metavar="MODE", help="For tools: replay, record, record_missing or live.")
    ] = None,
    priority: Priority = 0,
    metrics_port: MetricsPort = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Run a suite, show its progress, and report.

    Ctrl-C stops it, and `tokenfloor resume` goes on from there.
    """
    from tokenfloor.cli.closing import print_summary, resume_command
    from tokenfloor.local.drive import run_suite
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.archive import folder_of
    from tokenfloor.runs.submit import new_run_id
    from tokenfloor.spec.config import load_config
    from tokenfloor.spec.suite import load_suite, select
    from tokenfloor.spec.tools import as_run

    config = load_config(config_path)
    suite = select(load_suite(suite_path, config), tags or [], only or [], repeats)
    command = ["tokenfloor", "run", str(suite_path), *(["--config", str(config_path)] if config_path else [])]
    suite = suite.model_copy(update={"cassettes": as_run(suite.cassettes, cassettes, command)})
    run_id = new_run_id(suite) if run_id is None else run_id
    with metrics_served(config, metrics_port), watching() as watcher:
        summary = run_suite(suite, config, run_id, workers, priority or 0, watcher)
    print_summary(summary, folder_of(run_id), as_json, resume_command(run_id, config_path))
    raise typer.Exit(summary.exit_status)


@app.command(epilog=examples("resume nightly"))
def resume(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="The run's id.")],
    workers: Workers = DEFAULT_WORKERS,
    priority: Priority = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Finish a run that was interrupted, stopped or partly errored.

    Calls that were answered are not paid for again.
    """
    from tokenfloor.cli.closing import print_summary, resume_command
    from tokenfloor.local.drive import resume_run
    from tokenfloor.local.lookup import archive_of
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.archive import folder_of
    from tokenfloor.spec.config import load_config

    if (archive := archive_of(run_id)) and archive.summary.complete:
        summary = archive.summary
    else:
        with watching() as watcher:
            summary = resume_run(run_id, load_config(config_path), workers, priority, watcher)
    print_summary(summary, folder_of(run_id), as_json, resume_command(run_id, config_path))
    raise typer.Exit(summary.exit_status)
