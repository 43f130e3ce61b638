"""What `compare`, `run --against` and `plan --against` share: naming a baseline, and the gate's options."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tokenfloor.cli import output
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.core.baseline import Baseline, Tolerance
    from tokenfloor.core.summary import Summary
    from tokenfloor.spec.suite import Suite

Against = Annotated[
    str | None,
    typer.Option(metavar="RUN", help="Play the repeats in rounds, and stop once the comparison with RUN is decided."),
]
Tolerate = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=N",
        help="How much worse a result may get and still pass: pass_rate=1 (percentage points), score=0.1, "
        "evaluators=0.025, cost=10 (%) or latency=25 (%). Repeatable.",
    ),
]
Detect = Annotated[
    float | None,
    typer.Option(
        metavar="POINTS",
        help="Exit with 3 if the gate could have missed a drop in pass rate of this many percentage points.",
    ),
]

_TOLERANCE_SCALES = {"pass_rate": 100, "score": 1, "evaluators": 1, "cost": 100, "latency": 100}


def read_baseline(
    name: str | None, suite: "Suite", tolerate: list[str] | None, detect: float | None, config_path: Path | None
) -> "Baseline | None":
    """Read the baseline that --against names, if it names one."""
    if name is None:
        if tolerate or detect is not None:
            raise InputError("--tolerate and --detect do nothing without --against; add it.")
        return None
    from tokenfloor.analysis.against import baseline_for
    from tokenfloor.app.earlier_runs import find_side

    tolerance = read_tolerance(tolerate or [], detect)
    return baseline_for(suite, *find_side(name, config_path, output.warn), tolerance)


def finish_against(summary: "Summary", folder: Path, as_json: bool, next_command: str) -> NoReturn:
    """Print a run's summary and its comparison with its baseline, and exit as `compare --gate` does."""
    from tokenfloor.analysis.comparison import compare
    from tokenfloor.analysis.data import read_results
    from tokenfloor.analysis.sides import side_of
    from tokenfloor.archive import HEAD_FILE, Archive
    from tokenfloor.reports.compare import comparison_document, comparisons_view
    from tokenfloor.reports.summary import summary_view

    candidate = side_of(read_results(Archive(folder)))
    against = candidate.run.manifest.against
    assert against
    archive = Archive(Path(against.folder)) if Path(against.folder, HEAD_FILE).exists() else None
    if archive is None or archive.manifest.token != against.token:
        raise InputError(
            f"Run {summary.run_id!r} is archived, but its baseline {against.name!r} is no longer in {against.folder}. "
            f"Name its new place: tokenfloor compare BASELINE {summary.run_id} --gate"
        )
    found = compare(side_of(read_results(archive), against.arm, against.repeat), candidate, against.tolerance)
    assert found.gate
    if as_json:
        more = {"archive": str(folder), "comparison": comparison_document(found)}
        output.document(summary.model_dump(mode="json") | more)
    else:
        output.show(summary_view(summary, folder, next_command))
        output.lines(["", "The gate above is the suite's own. The exit status comes from this comparison.", ""])
        output.show(comparisons_view([found]))
    raise typer.Exit(found.gate.exit_status)


def read_tolerance(settings: list[str], detect: float | None) -> "Tolerance":
    from tokenfloor.core.baseline import Tolerance

    chosen = {}
    for setting in settings:
        name, _, figure = setting.partition("=")
        try:
            chosen[name] = float(figure.removesuffix("%")) / _TOLERANCE_SCALES[name]
        except (KeyError, ValueError):
            chosen[name] = math.nan
        if not chosen[name] >= 0:
            raise InputError(
                f"--tolerate {setting!r}: give one of {', '.join(_TOLERANCE_SCALES)}, then = and a number from 0."
            )
    if detect is not None:
        if not 0 < detect <= 100:
            raise InputError(f"--detect {detect:g}: give a number of percentage points, above 0 and up to 100.")
        chosen["detect"] = detect / 100
        if chosen.setdefault("pass_rate", min(Tolerance().pass_rate, detect / 200)) > detect / 200:
            raise InputError(f"--detect {detect:g} needs a pass_rate tolerance of {detect / 2:g} points at most.")
    return Tolerance(**chosen)
