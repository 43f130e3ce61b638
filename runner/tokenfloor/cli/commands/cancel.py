"""`cancel`."""

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, RunId, examples

app = typer.Typer()


@app.command(epilog=examples("cancel nightly"))
def cancel(run_id: RunId, config_path: ConfigPath = None, as_json: AsJson = False) -> None:
    """Stop a run, whoever started it.

    Calls in flight are answered and recorded, and `tokenfloor resume` can go on from there.
    """
    from tokenfloor.app.submit import cancel_run
    from tokenfloor.cli.closing import next_command, print_summary

    reached = cancel_run(run_id, config_path)
    summary = reached.summary
    if summary.state != "cancelled":
        output.warn(f"Run {run_id} is {summary.state}, so there was nothing to cancel.")
    print_summary(summary, None, as_json, next_command(summary, config_path, reached.submitted))
