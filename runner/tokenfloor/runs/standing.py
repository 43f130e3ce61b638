"""Runs on standing workers: handing one over, again if need be, and cancelling any run."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from uuid import uuid4

from tokenfloor.core.errors import InputError
from tokenfloor.core.summary import Summary
from tokenfloor.runs import code, submit
from tokenfloor.runs.offers import standing_workers, why_unserved
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.queue import RUN_OPENED, STANDING_QUEUE, clear_queue, remove_queue
from tokenfloor.runs.summarise import summarise
from tokenfloor.spec.config import Config
from tokenfloor.spec.policy import Needs
from tokenfloor.spec.suite import Suite
from tokenfloor.store import keys
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import DRIVER_SECONDS, RunStore

SETTLING_SECONDS = 20  # that a resume waits for the calls that were in flight when the run stopped


class Conflict(InputError):
    """What was asked is well formed, and cannot be done as things stand."""


async def hand_over(
    db: Database,
    suite: Suite,
    config: Config,
    run_id: str,
    options: RunOptions,
    *,
    code_at_hand: bool,
    revision: str | None = None,
) -> Manifest:
    """With the agent's code at hand, the run is held to that. Without, to `revision`, or else to a worker's."""
    manifest = await asyncio.to_thread(submit.freeze, suite, config, run_id, with_code=False)
    submit.check_cap(manifest, options.max_cost_usd)
    workers = await standing_workers(db)
    _require_served(why_unserved(workers, manifest, revision))
    if code_at_hand:
        manifest = manifest.model_copy(update={"code": await asyncio.to_thread(code.fingerprint, suite, config)})
        _require_served(why_unserved(workers, manifest))
    elif Needs.of(suite).reach_code:
        offer = next(offer for _, offer in workers if not offer.refusal(manifest, revision))
        holding = offer.holding_for(manifest, revision)
        manifest = manifest.model_copy(update={"code": holding.code if holding else {}})

    store = RunStore(db, run_id)
    if not await store.drive(driver := uuid4().hex):
        raise Conflict(str(submit.id_in_use(run_id)))
    async with driving(store, driver):
        if await store.manifest():
            raise Conflict(str(submit.id_in_use(run_id)))
        await store.create(manifest, suite.scenarios)
        await begin(store, manifest, STANDING_QUEUE, options)
    return manifest


async def hand_over_again(store: RunStore, manifest: Manifest, options: RunOptions) -> None:
    _require_served(why_unserved(await standing_workers(store.db), manifest))
    async with taken_over(store):
        await begin(store, manifest, STANDING_QUEUE, options)


async def begin(store: RunStore, manifest: Manifest, queue: str, options: RunOptions) -> None:
    """Every start and every resume comes through here, on any queue."""
    earlier = await store.fields(store.keys.run)
    priority = int(earlier.get("priority", 0)) if options.priority is None else options.priority
    if options.max_cost_usd is not None:
        submit.check_cap(manifest, options.max_cost_usd)
        await store.set_cap(Decimal(str(options.max_cost_usd)))
    await submit.start(store, manifest, queue, priority)
    await store.db.publish(keys.news(queue), RUN_OPENED)


async def status_of(store: RunStore, manifest: Manifest, with_problems: bool = True) -> Summary:
    """Its summary, which says why when no standing worker is left that can serve it."""
    summary = await summarise(store, manifest, with_problems)
    if summary.state != "running" or await store.queue() != STANDING_QUEUE:
        return summary
    if not (why := why_unserved(await standing_workers(store.db), manifest)):
        return summary
    return summary.model_copy(update={"reason": why, "binding": "workers", "seconds_left": None})


async def cancel(store: RunStore, reason: str = "") -> bool:
    """False when it had stopped already. Calls in flight go on, and get their ledger rows."""
    if not await store.stop("cancelled", reason):
        return False
    if await store.queue() == STANDING_QUEUE:
        await asyncio.to_thread(clear_queue, store.db.url, store.run_id)
    return True


async def has_settled(store: RunStore) -> bool:
    """Of a run that has stopped: whether no living worker still waits for a reply."""
    db = store.db
    if not await db.hlen(store.keys.unanswered):
        return True
    return not await db.zcount(store.keys.released, await db.seconds(), "+inf")


@asynccontextmanager
async def taken_over(store: RunStore) -> AsyncIterator[None]:
    """For a resume. A command that was killed leaves its lock to expire."""
    driver, deadline = uuid4().hex, time.monotonic() + DRIVER_SECONDS + 1
    while not await store.drive(driver):
        if time.monotonic() > deadline:
            raise Conflict(f"Run {store.run_id!r} is still running. `tokenfloor status {store.run_id}` shows it.")
        await asyncio.sleep(0.1)
    async with driving(store, driver):
        if (queue := await store.queue()) == STANDING_QUEUE:
            if await store.state() == "running":
                raise Conflict(f"Run {store.run_id!r} is still running, on standing workers.")
            await _wait_for_replies(store)
        elif queue:
            await store.stop("interrupted", "resumed")
            await asyncio.to_thread(remove_queue, store.db.url, queue)
        yield


@asynccontextmanager
async def driving(store: RunStore, driver: str) -> AsyncIterator[None]:
    """Keeps the lock that `driver` has taken, and gives it up."""

    async def keep() -> None:
        while True:
            await asyncio.sleep(DRIVER_SECONDS / 5)
            with suppress(*UNREACHABLE):
                await store.drive(driver)

    keeper = asyncio.create_task(keep())
    try:
        yield
    finally:
        keeper.cancel()
        with suppress(*UNREACHABLE):
            if await store.drive(driver):
                await store.db.delete(store.keys.driver)


async def _wait_for_replies(store: RunStore) -> None:
    """One that came after the resume could not be journalled, and would be paid for again."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while not await has_settled(store):
        if time.monotonic() > deadline:
            raise Conflict(f"Run {store.run_id!r} still has calls in flight. Resume it once they are answered.")
        await asyncio.sleep(0.1)


def _require_served(why_not: str) -> None:
    if why_not:
        raise Conflict(f"No worker can serve the run, so it was not submitted: {why_not}.")
