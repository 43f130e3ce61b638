"""All that is said of one finished run, before it takes any format."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenfloor.analysis import Findings, RunData, analyse
from tokenfloor.analysis.agreement import Calibration
from tokenfloor.analysis.judged_turns import Instrument, Kinship, instrument_of, kinships
from tokenfloor.core.record import Json, Record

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
