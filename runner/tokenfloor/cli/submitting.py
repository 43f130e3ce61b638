"""What `submit` and `resume --submit` share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.app.submit import Waiting
    from tokenfloor.core.summary import Summary

Wait = Annotated[
    bool, typer.Option("--wait", help="Stay to the end, and exit as `run` does. Ctrl-C or SIGTERM cancels the run.")
]
CancelIfKilled = Annotated[
    bool | None,
    typer.Option(
        "--cancel-if-killed/--go-on-if-killed",
        help="With --wait: whether the run is cancelled a minute after this command is killed. In CI it is.",
    ),
]


def submitted(
    start: Callable[["Waiting | None"], "Summary"],
    wait: bool,
    cancel_if_killed: bool | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    from tokenfloor.app.submit import Waiting
    from tokenfloor.cli.closing import finish, next_command, print_summary
    from tokenfloor.reports.progress import watching

    if not wait:
        if cancel_if_killed:
            raise InputError("--cancel-if-killed needs --wait; add it.")
        summary = start(None)
        if as_json:
            print_summary(summary, None, as_json, "")
        else:
            watch = next_command(summary, config_path, submitted=True)
            output.say(f"Run {summary.run_id} is with the standing workers.\nNext: {watch}")
        return
    in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    with watching() as watcher:
        summary = start(Waiting(watcher, tethered=in_ci if cancel_if_killed is None else cancel_if_killed))
    finish(summary, config_path, as_json, submitted=True)
