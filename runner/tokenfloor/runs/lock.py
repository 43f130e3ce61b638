"""One command at a time starts a run or starts it again, on any queue: the one that holds its lock."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from uuid import uuid4

from tokenfloor.core.errors import InputError
from tokenfloor.runs import start
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.queue import RUN_OPENED, STANDING_QUEUE, remove_queue
from tokenfloor.store import keys
from tokenfloor.store.connection import UNREACHABLE
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.run import DRIVER_SECONDS, RunStore

SETTLING_SECONDS = 20  # that a resume waits for the calls that were in flight when the run stopped


class Conflict(InputError):
    """What was asked is well formed, and cannot be done as things stand."""


async def begin(store: RunStore, manifest: Manifest, queue: str, options: RunOptions) -> None:
    """Every start and every resume comes through here, on any queue."""
    earlier = await store.fields(store.keys.run)
    priority = int(earlier.get("priority", 0)) if options.priority is None else options.priority
    if options.max_cost_usd is not None:
        start.check_cap(manifest, options.max_cost_usd)
        await store.set_cap(Decimal(str(options.max_cost_usd)))
    await start.start(store, manifest, queue, priority)
    await store.db.publish(keys.news(queue), RUN_OPENED)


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
    async with holding_lock(store, driver):
        if (queue := await store.queue()) == STANDING_QUEUE:
            if await store.state() == "running":
                raise Conflict(f"Run {store.run_id!r} is still running, on standing workers.")
            await _wait_for_replies(store)
        elif queue:
            await store.stop("interrupted", "resumed")
            await asyncio.to_thread(remove_queue, store.db.url, queue)
        yield


@asynccontextmanager
async def holding_lock(store: RunStore, driver: str) -> AsyncIterator[None]:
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
