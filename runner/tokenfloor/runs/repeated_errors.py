"""Stops a run whose conversations keep meeting the same error, so that a mistake is not paid for a thousand times.

To take part, raise `CallFailed` with a `cause`. Errors are alike when their causes are equal. A large run is also
held back until its graders have answered once, so that their errors show before most of the money is spent.
"""

import re
from collections import Counter
from collections.abc import Sequence

from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import of_arm

MAX_ALIKE = 10
LARGE_RUN = 3 * MAX_ALIKE  # conversations
SAME_ERROR = "met the same error"

# Such errors come back sooner than answers do, so ten in a row may be a small part of a sound suite.
_ABOUT_ONE_PROMPT = re.compile(
    r"filter|flagged|content.{0,12}policy|refused to|too (long|large)|context (length|size)|needs at least", re.I
)
# A run's suite is frozen, so `resume` would only meet these again.
_SUITE_MUST_CHANGE = re.compile(r"raise \S+\.max_tokens|in a new run|HTTP 4(00|13|22)\b|try a more capable judge")
_UNREADABLE_GRADE = re.compile(r"the judge's reply holds no|the judge refused")


async def count_error(
    run: RunStore, arm: str | None, cause: str, message: str, in_a_row: bool = True, reset_by: Sequence[str] = ()
) -> None:
    """Count one conversation's error.

    With `in_a_row`, a graded conversation of its arm starts the count again. A rise in the totals `reset_by` does so
    in its place.
    """
    graded = [of_arm(arm, status) if arm else status for status in ("passed", "failed")]
    count = await run.count_error(f"{arm or ''}:{cause}", reset_by=reset_by or (graded if in_a_row else []))
    if count < MAX_ALIKE:
        return
    totals, (_, under_way, waiting) = await run.totals(), await run.backlog()
    if _ABOUT_ONE_PROMPT.search(message) and count < under_way:
        return
    if in_a_row and not waiting and any(totals[name] for name in reset_by or graded):
        return  # others have succeeded and all have begun, so the gate's `max_errored` decides
    whose = f" of arm {arm!r}" if arm else ""
    await run.stop("stopped", f"{count} conversations{whose} {SAME_ERROR}: {message.splitlines()[0]}")


def answers_of(grader: str, arm: str | None) -> str:
    """The name of the total that counts a grader's readable answers."""
    return f"answers:{grader}:{arm or ''}"


def most_until_graded(manifest: Manifest, totals: Counter[str]) -> int | None:
    """A cap on conversations at once, while a large run has yet to hear from a grader that answers only at the end.

    A judge that scores turns needs none: each conversation waits for it instead, in the workers' jobs/grade.py.
    """
    if manifest.conversations < LARGE_RUN or totals["passed"] or totals["failed"] or totals["ungraded"]:
        return None
    evaluators = manifest.evaluators and manifest.evaluators.most_calls(1)
    late = evaluators or any(map(_judge_answers_late, manifest.suite.played()))
    return manifest.conversations // 3 if late and not manifest.source else None


def _judge_answers_late(suite: Suite) -> bool:
    return suite.judge is not None and not (suite.judge.per_turn and suite.judge.from_turn <= 2)


def suite_must_change(error: str, every_time: bool) -> bool:
    """Whether only another suite cures an error. An unreadable grade may be chance, unless it comes `every_time`."""
    return bool(_SUITE_MUST_CHANGE.search(error) or (every_time and _UNREADABLE_GRADE.search(error)))
