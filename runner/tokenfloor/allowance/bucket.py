"""A worker's side of the bucket: reserve before sending, and settle afterwards."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from tokenfloor.allowance.desk import Desk
from tokenfloor.allowance.route import DAY_SECONDS, Route
from tokenfloor.allowance.scripts import SETTLE
from tokenfloor.allowance.ticket import Lease, Settlement, Standing, Ticket, unsent
from tokenfloor.core.errors import Halted
from tokenfloor.core.limits import Reading
from tokenfloor.core.record import Json
from tokenfloor.store import keys
from tokenfloor.store.connection import UNREACHABLE, Database
from tokenfloor.store.hold import renew


class Bucket:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._desks: dict[tuple[str, Route], Desk] = {}
        self._leases: dict[str, Lease] = {}
        self._releases: set[asyncio.Task[Standing]] = set()
        self.closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        subscribed = asyncio.Event()
        self._chores = [asyncio.create_task(self._listen(subscribed)), asyncio.create_task(self._renew())]
        await subscribed.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await asyncio.gather(*(desk.pump for desk in self._desks.values() if desk.pump))
        await asyncio.gather(*self._releases, return_exceptions=True)
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)

    def close(self) -> None:
        """Grant nothing more. Calls in flight go on, and settle."""
        self.closed.set()
        for desk in self._desks.values():
            desk.dismiss(Halted("the worker is stopping"))

    @asynccontextmanager
    async def reserve(self, ticket: Ticket) -> AsyncIterator[Lease]:
        """However the block is left, the call's place in flight comes back."""
        lease = await self._wait(ticket)
        self._leases[ticket.attempt] = lease
        try:
            yield lease
        finally:
            if ticket.attempt in self._leases:
                self._release(lease, Settlement("rejected"))

    async def _wait(self, ticket: Ticket) -> Lease:
        while True:
            if self.closed.is_set():
                raise Halted("the worker is stopping")
            name = (ticket.hold.run.run_id, ticket.route)
            if name not in self._desks:
                self._desks[name] = Desk(ticket.hold.run, ticket.route, self._abandon)
            lease = await self._desks[name].wait(ticket)
            # A process that was frozen meanwhile may have lost both the lease and the conversation.
            if time.monotonic() - lease.granted_at < self._db.lease_seconds / 3:
                return lease
            await self.settle(lease, unsent(ticket))

    async def settle(self, lease: Lease, settlement: Settlement) -> Standing:
        ticket, route = lease.ticket, lease.ticket.route
        reply = await SETTLE(
            self._db,
            route=route.described,
            keys=ticket.hold.run.keys.for_scripts,
            account=lease.account,
            attempt=ticket.attempt,
            caller=f"{ticket.hold.run.run_id}:{ticket.hold.number}",
            key_name=route.key_name,
            model_name=route.model_name,
            prefix=ticket.prefix,
            result=settlement.result,
            reserved={**ticket.amounts, "in_flight": 1},
            charged=settlement.charged and {**settlement.charged, "in_flight": 1},
            readings=[_described(reading) for reading in settlement.limits.readings],
            spared=settlement.spared_tokens or None,
            organisation=settlement.limits.organisation,
            shown_account=route.account_of(settlement.limits.organisation),
            lag=(settlement.sent_at or lease.granted_at) - lease.granted_at,
            seconds=settlement.seconds,
            retry_after=settlement.retry_after_seconds,
            reason=settlement.reason,
            entry=settlement.entry,
        )
        self._leases.pop(ticket.attempt, None)
        return Standing(**reply)

    def _abandon(self, lease: Lease) -> None:
        self._release(lease, unsent(lease.ticket))

    def _release(self, lease: Lease, settlement: Settlement) -> None:
        self._leases.pop(lease.ticket.attempt, None)
        task = asyncio.create_task(self.settle(lease, settlement))
        self._releases.add(task)
        task.add_done_callback(self._releases.discard)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._db.lease_seconds / 5)
            by_account = defaultdict(list)
            for attempt, lease in self._leases.items():
                by_account[lease.account].append(attempt)
            for account, attempts in by_account.items():
                await renew(self._db, f"{keys.ACCOUNT}{account}:deadlines", attempts)
            self._desks = {name: desk for name, desk in self._desks.items() if desk.pump}

    async def _listen(self, subscribed: asyncio.Event) -> None:
        """A wake that is missed in an outage costs little: no pump sleeps longer than a second."""
        while True:
            with suppress(*UNREACHABLE):
                async with self._db.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe(keys.WAKE_CHANNEL)
                    subscribed.set()
                    while True:
                        if message := await channel.get_message(timeout=20):
                            for desk in self._desks.values():
                                desk.wake(message["data"])
            await asyncio.sleep(0.5)


def _described(reading: Reading) -> Json:
    ends_in = reading.window_ends_in_seconds
    fields = {
        "dimension": reading.dimension,
        "period": DAY_SECONDS if reading.period == "day" else 60,
        "limit": reading.limit,
        "remaining": reading.remaining,
        "coarseness": reading.coarseness,
        "window_ends_in": ends_in,
        "rounding": 1 if float(ends_in or 0).is_integer() else 0.001,  # of window_ends_in
        "refills": reading.refills,
        "holds": reading.holds,
        "for_key": reading.for_key,
    }
    return {name: value for name, value in fields.items() if value is not None}
