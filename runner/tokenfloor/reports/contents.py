"""The data of a finished run's report, and the format-neutral parts that its sections are built from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tokenfloor.analysis import Estimate, Findings, Rate, RunData, analyse
from tokenfloor.analysis.agreement import Calibration, JudgeIdentity, SharedFamily, judge_identity, shared_families
from tokenfloor.analysis.comparison import Comparison, compare_each
from tokenfloor.analysis.corrected_rate import CorrectedRate, RatedRun, corrected_rate
from tokenfloor.analysis.sides import arms_of
from tokenfloor.core.record import Json, Record
from tokenfloor.reports.compare import comparison_document
from tokenfloor.reports.headline import arm_headlines
from tokenfloor.reports.wording import share_between


class UntrustedText(str):
    """Text that a user or a model wrote. Markdown puts it in a code span."""

    __slots__ = ()


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    interval: Estimate | None = None  # of a rate, for a format that can draw it
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    """A table in a report."""

    headings: Sequence[str]
    rows: Sequence[Row]
    caption: str = ""


class Note:
    """A sentence or two in a report. It is kept in parts, so that `UntrustedText` can be escaped separately."""

    def __init__(self, *parts: str, warns: bool = False) -> None:
        self.parts, self.warns = parts, warns

    def __str__(self) -> str:
        return "".join(self.parts)

    def spans(self) -> list[tuple[str, bool]]:
        """Return the text in pieces, each with whether it is code: a setting or a command between backticks."""
        spans = []
        for part in self.parts:
            pieces = [part] if isinstance(part, UntrustedText) else part.split("`")
            spans += [(piece, bool(index % 2)) for index, piece in enumerate(pieces)]
        return spans


@dataclass(frozen=True)
class Section:
    """A titled part of a report, with tables and then notes."""

    key: str
    title: str
    grids: Sequence[Grid] = ()
    notes: Sequence[Note] = ()


def name_list(names: Sequence[str], limit: int = 12) -> tuple[str, str]:
    """Return the parts of a note that list the first `limit` names, and say how many more there are."""
    return UntrustedText(", ".join(names[:limit])), f" and {len(names) - limit:,} more." if len(names) > limit else "."


def arm_caption(arm: str | None) -> str:
    return UntrustedText(f"arm {arm}") if arm else ""


def arm_prefix(arm: str | None) -> tuple[str, ...]:
    """Return the parts that start a note about one arm."""
    return ("Arm ", UntrustedText(arm), ". ") if arm else ()


CalibrationLookup = Callable[[JudgeIdentity], Calibration | None]
VerdictsLookup = Callable[[JudgeIdentity], Sequence[RatedRun]]


class JudgeCalibration(Record):
    """A judge model of a run, with its last calibration against human raters."""

    model: str
    arms: tuple[str, ...]  # empty when it judged the whole run
    calibration: Calibration | None
    corrected: tuple[CorrectedRate, ...] = ()  # for each arm, once people have rated its verdicts


@dataclass(frozen=True)
class Report:
    """Everything that the report formats need to know about one run."""

    run: RunData
    findings: Findings
    judges: tuple[JudgeCalibration, ...]
    shared_families: tuple[SharedFamily, ...]
    comparisons: tuple[Comparison, ...]  # of each arm after the first, with the first


def build_report(
    run: RunData, find_calibration: CalibrationLookup, find_verdicts: VerdictsLookup = lambda _: ()
) -> Report:
    """Analyse a run, and look up its judges' calibrations."""
    judges, (first, *others) = judge_calibrations(run, find_calibration, find_verdicts), arms_of(run)
    return Report(run, analyse(run), judges, shared_families(run), compare_each(first, others))


def judge_calibrations(
    run: RunData, find_calibration: CalibrationLookup, find_verdicts: VerdictsLookup
) -> tuple[JudgeCalibration, ...]:
    """Return each distinct judge of the run, with its last calibration."""
    instruments = {arm: judge_identity(run.manifest, arm) for arm in run.arms}
    judges = {}
    for instrument in filter(None, instruments.values()):
        arms = tuple(arm or "" for arm, other in instruments.items() if other == instrument)
        if arms not in judges:
            some = arms if len(arms) < len(instruments) else ()
            rated = find_verdicts(instrument)
            corrected = tuple(filter(None, (corrected_rate(run, arm or None, rated) for arm in arms)))
            judges[arms] = JudgeCalibration(
                model=instrument.model, arms=some, calibration=find_calibration(instrument), corrected=corrected
            )
    return tuple(judges.values())


def report_document(report: Report) -> Json:
    """Return the JSON that `report --json` prints."""
    plan = report.run.manifest.plan
    return report.run.summary.model_dump(mode="json") | {
        "pass_k": {str(k): chance.value for k, chance in report.findings.pass_k.items()},
        "analysis": report.findings.model_dump(mode="json"),
        "comparisons": list(map(comparison_document, report.comparisons)),
        "plan": plan and plan.model_dump(mode="json"),
        "judges": [judge.model_dump(mode="json") for judge in report.judges],
        "same_family": [kinship.model_dump(mode="json") for kinship in report.shared_families],
    }


def interval_of(rate: Rate) -> Estimate | None:
    """Return a rate with its confidence interval, or None if nothing was graded."""
    if rate.value is None or rate.low is None or rate.high is None:
        return None
    return Estimate(value=rate.value, low=rate.low, high=rate.high, scenarios=rate.scenarios)


def headline_notes(report: Report) -> list[Note]:
    """Return the headline of each arm, with its pass rate's interval."""
    notes = []
    for headline, arm in zip(arm_headlines(report.run.summary), report.findings.arms, strict=True):
        rate = interval_of(arm.pass_rate)
        named = ("Arm ", UntrustedText(arm.arm), ": ") if arm.arm else ()
        notes.append(Note(*named, headline.sentences(share_between(rate) if rate else "")))
    return notes
