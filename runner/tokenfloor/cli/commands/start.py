"""The commands for getting started: `demo` and `init`."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import DEFAULT_WORKERS, AsJson, examples

if TYPE_CHECKING:
    from tokenfloor.spec.config import Config

app = typer.Typer()

OPENING = (
    "Orbit, a travel agent, talks to simulated travellers under a real rate limit.\nThe model is a mock provider on "
    "this machine, with invented prices.\nYou need no API key, and nothing is spent.\n\n"
)
CLOSING = (
    "\nThe mock provider makes mistakes on purpose, so there are failures to look at.\n  Turn by turn:    tokenfloor "
    "report {run_id} --html report.html\n  Every call:      tokenfloor ledger {run_id}\n  Your own suite:  tokenfloor "
    "init\n"
)

NEXT_STEPS = (
    "\nNext{where}:\n  1. Name your provider and model in tokenfloor.yaml. The starter's is OpenAI.\n  2. Export the "
    "secret that it names (the starter's is OPENAI_API_KEY), or put\n     it in a .env file that you keep out of "
    "version control.\n  3. {edit}\n  4. tokenfloor plan suite.yaml    shows the cost, without calling a model\n  5. "
    "tokenfloor run suite.yaml\n"
)
EDIT_BUILT_IN = "Put your agent's prompt, tools and scenarios in suite.yaml."
EDIT_OWN = "Put your agent in agent.py, and your scenarios in suite.yaml."
START_SERVICE = "\n     Start `python3 service.py` in another terminal."


@app.command(epilog=examples("demo", "demo --web"))
def demo(
    web: Annotated[
        bool, typer.Option("--web", help="Show the run on the live page, which stays up until you press Ctrl-C.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run an example suite against a mock provider. No API key is needed."""
    with ExitStack() as page:
        _run_demo(page if web else None, as_json)
        if web:
            output.warn("The page stays up until you press Ctrl-C.")
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                Event().wait()


def _show_page(page: ExitStack, config: "Config") -> None:
    import webbrowser
    from tempfile import TemporaryDirectory

    from tokenfloor.web.server import LOOPBACK, service_app, serving_in_thread
    from tokenfloor.web.token import token_for

    token = token_for(LOOPBACK)
    address = token.sign_in_address(page.enter_context(serving_in_thread(service_app, config, 0, token)))
    output.warn(f"The live page is at {address}\n\n")
    # With no desktop, `webbrowser` would start a text browser over the progress.
    if sys.stderr.isatty() and (sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
        # By way of a private file, since other accounts can read a browser's command line.
        redirect = Path(page.enter_context(TemporaryDirectory(prefix="tokenfloor-")), "open.html")
        redirect.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={address}">', encoding="utf-8")
        Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()


def _run_demo(page: ExitStack | None, as_json: bool) -> None:
    from tempfile import TemporaryDirectory

    from tokenfloor.app.run import run_suite
    from tokenfloor.archive import folder_of
    from tokenfloor.cli.summary import print_summary
    from tokenfloor.reports.progress import progress_display
    from tokenfloor.runs.options import RunOptions
    from tokenfloor.runs.start import new_run_id
    from tokenfloor.sandbox import DEMO_SETTINGS, Sandbox, write_demo
    from tokenfloor.spec.config import CONFIG_NAME, load_config
    from tokenfloor.spec.suite import load_suite

    os.environ.pop("TOKENFLOOR_REDIS_URL", None)  # a team's Redis is no place for a demo
    output.warn(OPENING)
    with TemporaryDirectory(prefix="tokenfloor-demo-") as folder, Sandbox(DEMO_SETTINGS).in_thread() as sandbox:
        suite_path = write_demo(Path(folder), sandbox.url)
        config = load_config(Path(folder, CONFIG_NAME))
        suite = load_suite(suite_path, config)
        run_id = new_run_id(suite.model_copy(update={"name": "demo"}))
        if page:
            _show_page(page, config)
        with progress_display() as watcher:
            summary = run_suite(suite, config, run_id, DEFAULT_WORKERS, RunOptions(), watcher)
    # Its provider is gone, so it cannot be resumed.
    print_summary(summary, folder_of(run_id), as_json, "" if summary.complete else "tokenfloor demo")
    if not summary.complete:
        raise typer.Exit(summary.exit_status)
    if not as_json:
        output.say(CLOSING.format(run_id=run_id))


@app.command(epilog=examples("init", "init evals --agent python"))
def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="The folder to write the files in.")] = Path(),
    agent: Annotated[
        Literal["python", "command", "url"] | None,
        typer.Option(metavar="KIND", help="Also write a starting point for your agent: python, command or url."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a config and a starter suite.

    It never replaces a file.
    """
    from tokenfloor.spec.starter import write_starter

    written = write_starter(folder, agent)
    if as_json:
        output.document({"written": list(map(str, written))})
    else:
        output.say("\n".join(f"Wrote {path}" for path in written))
        where = "" if folder == Path() else f", after `cd {shlex.quote(str(folder))}`"
        edit = EDIT_OWN + (START_SERVICE if agent == "url" else "") if agent else EDIT_BUILT_IN
        output.say(NEXT_STEPS.format(where=where, edit=edit))
