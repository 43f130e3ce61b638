"""`demo`."""

import os
from pathlib import Path

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import DEFAULT_WORKERS, AsJson, examples

app = typer.Typer()

OPENING = """\
Orbit, a travel agent, meets simulated travellers under a real rate limit.
The model is a stand-in on this machine, and its prices are invented:
no key is needed, and nothing is spent.

"""
CLOSING = """
The model was a stand-in, made to slip up so that there are failures to catch.
  Every call:      tokenfloor ledger {run_id}
  Your own suite:  tokenfloor init
"""


@app.command(epilog=examples("demo"))
def demo(as_json: AsJson = False) -> None:
    """Run a travel suite against a stand-in model, with no key."""
    from tempfile import TemporaryDirectory

    from tokenfloor.cli.closing import print_summary
    from tokenfloor.local.drive import run_suite
    from tokenfloor.reports.progress import watching
    from tokenfloor.runs.archive import folder_of
    from tokenfloor.runs.submit import new_run_id
    from tokenfloor.sandbox import DEMO_SETTINGS, serve_in_thread, write_demo
    from tokenfloor.spec.config import CONFIG_NAME, load_config
    from tokenfloor.spec.suite import load_suite

    os.environ.pop("TOKENFLOOR_REDIS_URL", None)  # a team's Redis is no place for a demo
    output.warn(OPENING)
    with TemporaryDirectory(prefix="tokenfloor-demo-") as folder, serve_in_thread(DEMO_SETTINGS) as sandbox:
        suite_path = write_demo(Path(folder), sandbox.url)
        config = load_config(Path(folder, CONFIG_NAME))
        suite = load_suite(suite_path, config)
        run_id = new_run_id(suite.model_copy(update={"name": "demo"}))
        with watching() as watcher:
            summary = run_suite(suite, config, run_id, DEFAULT_WORKERS, 0, watcher)
    print_summary(summary, folder_of(run_id), as_json, "tokenfloor demo")  # its provider is gone, so it cannot resume
    if not summary.complete:
        raise typer.Exit(summary.exit_status)
    if not as_json:
        output.say(CLOSING.format(run_id=run_id))
