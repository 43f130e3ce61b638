"""`watch`."""

from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples

app = typer.Typer()


@app.command(epilog=examples("watch nightly", "watch"))
def watch(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The run's id. By default, every run that is running.")
    ] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Follow a run to its end, and exit as `run` does.

    Stopping this command leaves the run going.
    """
    from tokenfloor.cli.closing import print_summary, resume_command
    from tokenfloor.local.remote import watch_all, watch_run
    from tokenfloor.reports.progress import Lines, watching
    from tokenfloor.reports.tables import runs_table
    from tokenfloor.runs.archive import folder_of

    if run_id is not None:
        with watching() as watcher:
            summary = watch_run(run_id, config_path, watcher)
        print_summary(summary, folder_of(run_id), as_json, resume_command(run_id, config_path))
        raise typer.Exit(summary.exit_status)
    summaries = watch_all(config_path, Lines())
    if as_json:
        output.document_of_rows(summary.model_dump(mode="json", exclude={"problems"}) for summary in summaries)
    else:
        output.lines(runs_table(summaries) if summaries else ["Nothing is running."])
