"""All that is said of one finished run, before it takes any format."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.analysis import Findings, RunData, analyse
from tokenfloor.analysis.agreement import Calibration
from tokenfloor.analysis.agreement_families import Kinship, kinships
from tokenfloor.analysis.agreement_sample import Instrument, instrument_of
from tokenfloor.core.plan import Plan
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
    cache_saved_usd: Decimal | None  # below zero when writes cost more than reads saved
    plan: Plan | None


def build_report(run: RunData, recall: Recall) -> Report:
    plan = getattr(run.manifest, "plan", None)
    return Report(run, analyse(run), judge_standings(run, recall), kinships(run), _cache_saved(run), plan)


def judge_standings(run: RunData, recall: Recall) -> tuple[JudgeStanding, ...]:
    instruments = {arm: instrument_of(run, arm) for arm in run.arms}
    standings = {}
    for instrument in filter(None, instruments.values()):
        arms = tuple(arm or "" for arm, other in instruments.items() if other == instrument)
        if arms not in standings:
            some = arms if len(arms) < len(instruments) else ()
            standings[arms] = JudgeStanding(model=instrument.model, arms=some, calibration=recall(instrument))
    return tuple(standings.values())


def report_document(report: Report) -> Json:
    saved = report.cache_saved_usd
    return report.run.summary.model_dump(mode="json") | {
        "pass_k": {str(k): chance.value for k, chance in report.findings.pass_k.items()},
        "analysis": report.findings.model_dump(mode="json"),
        "cache_saved_usd": None if saved is None else float(saved),
        "plan": report.plan and report.plan.model_dump(mode="json"),
        "judges": [judge.model_dump(mode="json") for judge in report.judges],
        "same_family": [kinship.model_dump(mode="json") for kinship in report.kinships],
    }


def _cache_saved(run: RunData) -> Decimal | None:
    if not run.summary.usage_known:
        return None
    saved = Decimal(0)
    for row in run.ledger():
        if row.status == "ok" and (row.usage.cache_read_tokens or row.usage.cache_write_tokens):
            if row.cost_usd is None or row.uncached_cost_usd is None:
                return None
            saved += row.uncached_cost_usd - row.cost_usd
    return saved
