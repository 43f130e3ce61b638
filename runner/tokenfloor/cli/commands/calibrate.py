"""`calibrate`."""

import os
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, ConfigPath, Run, examples
from tokenfloor.cli.reporting import recall, write_whole
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.analysis import RunData

app = typer.Typer()

DEFAULT_SIZE, MOST_SIZE = 50, 2000


@app.command(
    epilog=examples(
        "calibrate nightly --export turns.csv", "calibrate nightly first.csv second.csv", "calibrate nightly"
    )
)
def calibrate(
    run: Run,
    sheets: Annotated[
        list[Path] | None, typer.Argument(metavar="[SHEET]...", help="Sheets that are filled in.")
    ] = None,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a blind sample of turns, as CSV.")] = None,
    size: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=MOST_SIZE, help=f"Turns in the sample ({DEFAULT_SIZE}).")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed gives another sample (0).")] = None,
    semicolons: Annotated[bool, typer.Option("--semicolons", help="For an Excel that writes a half as 0,5.")] = False,
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="Only this arm's turns.")] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Check the judge against people.

    Export a sheet, have people score it, and read it back. With neither, it says when that was last done. It calls no
    model, and exits 0 whatever the agreement.
    """
    from tokenfloor.analysis.data import read_results
    from tokenfloor.app.lookup import ended_run

    if export and sheets:
        raise InputError("--export writes a new sheet, so it cannot go with sheets to read; keep one.")
    if not export and (size or semicolons or seed is not None):
        raise InputError("--size, --seed and --semicolons do nothing without --export; add it.")
    if export and export.suffix.casefold() != ".csv":
        raise InputError(f"{export}: the sheet is CSV, so end its name with .csv")
    if export and os.path.lexists(export):
        raise InputError(f"{export}: exists already, and may hold someone's scores. Choose another name.")
    data = read_results(ended_run(run, config_path, output.warn))
    if sheets:
        _read(data, arm, sheets, as_json)
    elif export:
        turns = _export(data, arm, export, size or DEFAULT_SIZE, seed or 0, ";" if semicolons else ",")
        _standing(data, as_json, sheet=str(export), turns=turns)
        if not as_json:
            output.say(f"\nWrote {turns:,} turns to {export}. Each rater fills in `score` on a copy, from 1 to 5.")
            output.say(
                f"Next: {shlex.join(['tokenfloor', 'calibrate', run, *(['--arm', arm] if arm else []), str(export)])}"
            )
    else:
        _standing(data, as_json)


def _export(run: "RunData", arm: str | None, path: Path, size: int, seed: int, delimiter: str) -> int:
    from tokenfloor.analysis.judged_turns import judged_turns, sample
    from tokenfloor.reports.csv import rating_sheet

    instrument, turns = judged_turns(run, arm)
    chosen = sample(turns, size, seed)
    write_whole(path, rating_sheet(run, instrument.rubric, chosen, delimiter))
    return len(chosen)


def _read(run: "RunData", arm: str | None, sheets: list[Path], as_json: bool) -> None:
    from tokenfloor.analysis import agreement
    from tokenfloor.analysis.agreement import remember
    from tokenfloor.analysis.judged_turns import judged_turns, kinships
    from tokenfloor.reports.sections.judge import calibration_sections
    from tokenfloor.reports.terminal_report import sections_view
    from tokenfloor.spec.ratings import read_ratings

    instrument, turns = judged_turns(run, arm)
    ratings = read_ratings(sheets, {turn.id for turn in turns})
    found = agreement.calibrate(turns, ratings.scores, run.manifest.run_id, instrument.model, datetime.now(UTC))
    remember(instrument, found)
    output.warn("\n".join(ratings.notices))
    if as_json:
        same_family = [kinship.model_dump(mode="json") for kinship in kinships(run)]
        output.document(found.model_dump(mode="json") | {"same_family": same_family, "notices": ratings.notices})
    else:
        output.show(sections_view(calibration_sections(found, kinships(run))))


def _standing(run: "RunData", as_json: bool, **more: object) -> None:
    from tokenfloor.analysis.judged_turns import kinships
    from tokenfloor.reports.contents import judge_standings
    from tokenfloor.reports.sections.judge import standing_section
    from tokenfloor.reports.terminal_report import sections_view

    judges, kin = judge_standings(run, recall), kinships(run)
    if not judges:
        raise InputError("This run had no judge, so there is nothing to calibrate. `tokenfloor judge` gives it one.")
    if as_json:
        found = {"judges": judges, "same_family": kin}
        output.document(more | {key: [each.model_dump(mode="json") for each in found[key]] for key in found})
    else:
        output.show(sections_view([standing_section(judges, kin)]))
