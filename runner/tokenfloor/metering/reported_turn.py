"""A turn of a deployed agent whose calls we cannot see: paced by its declared budget, billed by its own word."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from tokenfloor.core.request import Size
from tokenfloor.core.usage import Usage
from tokenfloor.metering.adapter import Purpose
from tokenfloor.metering.payer import Payer
from tokenfloor.metering.spend import stake
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import Amounts, KeyUnusable, Settlement, Ticket


@dataclass
class Report:
    """Set `usage`, and `requests` if that is known, to what the agent said."""

    requests: int
    waited_seconds: float
    usage: Usage | None = None


@asynccontextmanager
async def reporting(payer: Payer, model: str, purpose: Purpose, budget: Usage, requests: int) -> AsyncIterator[Report]:
    limiter, asked_at = payer.providers.limiter, time.monotonic()
    async with AsyncExitStack() as held:
        while True:
            route = await payer.placement.route(model)
            row = payer.new_row(route, purpose).model_copy(update={"reported": True})
            amounts = _charge(route, budget, requests)
            least = {dimension: amount // requests for dimension, amount in amounts.items()}  # one call must fit
            worst = stake(route, payer.price(route), budget)
            ticket = Ticket(
                row.attempt, payer.claim, route, amounts, least, row.compact_json(), purpose.rank(), stake=worst
            )
            try:
                lease = await held.enter_async_context(limiter.reserve(ticket))
                break
            except KeyUnusable as error:
                await payer.placement.retire(route, str(error))
        at, started = datetime.now(UTC), time.monotonic()
        report = Report(requests, round(started - asked_at, 4))
        try:
            yield report
        finally:  # an agent that broke may have spent its budget all the same
            usage, calls, price = report.usage or budget, max(1, report.requests), payer.price(route)
            seconds = round(time.monotonic() - started, 4)
            outcome = {
                "at": at,
                "status": "ok",
                "usage": usage,
                "cost_usd": price and price.cost(usage, calls),
                "uncached_cost_usd": price and price.cost(usage.uncached, calls),
                "estimated": report.usage is None,
                "detail": "" if report.usage else "the agent reported no usage, so this is its budget",
                "seconds": seconds,
                "waited_seconds": report.waited_seconds,
            }
            charged, entry = _charge(route, usage, calls), payer.claim.entry(row.model_copy(update=outcome))
            await limiter.settle(lease, Settlement("answered", charged, sent_at=started, seconds=seconds, entry=entry))


def _charge(route: Route, usage: Usage, requests: int) -> Amounts:
    size = Size(prompt_bytes=0, text_bytes=0, max_tokens=usage.output_tokens, wide_characters=0)
    return route.rules.charge(size, usage) | {"requests": requests}
