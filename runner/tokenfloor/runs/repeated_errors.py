"""Stops a run whose conversations keep meeting the same error, so that a mistake is not paid for a thousand times.

To take part, raise `CallFailed` with a `cause`. Errors are alike when their causes are equal. A large run is also
held back until its graders have answered once, so that their errors show before most of the money is spent.
"""

from collections import Counter
from collections.abc import Sequence

from tokenfloor.core.errors import ErrorKind
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import Remedy
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import of_arm

MAX_ALIKE = 10
MAX_CUT_OFF = 3  # fewer, since each has paid for tens of thousands of tokens
LARGE_RUN = 3 * MAX_ALIKE  # conversations
EARLY_TURNS = 3  # a first score comes early if it is of a turn before this one, and this one is played

# A run's suite is frozen, so `resume` would only meet these again.
_WILL_RECUR: set[ErrorKind] = {"setting", "rejected_prompt"}
# These may be chance, unless nothing has been graded.
_MAY_RECUR: set[ErrorKind] = {"unreadable_grade", "refused_grade"}


async def count_error(
    run: RunStore,
    arm: str | None,
    cause: str,
    message: str,
    kind: ErrorKind | None = None,
    *,
    in_a_row: bool = True,
    reset_by: Sequence[str] = (),
) -> None:
    """Count an error.

    With `in_a_row`, a graded conversation of its arm starts the count again. A rise in the totals `reset_by` does so
    in its place.
    """
    graded = [of_arm(arm, status) if arm else status for status in ("passed", "failed")]
    count = await run.count_error(f"{arm or ''}:{cause}", reset_by=reset_by or (graded if in_a_row else []))
    if count < MAX_ALIKE:
        return
    totals, (_, under_way, waiting) = await run.totals(), await run.backlog()
    if is_about_one_prompt(kind) and count < under_way:
        return  # such errors come back sooner than answers do, so they may be a small part of a sound suite
    if in_a_row and not waiting and any(totals[name] for name in reset_by or graded):
        return  # others have succeeded and all have begun, so the gate's `max_errored` decides
    await _stop(run, arm, count, message, kind)


async def count_cut_off(run: RunStore, manifest: Manifest, arm: str | None, role: str, model: str) -> None:
    """Count a reply that was cut off at the highest default cap, for a role that has had no whole reply."""
    count = await run.count_error(f"{arm or ''}:cut off:{role}:{model}", reset_by=[])
    if count >= MAX_CUT_OFF and manifest.total_turns >= MAX_ALIKE:  # a smaller run has little left to save
        why = (
            f"model {model!r} was cut off as the {role}, even at the highest default output "
            "cap: lower its reasoning effort, use another model or set a higher "
            f"{role}.max_tokens, and start a new run"
        )
        await _stop(run, arm, count, why, "setting")


async def _stop(run: RunStore, arm: str | None, count: int, message: str, kind: ErrorKind | None) -> None:
    where = f" in arm {arm!r}" if arm else ""
    remedy: Remedy = "change_suite" if kind in _WILL_RECUR | _MAY_RECUR else "resume"
    await run.stop("stopped", f"the same error happened {count} times{where}: {message.splitlines()[0]}", remedy)


def is_about_one_prompt(kind: ErrorKind | None) -> bool:
    """Whether an error comes from one conversation's content, such as filtered words, and not from a setting."""
    return kind in ("one_prompt", "rejected_prompt", "refused_grade")


def answers_of(grader: str, arm: str | None) -> str:
    """The name of the total that counts a grader's readable answers."""
    return f"answers:{grader}:{arm or ''}"


def most_until_graded(manifest: Manifest, totals: Counter[str]) -> int | None:
    """A cap on conversations at once, while a large run has yet to hear from a grader that answers only at the end.

    A judge that scores early turns needs none: each conversation waits for it instead, in the workers' jobs/grade.py.
    An answer to the judge's opening call, made there too, lifts the cap.
    """
    third, graded = manifest.conversations // 3, totals["passed"] + totals["failed"]
    if manifest.conversations < LARGE_RUN or manifest.source or graded + totals["ungraded"] >= third:
        return None
    # Checks can grade a conversation that the evaluators could not.
    evaluated = any(totals[answers_of("evaluators", arm)] for arm in (None, *manifest.suite.arms))
    if manifest.evaluators and manifest.evaluators.most_calls(1) and not evaluated:
        return third
    short = manifest.total_turns < EARLY_TURNS * manifest.conversations
    arms = zip(manifest.suite.arm_names, manifest.suite.played(), strict=True)
    late = any(
        short or judge.from_turn >= EARLY_TURNS if judge.calls_for_each_turn else not totals[answers_of("judge", name)]
        for name, arm in arms
        if (judge := arm.judge)
    )
    return third if late and not graded else None


def remedy_for_errors(outcomes: Sequence[Outcome], none_graded: bool, regraded: bool) -> Remedy:
    """Decide what fixes the errored conversations of a finished run. `regraded` is a run of `tokenfloor judge`."""
    errored = [outcome for outcome in outcomes if outcome.status == "errored"]
    recurring = _WILL_RECUR | _MAY_RECUR if none_graded else _WILL_RECUR
    if not errored or not all(kind in recurring for outcome in errored for kind in _error_kinds(outcome)):
        return "resume"
    if regraded or all(outcome.ending.by != "error" for outcome in errored):
        return "change_graders"
    return "change_suite" if none_graded else "resume"  # a new run would pay again for all that were graded


def _error_kinds(outcome: Outcome) -> list[ErrorKind | None]:
    """List the kind of each error of an errored conversation. None is an error of no known kind."""
    if outcome.ending.by == "error":
        return [outcome.ending.error_kind]
    if any(check.undecided for check in outcome.checks):
        return [None]
    if outcome.verdict and outcome.verdict.passed is None:
        return [outcome.verdict.error_kind]
    results = outcome.evaluations.results.values() if outcome.evaluations else ()
    return [each.error_kind for each in results if each.status == "unscored" and each.by != "parts"] or [None]
