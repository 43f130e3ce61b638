"""All that is said of one finished run, before it takes any format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenfloor.analysis import Estimate, Findings, RunData, analyse
from tokenfloor.analysis.agreement import Calibration
from tokenfloor.analysis.judged_turns import Instrument, Kinship, instrument_of, kinships
from tokenfloor.core.record import Json, Record


class UntrustedText(str):
    """Text that a user or a model wrote, which Markdown has to fence off."""

    __slots__ = ()


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    interval: Estimate | None = None  # of a rate, for a format that can draw it
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    headings: Sequence[str]
    rows: Sequence[Row]
    caption: str = ""


class Note:
    """A sentence or two, in parts, so that other people's text keeps its mark."""

    def __init__(self, *parts: str, warns: bool = False) -> None:
        self.parts, self.warns = parts, warns

    def __str__(self) -> str:
        return "".join(self.parts)


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    grids: Sequence[Grid] = ()
    notes: Sequence[Note] = ()


def named(names: Sequence[str], most: int = 12) -> tuple[str, str]:
    return UntrustedText(", ".join(names[:most])), f" and {len(names) - most:,} more." if len(names) > most else "."


def arm_caption(arm: str | None) -> str:
    return UntrustedText(f"arm {arm}") if arm else ""


def arm_opening(arm: str | None) -> tuple[str, ...]:
    """What a note on one arm begins with."""
    return ("Arm ", UntrustedText(arm), ". ") if arm else ()


Recall = Callable[[Instrument], Calibration | None]


class JudgeStanding(Record):
    model: str
    arms: tuple[str, ...]  # empty when it judged the whole run
    calibration: Calibration | None


@dataclass(frozen=True)
class Report:
    run: RunData
    findings: Findings
    judges: tuple[JudgeStanding, ...]
    kinships: tuple[Kinship, ...]


def build_report(run: RunData, recall: Recall) -> Report:
    return Report(run, analyse(run), judge_standings(run, recall), kinships(run))


def judge_standings(run: RunData, recall: Recall) -> tuple[JudgeStanding, ...]:
    instruments = {arm: instrument_of(run.manifest, arm) for arm in run.arms}
    standings = {}
    for instrument in filter(None, instruments.values()):
        arms = tuple(arm or "" for arm, other in instruments.items() if other == instrument)
        if arms not in standings:
            some = arms if len(arms) < len(instruments) else ()
            standings[arms] = JudgeStanding(model=instrument.model, arms=some, calibration=recall(instrument))
    return tuple(standings.values())


def report_document(report: Report) -> Json:
    plan = report.run.manifest.plan
    return report.run.summary.model_dump(mode="json") | {
        "pass_k": {str(k): chance.value for k, chance in report.findings.pass_k.items()},
        "analysis": report.findings.model_dump(mode="json"),
        "plan": plan and plan.model_dump(mode="json"),
        "judges": [judge.model_dump(mode="json") for judge in report.judges],
        "same_family": [kinship.model_dump(mode="json") for kinship in report.kinships],
    }
