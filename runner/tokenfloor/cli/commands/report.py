"""The commands that analyse finished runs: `report`, `calibrate` and `compare`."""

import os
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from uuid import uuid4

import typer

from tokenfloor.cli import output
from tokenfloor.cli.baseline import Detect, Tolerate, read_tolerance
from tokenfloor.cli.options import AsJson, ConfigPath, Run, examples
from tokenfloor.core.errors import InputError

if TYPE_CHECKING:
    from tokenfloor.analysis import RunData
    from tokenfloor.analysis.agreement import Calibration, JudgeIdentity
    from tokenfloor.analysis.corrected_rate import RatedRun

app = typer.Typer()

DEFAULT_SIZE, MAX_SIZE = 50, 2000


@app.command(
    epilog=examples(
        "report nightly",
        "report nightly --html report.html",
        "report ./baseline --junit junit.xml --markdown > comment.md",
    )
)
def report(
    run: Run,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report as one HTML file, with the transcripts.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's results, with their uncertainty.

    It exits as the run did: 0 passed, 1 the gate failed, 3 incomplete. The files are written in each case.
    """
    from tokenfloor.analysis.data import read_results
    from tokenfloor.app.lookup import find_run, refuse_proxy
    from tokenfloor.archive import Archive
    from tokenfloor.cli.summary import next_command, print_summary
    from tokenfloor.reports.contents import build_report, report_document
    from tokenfloor.reports.html import report_page
    from tokenfloor.reports.junit import report_junit
    from tokenfloor.reports.markdown import report_markdown
    from tokenfloor.reports.terminal_report import report_view

    if markdown and as_json:
        raise InputError("--markdown cannot go with --json; keep one.")
    if html and junit and html.resolve() == junit.resolve():
        raise InputError("--html and --junit name the same file; give each its own.")
    with find_run(run, config_path, output.warn) as found:
        refuse_proxy(found, run)
        if found.folder is None:
            output.warn(f"Run {run!r} is still running, so there is no report yet, and no file was written.")
            if not markdown:
                print_summary(found.summary, None, as_json, next_command(found.summary, config_path, found.submitted))
            raise typer.Exit(3)
    built = build_report(read_results(Archive(found.folder)), _last_calibration, _rated_runs)
    for path, render in ((html, report_page), (junit, report_junit)):
        if path:
            _write_atomically(path, render(built))
    if as_json:
        output.document(report_document(built) | {"archive": str(found.folder)})
    elif markdown:
        output.lines([report_markdown(built)])
    else:
        output.show(report_view(built))
    for path in filter(None, (html, junit)):
        output.warn(f"Wrote {path}")
    raise typer.Exit(found.summary.exit_status)


@app.command(
    epilog=examples(
        "calibrate nightly --export turns.csv",
        "calibrate nightly --export verdicts.csv --verdicts",
        "calibrate nightly first.csv second.csv",
        "calibrate nightly",
    )
)
def calibrate(
    run: Run,
    sheets: Annotated[
        list[Path] | None, typer.Argument(metavar="[SHEET]...", help="Sheets that your raters have filled in.")
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a sample of turns to this CSV file, without the judge's scores."),
    ] = None,
    verdicts: Annotated[
        bool,
        typer.Option(
            "--verdicts",
            help="Export whole conversations, for people to pass or fail. Their verdicts are used to correct the pass "
            "rate.",
        ),
    ] = False,
    size: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=MAX_SIZE, help=f"The number of rows in the sample. By default, {DEFAULT_SIZE}."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The random seed that chooses the sample. By default, 0.")
    ] = None,
    semicolons: Annotated[
        bool,
        typer.Option("--semicolons", help="Separate columns with semicolons, for an Excel that writes 0.5 as 0,5."),
    ] = False,
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="Only this arm's turns.")] = None,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Compare the judge's scores with people's ratings.

    Export a sheet, ask people to score it, and then give the sheet to this command. With no sheet and no --export, it
    shows when that was last done. It calls no model, and exits with 0 even if the agreement is poor.
    """
    from tokenfloor.analysis.data import read_results
    from tokenfloor.app.lookup import ended_run

    if export and sheets:
        raise InputError("--export writes a new sheet, so it cannot go with sheets to read; keep one.")
    if not export and (verdicts or size or semicolons or seed is not None):
        raise InputError("--verdicts, --size, --seed and --semicolons do nothing without --export; add it.")
    if export and export.suffix.casefold() != ".csv":
        raise InputError(f"{export}: the sheet is CSV, so end its name with .csv")
    if export and os.path.lexists(export):
        raise InputError(f"{export}: exists already, and may contain someone's scores. Choose another name.")
    data = read_results(ended_run(run, config_path, output.warn))
    if sheets:
        _calibrate_from_sheets(data, arm, sheets, as_json)
    elif export:
        rows = _export_sheet(data, arm, export, verdicts, size or DEFAULT_SIZE, seed or 0, ";" if semicolons else ",")
        _show_last_calibration(data, as_json, sheet=str(export), **{"verdicts" if verdicts else "turns": rows})
        if not as_json:
            kind, task = ("conversations", "`verdict`, pass or fail") if verdicts else ("turns", "`score`, from 1 to 5")
            output.say(f"\nWrote {rows:,} {kind} to {export}. Give each rater a copy, and ask them to fill in {task}.")
            output.say(
                f"Next: {shlex.join(['tokenfloor', 'calibrate', run, *(['--arm', arm] if arm else []), str(export)])}"
            )
    else:
        _show_last_calibration(data, as_json)


def _export_sheet(
    run: "RunData", arm: str | None, path: Path, verdicts: bool, size: int, seed: int, delimiter: str
) -> int:
    from tokenfloor.analysis.agreement import judged_turns, sample
    from tokenfloor.analysis.corrected_rate import judged_conversations, sample_conversations
    from tokenfloor.reports.csv import rating_sheet, verdict_sheet

    if verdicts:
        instrument, judged = judged_conversations(run, arm)
        if not judged:
            raise InputError("The judge's verdict decided no conversation of this run, so there is none to rate.")
        picked = {name: judged[name] for name in sample_conversations(judged, size, seed)}
        _write_atomically(path, verdict_sheet(run, instrument.rubric, picked, delimiter))
        return len(picked)
    instrument, turns = judged_turns(run, arm)
    if not turns:
        raise InputError("The judge scored no turn of this run. To rate its verdicts, add --verdicts.")
    chosen = sample(turns, size, seed)
    _write_atomically(path, rating_sheet(run, instrument.rubric, chosen, delimiter))
    return len(chosen)


def _calibrate_from_sheets(run: "RunData", arm: str | None, sheets: list[Path], as_json: bool) -> None:
    from tokenfloor.analysis import agreement, corrected_rate
    from tokenfloor.reports.contents import Section, judge_calibrations
    from tokenfloor.reports.grader_sections import calibration_sections, corrected_rate_notes
    from tokenfloor.reports.terminal_report import sections_view
    from tokenfloor.spec.ratings import read_ratings

    instrument, turns = agreement.judged_turns(run, arm)
    _, judged = corrected_rate.judged_conversations(run, arm)
    ratings = read_ratings(sheets, {*judged, *(turn.id for turn in turns)})
    kin, now = agreement.shared_families(run), datetime.now(UTC)
    document: dict[str, object] = {"same_family": [each.model_dump(mode="json") for each in kin]}
    sections = []
    if ratings.scores:
        found = agreement.calibrate(turns, ratings.scores, run.manifest.run_id, instrument.model, now)
        agreement.save_calibration(instrument, found)
        document |= found.model_dump(mode="json")
        sections += calibration_sections(found, kin)
    if ratings.verdicts:
        corrected_rate.save_rated_run(instrument, corrected_rate.rated_run(run, judged, ratings.verdicts, now))
        judges = judge_calibrations(run, lambda _: None, _rated_runs)
        rates = [rate for judge in judges for rate in judge.corrected if arm in (None, rate.arm)]
        document["corrected"] = [rate.model_dump(mode="json") for rate in rates]
        sections.append(Section("rates", "Pass rates", notes=list(corrected_rate_notes(rates))))
    output.warn("\n".join(ratings.notices))
    if as_json:
        output.document(document | {"notices": ratings.notices})
    else:
        output.show(sections_view(sections))


def _show_last_calibration(run: "RunData", as_json: bool, **more: object) -> None:
    from tokenfloor.analysis.agreement import shared_families
    from tokenfloor.reports.contents import judge_calibrations
    from tokenfloor.reports.grader_sections import last_calibration_section
    from tokenfloor.reports.terminal_report import sections_view

    judges, kin = judge_calibrations(run, _last_calibration, _rated_runs), shared_families(run)
    if not judges:
        raise InputError("This run had no judge, so there is nothing to calibrate. `tokenfloor judge` gives it one.")
    if as_json:
        found = {"judges": judges, "same_family": kin}
        output.document(more | {key: [each.model_dump(mode="json") for each in found[key]] for key in found})
    else:
        output.show(sections_view([last_calibration_section(judges, kin)]))


@app.command(
    epilog=examples(
        "compare monday tuesday",
        "compare monday tuesday wednesday --html comparison.html",
        "compare nightly@full nightly@windowed",
        "compare nightly#1 nightly#2",
        "compare ./baseline candidate --gate --detect 10 --markdown",
    )
)
def compare(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="The baseline, then each candidate: RUN, RUN@ARM, RUN#REPEAT or RUN@ARM#REPEAT. Give only one RUN to "
            "compare its arms.",
        ),
    ],
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the comparison as one HTML file, with transcripts side by side."),
    ] = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit with 1 on a regression, and with 3 if a candidate is incomplete.")
    ] = False,
    tolerate: Tolerate = None,
    detect: Detect = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    config_path: ConfigPath = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs, arms or repeats, scenario by scenario.

    The first one is the baseline. Without --gate or --detect, it exits with 0 whatever the verdict.
    """
    from tokenfloor.analysis.comparison import compare_each, joint_gate
    from tokenfloor.app.earlier_runs import find_sides
    from tokenfloor.reports.compare import comparisons_document, comparisons_markdown, comparisons_view
    from tokenfloor.reports.html import comparison_page

    if markdown and as_json:
        raise InputError("--markdown cannot go with --json; keep one.")
    gate = gate or detect is not None
    if tolerate and not gate:
        raise InputError("--tolerate does nothing without --gate; add it.")
    tolerance = read_tolerance(tolerate or [], detect) if gate else None
    first, *others = find_sides(names, config_path, output.warn)
    found = compare_each(first, others, tolerance)
    if html:
        _write_atomically(html, comparison_page([first, *others], found))
    if as_json:
        output.document(comparisons_document(found))
    elif markdown:
        output.lines(comparisons_markdown(found))
    else:
        output.show(comparisons_view(found))
    if html:
        output.warn(f"Wrote {html}")
    joint = joint_gate(found)
    raise typer.Exit(joint.exit_status if joint else 0)


def _last_calibration(instrument: "JudgeIdentity") -> "Calibration | None":
    """Look up a judge's last calibration. An unreadable record is only a warning, so the report still shows."""
    from tokenfloor.analysis.agreement import last_calibration

    try:
        return last_calibration(instrument)
    except InputError as error:
        output.warn(str(error))
        return None


def _rated_runs(instrument: "JudgeIdentity") -> "tuple[RatedRun, ...]":
    from tokenfloor.analysis.corrected_rate import rated_runs

    try:
        return rated_runs(instrument)
    except InputError as error:
        output.warn(str(error))
        return ()


def _write_atomically(path: Path, parts: Iterable[str]) -> None:
    """Write a file through a temporary one, so that an error never leaves half of it."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a file; name one")
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".tokenfloor-{uuid4().hex[:8]}")
        try:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(parts)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}; name another place") from None
