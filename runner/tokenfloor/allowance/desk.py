"""One worker's waiters for one run on one route. A single pump asks Redis for all of them, so calls do not poll."""

import asyncio
import time
from bisect import insort
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from tokenfloor.allowance.route import Route
from tokenfloor.allowance.scripts import ACQUIRE
from tokenfloor.allowance.ticket import KeyUnusable, Lease, Ticket
from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.record import Json
from tokenfloor.store.run import RunStore
from tokenfloor.store.totals import PICO

LARGEST_BATCH = 32


@dataclass(order=True)
class Waiter:
    place: tuple[float, float, str]
    ticket: Ticket = field(compare=False)
    answer: asyncio.Future[Lease] = field(compare=False)


class Desk:
    def __init__(self, run: RunStore, route: Route, abandon: Callable[[Lease], None]) -> None:
        self._run, self._route, self._abandon = run, route, abandon
        self._name = uuid4().hex[:12]
        self._waiters: list[Waiter] = []
        self._nudge = asyncio.Event()
        self._account: str | None = None
        self.pump: asyncio.Task[None] | None = None

    async def wait(self, ticket: Ticket) -> Lease:
        answer: asyncio.Future[Lease] = asyncio.get_running_loop().create_future()
        waiter = Waiter((ticket.rank, ticket.arrived, ticket.attempt), ticket, answer)
        insort(self._waiters, waiter)
        if self.pump is None:
            self.pump = asyncio.create_task(self._serve())
        elif self._waiters[0] is waiter:
            self._nudge.set()
        try:
            return await answer
        except asyncio.CancelledError:
            if answer.done() and not answer.cancelled() and not answer.exception():
                self._abandon(answer.result())
            self._nudge.set()
            raise

    def wake(self, account: str) -> None:
        if account == "*" or self._account in (account, None):
            self._nudge.set()

    def dismiss(self, error: Exception) -> None:
        for waiter in self._waiters:
            if not waiter.answer.done():
                waiter.answer.set_exception(error)
        self._nudge.set()

    async def _serve(self) -> None:
        size, posted = 2, False
        try:
            while (batch := self._first(size)) or posted:
                self._nudge.clear()
                answered, wait = await self._ask(batch)
                size, posted = min(LARGEST_BATCH, 2 * answered + 2), answered < len(batch)
                if posted:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(wait + 0.001):
                            await self._nudge.wait()
        except Exception as error:
            self.dismiss(error)
        finally:
            self.pump = None

    def _first(self, count: int) -> list[Waiter]:
        index = 0
        while index < min(count, len(self._waiters)):
            if self._waiters[index].answer.done():
                del self._waiters[index]
            else:
                index += 1
        return self._waiters[:count]

    async def _ask(self, batch: list[Waiter]) -> tuple[int, float]:
        asked_at = time.monotonic()
        reply = await ACQUIRE(
            self._run.db,
            route=self._route.described,
            desk=self._name,
            run=self._run.run_id,
            keys=self._run.keys.for_scripts,
            lease_seconds=self._run.db.lease_seconds,
            waiters=[_described(waiter.ticket) for waiter in batch],
        )
        self._account, answers = reply["account"], reply["answers"]
        for waiter in batch:
            if (answer := answers.get(waiter.ticket.attempt)) is None:
                break
            if answer["result"] != "granted":
                if not waiter.answer.done():
                    waiter.answer.set_exception(_error(answer, self._route))
            elif waiter.answer.done():
                self._abandon(Lease(waiter.ticket, reply["account"], asked_at))
            else:
                waiter.answer.set_result(Lease(waiter.ticket, reply["account"], asked_at))
        return len(answers), reply["wait"]


def _described(ticket: Ticket) -> Json:
    return {
        "attempt": ticket.attempt,
        "conversation": ticket.hold.number,
        "epoch": ticket.hold.epoch,
        "rank": ticket.rank,
        "arrived": ticket.arrived,
        "amounts": {**ticket.amounts, "in_flight": 1},
        "least": {**ticket.least, "in_flight": 1},
        "prefix": ticket.prefix or False,
        "row": ticket.row,
        "stake": ticket.stake or False,
    }


def _error(answer: Json, route: Route) -> Exception:
    if answer["result"] == "halted":
        return Halted("the run has stopped, or another worker has this conversation")
    if answer["result"] == "unpriced":
        return CallFailed(f"a spend cap needs a price for model {route.model_name!r}; give it one in the config")
    if answer["result"] == "month_spent":
        return KeyUnusable(
            f"the next call might pass its monthly_cap_usd of ${route.key.monthly_cap_usd}, "
            f"of which ${answer['spent'] / PICO:,.2f} is spent; raise the cap, or wait for next month"
        )
    unit = answer["meter"].partition("@")[0].removesuffix("_per_day").replace("_", " ")
    if answer["result"] == "exhausted":
        return KeyUnusable(
            f"the daily limit of {answer['capacity']:,.0f} {unit} is spent (any headroom apart); "
            f"it is whole again in {answer['full_in'] / 3600:.1f} hours"
        )
    return CallFailed(
        f"the call needs at least {answer['amount']:,.0f} {unit}, and the whole allowance of key "
        f"{route.key_name!r} is {answer['capacity']:,.0f}; shorten the prompt, lower max_tokens, or raise the limit"
    )
