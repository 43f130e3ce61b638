"""A worker's client of the shared token bucket: reserve before sending a call, and settle afterwards."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from tokenfloor.core.errors import Halted
from tokenfloor.core.tasks import start_task, supervise
from tokenfloor.ratelimit import scripts
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import Lease, PoolHealth, Settlement, Ticket, unsent
from tokenfloor.ratelimit.wait_queue import WaitQueue
from tokenfloor.store import keys
from tokenfloor.store.claim import renew
from tokenfloor.store.connection import UNREACHABLE, Database

_RENEWALS_PER_LEASE = 5  # so that a lease outlives a few late renewals
_FRESH_SHARE_OF_LEASE = 1 / 3  # an older grant might expire before it is first renewed
_LISTEN_SECONDS, _RESUBSCRIBE_SECONDS = 20, 0.5


class RateLimiter:
    """The rate limiter, as one worker process uses it. The token buckets themselves are in Redis.

        async with RateLimiter(db) as limiter:
            async with limiter.reserve(ticket) as lease:  # waits until the rate limits allow the call
                ...  # send it
                await limiter.settle(lease, settlement)

    While it is open, it renews the leases of calls in flight and listens for news that a waiting call may go.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._queues: dict[tuple[str, Route], WaitQueue] = {}
        self._leases: dict[str, Lease] = {}
        self._settling: set[asyncio.Task[PoolHealth]] = set()
        self._closed = False
        self.charging_rules: dict[Route, str | None] = {}  # as the latest answer on each route gave them

    async def __aenter__(self) -> Self:
        subscribed = asyncio.Event()
        self._background = [
            supervise(lambda: self._listen_for_wakes(subscribed), "Listening for the rate limiter's wake-ups"),
            supervise(self._renew_leases, "Renewing the leases of calls in flight"),
        ]
        await subscribed.wait()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await asyncio.gather(*(queue.task for queue in self._queues.values() if queue.task))
        await asyncio.gather(*self._settling, return_exceptions=True)
        for task in self._background:
            task.cancel()
        await asyncio.wait(self._background)

    def close(self) -> None:
        """Grant nothing more. Calls in flight go on, and settle."""
        self._closed = True
        for queue in self._queues.values():
            queue.fail_all(Halted("the worker is stopping"))

    @asynccontextmanager
    async def reserve(self, ticket: Ticket) -> AsyncIterator[Lease]:
        """Wait until the rate limits allow a call, and hold its lease. Leaving the block ends an unsettled lease.

        Raises Halted if the run or the worker stops, CallFailed if the call can never be granted,
        and KeyUnusable if the key's daily limit or monthly cap is spent.
        """
        lease = await self._wait(ticket)
        self._leases[ticket.attempt] = lease
        try:
            yield lease
        finally:
            if ticket.attempt in self._leases:
                self._settle_later(lease, Settlement("rejected"))

    async def _wait(self, ticket: Ticket) -> Lease:
        while True:
            if self._closed:
                raise Halted("the worker is stopping")
            name = (ticket.claim.run.run_id, ticket.route)
            if name not in self._queues:
                self._queues[name] = WaitQueue(ticket.claim.run, ticket.route, self._abandon)
            lease = await self._queues[name].wait(ticket)
            # A process that was frozen meanwhile may have lost both the lease and the conversation.
            if time.monotonic() - lease.granted_at < self._db.lease_seconds * _FRESH_SHARE_OF_LEASE:
                return lease
            await self.settle(lease, unsent(ticket))

    async def settle(self, lease: Lease, settlement: Settlement) -> PoolHealth:
        """Report how a call ended. A 429 pauses every worker that shares its rate limit."""
        health = await scripts.settle(self._db, lease, settlement)
        self._leases.pop(lease.ticket.attempt, None)
        self.charging_rules[lease.ticket.route] = health.rule
        return health

    def _abandon(self, lease: Lease) -> None:
        """Give back a grant whose caller has stopped waiting."""
        self._settle_later(lease, unsent(lease.ticket))

    def _settle_later(self, lease: Lease, settlement: Settlement) -> None:
        """Settle in the background, since the caller may be a task that is being cancelled."""
        self._leases.pop(lease.ticket.attempt, None)
        task = start_task(self.settle(lease, settlement), "Settling a call", expected=UNREACHABLE)
        self._settling.add(task)
        task.add_done_callback(self._settling.discard)

    async def _renew_leases(self) -> None:
        """Keep the leases of calls in flight from expiring, and forget the queues that are idle."""
        while True:
            await asyncio.sleep(self._db.lease_seconds / _RENEWALS_PER_LEASE)
            by_account = defaultdict(list)
            for attempt, lease in self._leases.items():
                by_account[lease.account].append(attempt)
            for account, attempts in by_account.items():
                await renew(self._db, f"{keys.ACCOUNT}{account}:deadlines", attempts)
            self._queues = {name: queue for name, queue in self._queues.items() if queue.task}

    async def _listen_for_wakes(self, subscribed: asyncio.Event) -> None:
        """Pass Redis's wake-ups to the queues. A missed one costs little, since a queue asks again within a second."""
        while True:
            with suppress(*UNREACHABLE):
                async with self._db.pubsub(ignore_subscribe_messages=True) as channel:
                    await channel.subscribe(keys.WAKE_CHANNEL)
                    subscribed.set()
                    while True:
                        if message := await channel.get_message(timeout=_LISTEN_SECONDS):
                            for queue in self._queues.values():
                                queue.wake(message["data"])
            await asyncio.sleep(_RESUBSCRIBE_SECONDS)
