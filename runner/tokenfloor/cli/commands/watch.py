"""`watch`."""

from typing import Annotated

import typer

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
    from tokenfloor.app.submit import watch_all, watch_run
    from tokenfloor.cli.closing import finish, print_runs
    from tokenfloor.reports.progress import Lines, watching

    if run_id is not None:
        with watching() as watcher:
            reached = watch_run(run_id, config_path, watcher)
        finish(reached.summary, config_path, as_json, reached.submitted)
    print_runs(watch_all(config_path, Lines()), as_json, "Nothing is running. `tokenfloor runs` lists what has ended.")
