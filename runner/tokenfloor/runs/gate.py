"""Whether a finished run passes."""

from collections.abc import Sequence
from decimal import Decimal

from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import GateResult, Summary
from tokenfloor.spec.suite import Gate

_MOST_NAMED = 5


def judge_run(gate: Gate | None, summary: Summary, not_passed: Sequence[Outcome]) -> GateResult | None:
    """None while too much is missing to say."""
    gate, counts = gate or Gate(), summary.conversations
    graded = counts.passed + counts.failed
    required = [o for o in not_passed if not {o.scenario, *o.tags}.isdisjoint(gate.must_pass)]
    broken = [outcome.conversation for outcome in required if outcome.status == "failed"]
    incomplete = summary.state != "finished" or not graded or counts.errored / counts.total > gate.max_errored
    if incomplete or (required and not broken):
        return None

    reasons = []
    if gate.pass_rate is None and not gate.must_pass and counts.failed:
        reasons.append(f"{counts.failed} of {graded} conversations failed")
    if gate.pass_rate is not None and counts.passed / graded < gate.pass_rate:
        reasons.append(f"{counts.passed} of {graded} passed, which is under {gate.pass_rate * 100:g}%")
    if broken:
        more = f" and {len(broken) - _MOST_NAMED} more" if len(broken) > _MOST_NAMED else ""
        reasons.append(f"must pass, and failed: {', '.join(broken[:_MOST_NAMED])}{more}")
    if gate.max_cost_usd and (summary.cost_usd is None or summary.cost_usd > Decimal(str(gate.max_cost_usd))):
        cost = "an unknown sum" if summary.cost_usd is None else f"${summary.cost_usd:.4f}"
        reasons.append(f"it cost {cost}, and the most allowed is ${gate.max_cost_usd:g}")
    if gate.max_minutes is not None and summary.wall_seconds > gate.max_minutes * 60:
        reasons.append(f"it took {summary.wall_seconds / 60:.2f} minutes, and the most allowed is {gate.max_minutes:g}")
    return GateResult(passed=not reasons, reasons=tuple(reasons))
