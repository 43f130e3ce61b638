"""The commands that inspect or stop runs: `status`, `ledger`, `watch` and `cancel`."""

from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, Run, RunId, examples
from tokenfloor.core.errors import InputError

app = typer.Typer()


@app.command(epilog=examples("status nightly", "status ./baseline --json"))
def status(run: Run, config_path: ConfigPath = None, as_json: AsJson = False) -> None:
    """Show a run's progress and status.

    It exits 0 for any run that exists, whatever the result.
    """
    from tokenfloor.app.lookup import LATEST, find_run
    from tokenfloor.cli.summary import next_command, print_summary

    with find_run(run, config_path, output.warn) as found:
        then = next_command(found.summary, config_path, found.submitted, found.name if run == LATEST else run)
        print_summary(found.summary, found.folder, as_json, then)


@app.command(epilog=examples("ledger nightly", "ledger nightly --csv > calls.csv"))
def ledger(
    run: Run,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """List every call of a run, with its tokens and cost."""
    from tokenfloor.app.lookup import find_run
    from tokenfloor.reports.tables import ledger_csv, ledger_document, ledger_table

    if as_csv and as_json:
        raise InputError("--csv cannot go with --json; keep one.")
    with find_run(run, config_path, output.warn) as found:
        if as_json:
            output.document_of_rows(map(ledger_document, found.ledger()))
        else:
            output.lines((ledger_csv if as_csv else ledger_table)(found.ledger()))


@app.command(epilog=examples("watch nightly", "watch"))
def watch(
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="The run's id, or `latest`. By default, every run that is running."),
    ] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Follow a run until it ends, and exit as `run` does.

    If you stop this command, the run continues.
    """
    from tokenfloor.app.lookup import resolve_latest
    from tokenfloor.app.submit import watch_all, watch_run
    from tokenfloor.cli.summary import finish, print_runs
    from tokenfloor.reports.progress import LineProgress, progress_display

    if run_id is not None:
        run_id = resolve_latest(run_id, config_path, output.warn)
        with progress_display() as watcher:
            reached = watch_run(run_id, config_path, watcher)
        finish(reached.summary, config_path, as_json, reached.submitted)
    print_runs(
        watch_all(config_path, LineProgress()),
        as_json,
        "Nothing is running. `tokenfloor runs` lists the runs that have ended.",
    )


@app.command(epilog=examples("cancel nightly"))
def cancel(run_id: RunId, config_path: ConfigPath = None, as_json: AsJson = False) -> None:
    """Stop a run, whoever started it.

    Calls in flight are answered and recorded, and `tokenfloor resume` can continue from there.
    """
    from tokenfloor.app.lookup import resolve_latest
    from tokenfloor.app.submit import cancel_run
    from tokenfloor.cli.summary import next_command, print_summary

    run_id = resolve_latest(run_id, config_path, output.warn)
    reached = cancel_run(run_id, config_path)
    summary = reached.summary
    if summary.state != "cancelled":
        output.warn(f"Run {run_id} is {summary.state}, so there was nothing to cancel.")
    print_summary(summary, None, as_json, next_command(summary, config_path, reached.submitted))
