"""The entry point. It collects the commands, and turns their errors into a message and an exit status."""

import gc
import io
import pkgutil
import sys
import traceback
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tokenfloor.cli import commands, output
from tokenfloor.cli.options import examples
from tokenfloor.core.errors import InputError, TokenfloorError

BAD_INPUT, INCOMPLETE = 2, 3
HELP_ORDER = (
    *("demo", "init", "plan", "run", "resume", "submit", "worker", "serve", "proxy", "watch", "status"),
    *("cancel", "runs", "show", "history", "delete"),
    *("report", "ledger", "compare", "judge", "keys", "import", "calibrate", "evaluators"),
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        known = [name for name in HELP_ORDER if name in self.commands]
        return known + sorted(self.commands.keys() - known)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"tokenfloor {version('tokenfloor')}")
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run multi-turn evaluations of LLM agents, as fast as your rate limit allows.

    Exit status: 0 passed, 1 the gate failed, 2 bad input and nothing spent, 3 incomplete.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        callback=_program,
        epilog=examples("demo", "init", "run suite.yaml"),
        add_completion=False,
        rich_markup_mode=None,  # importing rich would double the time that --help takes
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    status = _exit_status(sys.argv[1:] or ["--help"])
    gc.freeze()  # or Python walks every object once more as it exits
    sys.exit(status)


def _exit_status(arguments: list[str]) -> int:
    # Not typer's own main, which exits 1 for a crash or a closed pipe: here 1 means that the gate failed.
    program = typer.main.get_command(build_app())
    try:
        with program.make_context("tokenfloor", list(arguments)) as context:
            program.invoke(context)
    except typer.Exit as chosen:
        return chosen.exit_code
    except BrokenPipeError:
        output.discard(sys.stdout)
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
        output.warn(message)
        if "--json" in arguments:
            output.document_of_error(message, status)
        return status
    return 0


def _explain(error: BaseException) -> tuple[str, int]:
    match error:
        case typer.TyperException():
            command = getattr(getattr(error, "ctx", None), "command_path", "tokenfloor")
            return f"{error.format_message()}\nSee `{command} --help`.", BAD_INPUT
        case InputError():
            return str(error), BAD_INPUT
        case TokenfloorError() | OSError():
            return str(error), INCOMPLETE
        case KeyboardInterrupt():
            return "Interrupted.", INCOMPLETE
        case _:
            output.warn("".join(traceback.format_exception(error)))
            return f"This {type(error).__name__} is a bug in tokenfloor. Please report it.", INCOMPLETE
