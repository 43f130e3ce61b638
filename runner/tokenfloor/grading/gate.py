"""Whether a finished run passes."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from tokenfloor.core.errors import InputError
from tokenfloor.core.results import EvaluatorTotal, Outcome, RunEvaluations
from tokenfloor.core.summary import GateResult, Summary
from tokenfloor.grading.evaluators import Selection
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.suite import Gate

_MAX_NAMED = 5


def check_gate(gate: Gate | None, selection: Selection | None) -> None:
    """A gate on a score that will never be given could only pass unchecked."""
    if not gate or (gate.score is None and not gate.evaluators):
        return
    if selection is None:
        raise InputError(
            "The gate asks for evaluators' scores, and the suite has no `evaluators`. Add them, or --preset."
        )
    chosen = [*selection.evaluators, *(each.key for each in selection.dropped)]
    for key in gate.evaluators:
        if key not in chosen:
            raise InputError(f"gate.evaluators names {key!r}, which is not chosen{suggestion(key, chosen)}")


def thresholds_in_words(gate: Gate | None) -> tuple[str, ...]:
    """The thresholds that let a run pass although some of its conversations failed or errored."""
    gate, thresholds = gate or Gate(), []
    if gate.pass_rate is not None:
        thresholds.append(f"the pass rate is at least {gate.pass_rate * 100:g}%")
    if gate.must_pass:
        thresholds.append("every conversation in `must_pass` passed")
    if gate.max_errored:
        thresholds.append(f"at most {gate.max_errored * 100:g}% of the conversations errored")
    return tuple(thresholds)


def missing_scores(gate: Gate | None, summary: Summary) -> list[str]:
    """Why the gate cannot decide on the evaluators' scores."""
    if not gate or not (found := summary.evaluations):
        return []
    missing = ["no evaluator applies"] if gate.score is not None and found.score is None else []
    for key, total in found.evaluators.items():
        if key in gate.evaluators or (gate.score is not None and total.weight):
            if total.unscored / summary.conversations.total > gate.max_errored:
                return [f"{key} left {total.unscored:,} unscored ({total.reason})"]
            if key in gate.evaluators and total.score is None:
                missing.append(f"{key} has no score ({total.reason})")
            doubtful = _in_doubt(total, gate.evaluators.get(key)) or (total.weight and _in_doubt(found, gate.score))
            if doubtful and total.partly_scored / summary.conversations.total > gate.max_errored:
                missing.append(f"{key} left turns unscored, which could fail it")
    return missing


def _in_doubt(found: EvaluatorTotal | RunEvaluations, needed: float | None) -> bool:
    if needed is None or found.least is None or found.score is None:
        return False
    return found.least < needed <= found.score


def _in_arm(arm: str | None) -> str:
    return f"in arm {arm!r}, " if arm else ""


def _low_scores(gate: Gate, arm: str | None, found: RunEvaluations) -> Iterator[str]:
    """An evaluator that the budget tier dropped is not held to its figure, and the report names it."""
    held = [("the evaluators' score", found.score, gate.score)]
    held += [(key, total.score, gate.evaluators.get(key)) for key, total in found.evaluators.items()]
    for name, score, least in held:
        if score is not None and least is not None and score < least:
            yield f"{_in_arm(arm)}{name} is {score:.3g}, which is under {least:g}"


def _low_pass_rates(least: float, summary: Summary) -> Iterator[str]:
    """The rate is the headline's. It differs from a count of conversations only where some repeats errored."""
    headline = {figures.arm: figures.pass_rate for figures in summary.headline}
    for arm, counts in summary.counts_by_arm.items():
        graded = counts.passed + counts.failed
        counted = round(counts.passed / graded, 12)
        rate = counted if (weighted := headline.get(arm)) is None else round(weighted, 12)
        if rate < least:
            found = f"{counts.passed} of {graded} passed" if rate == counted else f"the pass rate is {rate:.1%}"
            yield f"{_in_arm(arm)}{found}, which is under {least * 100:g}%"


def judge_run(
    gate: Gate | None,
    summary: Summary,
    not_passed: Sequence[Outcome],
    scores_by_arm: Mapping[str | None, RunEvaluations] | None = None,
) -> GateResult | None:
    """Decide whether a run passes, or return None while too much is missing. Each arm must pass by itself."""
    gate, counts = gate or Gate(), summary.conversations
    graded = counts.passed + counts.failed
    required = [o for o in not_passed if not {o.scenario, *o.tags}.isdisjoint(gate.must_pass)]
    broken = [outcome.conversation for outcome in required if outcome.status == "failed"]
    measured = summary.evaluations and summary.evaluations.score is not None and gate.pass_rate is None
    incomplete = summary.state != "finished" or counts.errored / counts.total > gate.max_errored
    if incomplete or not (graded or measured) or (required and not broken) or missing_scores(gate, summary):
        return None
    if gate.pass_rate is not None and not all(arm.passed + arm.failed for arm in summary.counts_by_arm.values()):
        return None

    reasons = [reason for arm, found in (scores_by_arm or {}).items() for reason in _low_scores(gate, arm, found)]
    if gate.pass_rate is None and not gate.must_pass and counts.failed:
        reasons.append(f"{counts.failed} of {graded} conversations failed")
    if gate.pass_rate is not None:
        reasons += _low_pass_rates(gate.pass_rate, summary)
    if broken:
        more = f" and {len(broken) - _MAX_NAMED} more" if len(broken) > _MAX_NAMED else ""
        reasons.append(f"must pass, and failed: {', '.join(broken[:_MAX_NAMED])}{more}")
    if gate.max_cost_usd and (summary.cost_usd is None or summary.cost_usd > Decimal(str(gate.max_cost_usd))):
        cost = "an unknown amount" if summary.cost_usd is None else f"${summary.cost_usd:.4f}"
        reasons.append(f"it cost {cost}, and the most allowed is ${gate.max_cost_usd:g}")
    if gate.max_minutes is not None and summary.wall_seconds > gate.max_minutes * 60:
        reasons.append(f"it took {summary.wall_seconds / 60:.2f} minutes, and the most allowed is {gate.max_minutes:g}")
    return GateResult(passed=not reasons, reasons=tuple(reasons))
