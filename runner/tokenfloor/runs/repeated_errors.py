"""Stops a run whose conversations keep ending in the same error, so that a mistake is not paid for a thousand times.

To take part, raise `CallFailed` with a `cause`. Errors are alike when their causes are equal.
"""

from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import of_arm

MAX_ALIKE = 10


async def count_error(run: RunStore, arm: str | None, cause: str, message: str, in_a_row: bool = True) -> None:
    """Count one conversation's error. With `in_a_row`, a graded conversation of its arm starts the count again."""
    graded = [of_arm(arm, status) if arm else status for status in ("passed", "failed")]
    count = await run.count_error(f"{arm or ''}:{cause}", reset_by=graded if in_a_row else [])
    if count >= MAX_ALIKE:
        whose = f" of arm {arm!r}" if arm else ""
        await run.stop("stopped", f"{count} conversations{whose} ended in the same error: {message.splitlines()[0]}")
