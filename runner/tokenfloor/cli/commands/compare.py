"""`compare`."""

import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, examples
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.analysis.comparison import Tolerance
    from tokenfloor.analysis.sides import Side

app = typer.Typer()

_SCALES = {"pass_rate": 100, "score": 1, "evaluators": 1, "cost": 100, "latency": 100}


@app.command(
    epilog=examples(
        "compare monday tuesday",
        "compare nightly@full nightly@windowed",
        "compare nightly#1 nightly#2",
        "compare ./baseline candidate --gate --markdown",
    )
)
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: RUN, RUN@ARM, RUN#REPEAT or RUN@ARM#REPEAT.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The candidate, of which every verdict is said.")],
    gate: Annotated[bool, typer.Option("--gate", help="Exit 1 on a regression, and 3 if B is incomplete.")] = False,
    tolerate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=N",
            help="What the gate lets by: pass_rate=1 (points), score=0.1, evaluators=0.025, cost=10 or latency=25 (%). "
            "Repeatable.",
        ),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Compare two runs, arms or repeats, paired by scenario.

    Without --gate it exits 0, whatever the verdict.
    """
    from tokenfloor.analysis import comparison
    from tokenfloor.reports.compare import comparison_markdown, comparison_view

    if markdown and as_json:
        raise InputError("--markdown cannot go with --json; keep one.")
    if tolerate and not gate:
        raise InputError("--tolerate does nothing without --gate; add it.")
    tolerance = _tolerance(tolerate or []) if gate else None
    found = comparison.compare(_side(a, config_path), _side(b, config_path), tolerance)
    if as_json:
        output.document(found.model_dump(mode="json"))
    elif markdown:
        output.lines(comparison_markdown(found))
    else:
        output.show(comparison_view(found))
    raise typer.Exit(found.gate.exit_status if found.gate else 0)


def split_name(name: str) -> tuple[str, str | None, int | None]:
    """The run, the arm and the repeat. An id holds neither @ nor #, and a folder that exists is taken whole."""
    repeat = None
    if not _is_folder(name) and (numbered := re.fullmatch(r"(.+)#([0-9]{1,9})", name)):
        name, repeat = numbered[1], int(numbered[2])
    if _is_folder(name):
        return name, None, repeat
    for sign in reversed(list(re.finditer("@", name))):
        run = name[: sign.start()]
        if _is_folder(run) or (run and not {"@", os.sep} & set(run)):
            return run, name[sign.end() :], repeat
    return name, None, repeat


def _is_folder(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112 (Path raises on a long name)


def _side(name: str, config_path: Path | None) -> "Side":
    from tokenfloor.analysis.data import read_results
    from tokenfloor.analysis.sides import side_of
    from tokenfloor.app.lookup import ended_run

    run, arm, repeat = split_name(name)
    return side_of(read_results(ended_run(run, config_path, output.warn)), arm, repeat)


def _tolerance(settings: list[str]) -> "Tolerance":
    from tokenfloor.analysis.comparison import Tolerance

    chosen = {}
    for setting in settings:
        name, _, figure = setting.partition("=")
        try:
            chosen[name] = float(figure.removesuffix("%")) / _SCALES[name]
        except (KeyError, ValueError):
            chosen[name] = math.nan
        if not chosen[name] >= 0:
            raise InputError(f"--tolerate {setting!r}: give one of {', '.join(_SCALES)}, then = and a number from 0.")
    return Tolerance(**chosen)
