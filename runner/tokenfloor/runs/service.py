"""Runs on standing workers: submitting, resubmitting, status and cancelling."""

import asyncio
from uuid import uuid4

from tokenfloor.core.summary import Summary
from tokenfloor.runs import code, consent, start
from tokenfloor.runs.forecast import KnownRuns, with_other_runs
from tokenfloor.runs.offers import standing_workers, why_unserved
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.pace import without_worker
from tokenfloor.runs.start import Conflict, begin, holding_lock, taken_over
from tokenfloor.runs.summary import finalise
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import RequiredAccess
from tokenfloor.spec.suite import Suite
from tokenfloor.store.connection import Database
from tokenfloor.store.eviction import require_no_eviction
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE, clear_queue
from tokenfloor.store.run import RunStore


async def submit_run(
    db: Database,
    suite: Suite,
    config: Config,
    run_id: str,
    options: RunOptions,
    *,
    code_at_hand: bool,
    revision: str | None = None,
) -> Manifest:
    """Submit a new run to the standing workers. Raises Conflict if none can serve it, or its id is in use.

    With `code_at_hand`, workers must have this machine's code. Otherwise they must have `revision`, or the first's.
    """
    manifest = await asyncio.to_thread(start.freeze, suite, config, run_id, with_code=False)
    start.check_cap(manifest, options.max_cost_usd)
    consent.check_plan(manifest, options)
    await require_no_eviction(db)
    workers = await standing_workers(db)
    _require_served(why_unserved(workers, manifest, revision))
    if code_at_hand:
        manifest = manifest.model_copy(update={"code": await asyncio.to_thread(code.fingerprint, suite, config)})
        _require_served(why_unserved(workers, manifest))
    elif RequiredAccess.of(suite).uses_code:
        offer = next(offer for _, offer in workers if not offer.why_cannot_serve(manifest, revision))
        entry = offer.allowed_code_for(manifest, revision)
        manifest = manifest.model_copy(update={"code": entry.code if entry else {}})

    store = RunStore(db, run_id)
    if not await store.lock(owner := uuid4().hex):
        raise start.id_in_use(run_id)
    async with holding_lock(store, owner):
        if await store.manifest():
            raise start.id_in_use(run_id)
        await store.create(manifest, suite.scenarios)
        await begin(store, manifest, STANDING_QUEUE, options)
    return manifest


async def resubmit_run(store: RunStore, manifest: Manifest, options: RunOptions) -> None:
    """Resume a stopped run on the standing workers."""
    await require_no_eviction(store.db)
    _require_served(why_unserved(await standing_workers(store.db), manifest))
    async with taken_over(store):
        await begin(store, manifest, STANDING_QUEUE, options)


async def status_of(
    store: RunStore, manifest: Manifest, with_problems: bool = True, known: KnownRuns | None = None
) -> Summary:
    """Finalise or summarise a run. While it runs, allow for other runs, and say so if no worker can serve it.

    A caller that asks about many runs at once passes the same `known` for each, which saves reading them again.
    """
    summary = await finalise(store, manifest, with_problems)
    if summary.state != "running":
        return summary
    if summary.pace.submitted and (why := why_unserved(await standing_workers(store.db), manifest)):
        return without_worker(summary).model_copy(update={"reason": why})
    return await with_other_runs(store, manifest, summary, {} if known is None else known)


async def cancel(store: RunStore, reason: str = "") -> bool:
    """Cancel a run. False if it had stopped already. Calls in flight go on, and get their ledger rows."""
    if not await store.stop("cancelled", reason):
        return False
    if await store.queue() == STANDING_QUEUE:
        await asyncio.to_thread(clear_queue, store.db.url, store.run_id)
    return True


def _require_served(why_not: str) -> None:
    if why_not:
        raise Conflict(f"No worker can serve the run, so it was not submitted: {why_not}.")
