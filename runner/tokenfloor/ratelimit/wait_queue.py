"""The calls of one worker that wait for the rate limiter, for one run on one route."""

import asyncio
import time
from bisect import insort
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.scripts import Answer, acquire
from tokenfloor.ratelimit.ticket import KeyUnusable, Lease, Ticket
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import PICO

_MIN_BATCH, _MAX_BATCH = 2, 32  # the tickets in one request to Redis, which serves nobody else meanwhile
_TIMER_SLACK_SECONDS = 0.001  # so that the queue does not ask again just too early
_WARMING_SECONDS = 1  # how long a prefix is taken to be warming, if no wake-up comes


@dataclass(order=True)
class _Waiter:
    place: tuple[float, float, str]
    ticket: Ticket = field(compare=False)
    answer: asyncio.Future[Lease] = field(compare=False)


class WaitQueue:
    """A queue of tickets, in order of rank and arrival. One task asks Redis for all of them, so that calls do not poll.

    The order among the queues of all workers is decided in Redis, by lua/lib/fair_queue.lua.
    Tickets whose prompt prefix is being warmed are passed over, and keep their places.
    `abandon` is given any lease whose caller has stopped waiting.
    """

    def __init__(self, run: RunStore, route: Route, abandon: Callable[[Lease], None]) -> None:
        self._run, self._route, self._abandon = run, route, abandon
        self._id = uuid4().hex[:12]
        self._waiters: list[_Waiter] = []
        self._warming: dict[str | None, float] = {}  # by prefix, until when
        self._ask_again = asyncio.Event()
        self._account: str | None = None
        self.task: asyncio.Task[None] | None = None  # runs while any call waits

    async def wait(self, ticket: Ticket) -> Lease:
        """Join the queue, and return when the ticket is granted."""
        answer: asyncio.Future[Lease] = asyncio.get_running_loop().create_future()
        waiter = _Waiter((ticket.rank, ticket.arrived, ticket.attempt), ticket, answer)
        insort(self._waiters, waiter)
        if self.task is None:
            self.task = asyncio.create_task(self._serve())
        elif self._first(1) == [waiter]:
            self._ask_again.set()
        try:
            return await answer
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled() and not answer.exception():
                self._abandon(answer.result())
            self._ask_again.set()
            raise

    def wake(self, account: str) -> None:
        """Ask Redis again now, if this queue may be waiting on that account. "*" means every account."""
        if account == "*" or self._account in (account, None):
            self._warming = {}
            self._ask_again.set()

    def fail_all(self, error: Exception) -> None:
        """Make every waiting call raise this error."""
        for waiter in self._waiters:
            if not waiter.answer.done():
                waiter.answer.set_exception(error)
        self._ask_again.set()

    async def _serve(self) -> None:
        """Ask for the first tickets until none is left. If one is still posted then, an empty batch withdraws it."""
        size, posted = _MIN_BATCH, False
        try:
            while (batch := self._first(size)) or posted or self._waiters:
                self._ask_again.clear()
                if not batch and not posted:  # all that are left wait for a prefix
                    await self._sleep(_WARMING_SECONDS)
                    continue
                answered, wait = await self._ask(batch)
                size, posted = min(_MAX_BATCH, 2 * answered + _MIN_BATCH), answered < len(batch)
                if posted:
                    await self._sleep(wait)
        except Exception as error:
            self.fail_all(error)
        finally:
            self.task = None

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds + _TIMER_SLACK_SECONDS):
                await self._ask_again.wait()

    def _first(self, count: int) -> list[_Waiter]:
        """Return the first waiters that may go, after dropping those that were answered or cancelled."""
        first: list[_Waiter] = []
        index, now = 0, time.monotonic()
        while len(first) < count and index < len(self._waiters):
            waiter = self._waiters[index]
            if waiter.answer.done():
                del self._waiters[index]
                continue
            if self._warming.get(waiter.ticket.prefix, now) <= now:
                first.append(waiter)
            index += 1
        return first

    async def _ask(self, batch: list[_Waiter]) -> tuple[int, float]:
        """Answer the waiters that Redis decides on. Return their number, and the seconds that the next must wait."""
        asked_at = time.monotonic()
        warming = self._warming  # a wake-up that overtakes the reply replaces this, and so is not lost
        reply = await acquire(self._run, self._route, self._id, [waiter.ticket for waiter in batch])
        self._account, answers = reply["account"], reply["answers"]
        for waiter in batch:
            if (answer := answers.get(waiter.ticket.attempt)) is None:
                break
            if answer["result"] == "warming":
                warming[waiter.ticket.prefix] = time.monotonic() + _WARMING_SECONDS
            elif answer["result"] != "granted":
                if not waiter.answer.done():
                    waiter.answer.set_exception(_error(answer, waiter.ticket))
            elif waiter.answer.done():
                self._abandon(Lease(waiter.ticket, reply["account"], asked_at))
            else:
                waiter.answer.set_result(Lease(waiter.ticket, reply["account"], asked_at))
        return len(answers), reply["wait"]


def _error(answer: Answer, ticket: Ticket) -> Exception:
    """Turn an answer other than "granted" into the error that its caller gets."""
    route = ticket.route
    if answer["result"] == "halted":
        return Halted("the run has stopped, or another worker has this conversation")
    if answer["result"] == "unpriced":
        return CallFailed(f"a spend cap needs a price for model {route.model_name!r}; give it one in the config")
    if answer["result"] == "month_spent":
        spent, worst = answer["spent"] / PICO, (ticket.cost_reservation or {})["pico"] / PICO
        return KeyUnusable(
            f"${spent:,.4f} is spent or reserved this month and the next call might cost ${worst:,.4f}, which would "
            f"exceed its monthly_cap_usd of ${route.key.monthly_cap_usd}; raise the cap, or wait for next month"
        )
    unit = answer["meter"].partition("@")[0].removesuffix("_per_day").replace("_", " ")
    if answer["result"] == "exhausted":
        return KeyUnusable(
            f"the daily limit of {answer['capacity']:,.0f} {unit} is used up (apart from any headroom); it is fully "
            f"restored in {answer['full_in'] / 3600:.1f} hours"
        )
    return CallFailed(
        f"the call needs at least {answer['amount']:,.0f} {unit}, and the rate limit of key {route.key_name!r} is "
        f"only {answer['capacity']:,.0f}; shorten the prompt, lower max_tokens, or raise the limit",
        kind="one_prompt",
    )
