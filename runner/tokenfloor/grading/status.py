"""Decides a conversation's status from its checks, verdict and evaluators."""

from collections.abc import Sequence

from tokenfloor.core.results import CheckResult, Evaluations, Status, Verdict
from tokenfloor.core.transcript import Ending
from tokenfloor.grading.evaluators import Selection

StatusAndProblems = tuple[Status, list[str]]


def status_from_checks_and_verdict(
    ending: Ending, checks: Sequence[CheckResult], verdict: Verdict | None
) -> StatusAndProblems:
    """Decide the status without evaluators. A failure outranks whatever could not be decided."""
    problems = [ending.reason] if ending.by == "agent_failure" else []
    problems += [breach.message for check in checks for breach in check.breaches]
    if verdict and verdict.passed is False:
        unmet = [f"the judge: not met: {each.criterion} ({each.reason})" for each in verdict.criteria if not each.met]
        problems += unmet or [verdict.reason if verdict.recorded else f"the judge: {verdict.reason}"]
    if problems:
        return "failed", problems
    errors = list(dict.fromkeys(check.undecided for check in checks if check.undecided))
    if verdict and verdict.passed is None:
        errors.append(f"no verdict: {verdict.reason}")
    if errors:
        return "errored", errors
    return "passed" if checks or verdict else "ungraded", []


def apply_pass_score(so_far: StatusAndProblems, selection: Selection, found: Evaluations) -> StatusAndProblems:
    """Revise the status by the evaluators' `pass_score`, if the suite has one."""
    status, problems = so_far
    if selection.pass_score is None:
        return so_far
    weighed = {key: result for key, result in found.results.items() if key in selection.weights}
    if found.passed is False:
        lowest = min((r.score, key) for key, r in weighed.items() if r.score is not None)[1]
        under = f"the evaluators' score, {found.score:.3g}, is under {selection.pass_score:g}"
        return "failed", [*(problems if status == "failed" else ()), f"{under}; {lowest}: {weighed[lowest].reason}"]
    if status in ("failed", "errored"):
        return so_far
    if found.passed:
        return "passed", []
    unread = [f"no score from {key}: {r.reason}" for key, r in weighed.items() if r.status == "unscored"]
    unread += [f"{key} left turns unscored, which could fail it" for key, r in weighed.items() if r.least is not None]
    if unread:
        return "errored", unread
    return so_far if status == "passed" else ("errored", ["nothing graded it: none of the evaluators applies"])
