"""Ends a job that broke outside its dialogue and grading, such as while it was loading its scenario.

Left alone, its lease would expire and the conversation would come back, only to break again.
"""

import logging

from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Ending
from tokenfloor.runs.repeated_errors import count_error
from tokenfloor.store.claim import ConversationClaim
from tokenfloor_workers.jobs.open_run import OpenRun

log = logging.getLogger(__name__)


async def end_broken_job(run: OpenRun, number: int, claim: ConversationClaim | None, error: Exception) -> None:
    """Error the conversation. If not even that can be done, stop the run."""
    log.error("Conversation number %d of run %s broke", number, run.manifest.run_id, exc_info=error)
    reason = f"a bug in tokenfloor: {type(error).__name__}: {error}"
    if not (claim and await _store_error(run, claim, type(error).__name__, reason)):
        await run.store.stop("stopped", f"conversation number {number} cannot be played: {reason.splitlines()[0]}")


async def _store_error(run: OpenRun, claim: ConversationClaim, cause: str, reason: str) -> bool:
    try:
        slot = run.manifest.slot(claim.number)
        scenario = await run.store.scenario(slot.scenario_index)
        outcome = Outcome(
            conversation=run.manifest.name_of(claim.number, scenario),
            scenario=scenario.id,
            repeat=slot.repeat,
            arm=slot.arm,
            tags=tuple(scenario.tags),
            status="errored",
            problems=(reason,),
            ending=Ending(by="error", reason=reason),
        )
        await count_error(run.store, slot.arm, cause, reason)
        await claim.finish(outcome, unplayed_turns=0)
    except Exception:  # most likely the same error, which has been logged
        return False
    return True
