"""One attempt of a metered call: reserve, send, then settle and write the ledger row in one step."""

import time
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Generic

from tokenfloor.core.limits import LimitReport
from tokenfloor.core.record import Json
from tokenfloor.core.request import Request
from tokenfloor.core.tokens import estimate_tokens
from tokenfloor.core.usage import Usage
from tokenfloor.metering.adapter import Abandoned, CallAdapter, Purpose, Receipt, Result
from tokenfloor.metering.estimates import Previous, weight
from tokenfloor.metering.payer import Payer
from tokenfloor.metering.retries import Retries
from tokenfloor.metering.spend import stake, worst_usage
from tokenfloor.metering.transport import Exchange, NoAnswer
from tokenfloor.providers.endpoints import url_of
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.parsing import as_object, parse
from tokenfloor.providers.prices import Bill, PriceModifiers, read_price_modifiers
from tokenfloor.providers.refusals import classify
from tokenfloor.providers.wire import UnreadableReply
from tokenfloor.ratelimit.route import Route, fingerprint
from tokenfloor.ratelimit.ticket import KeyUnusable, Lease, PoolHealth, Settlement, Ticket, unsent
from tokenfloor.vendors import rules_for, vendor_of

CACHEABLE_BYTES = 2048  # no provider caches a prefix of under 512 tokens
LAST_RANK = 1e9


class Attempt(Generic[Result]):
    def __init__(
        self,
        client: Payer,
        adapter: CallAdapter[Result],
        route: Route,
        request: Request,
        purpose: Purpose,
        field: str,
        retries: Retries,
    ) -> None:
        self._adapter = adapter
        self._client, self._route, self._request, self._purpose = client, route, request, purpose
        self._field, self._retries = field, retries
        self._providers = client.providers
        self._credentials = self._providers.credentials[route.key_name]
        self._workarounds = client.workarounds.history(route)[-1]  # those that the request was written with
        self._rules = rules_for(route.key, route.model.name, request.api)
        self._lane = (route.model_name, purpose.role)
        self._estimator = self._providers.estimators[self._lane]
        self._previous = client.previous.get(self._lane)
        self._likely = self._estimator.likely(request.size, self._previous)
        self._row = client.new_row(route, purpose)

    async def make(self) -> Receipt[Result] | float:
        """The reply, or the seconds to wait before another attempt."""
        watch = self._adapter.watch
        await self._credentials.headers()  # a key that cannot be used should not wait its turn first
        asked_at = time.monotonic()
        async with AsyncExitStack() as held:
            async with watch.stage(sending=False):
                lease = await held.enter_async_context(self._providers.limiter.reserve(self._ticket()))
            self._amend(at=datetime.now(UTC), waited_seconds=round(time.monotonic() - asked_at, 4))
            exchange, headers = Exchange(), await self._fresh_headers(lease)
            try:
                await self._send(exchange, headers)
                if exchange.status != 200:
                    return await self._refused(lease, exchange, headers)
                receipt = self._adapter.read(self._request, exchange, self._credentials)
            except NoAnswer as error:
                return await self._unanswered(lease, error)
            except Abandoned as error:
                await self._abandoned(lease, exchange, str(error))
                raise
            except UnreadableReply as error:
                if error.usage:
                    self._bill(error.usage, read_price_modifiers(as_object(parse(exchange.body))))
                return await self._refused(lease, exchange, headers)
            await self._answered(lease, exchange, receipt)
            return receipt

    async def _fresh_headers(self, lease: Lease) -> dict[str, str]:
        """A token may have expired during the wait."""
        try:
            return await self._credentials.headers()
        except KeyUnusable:
            await self._providers.limiter.settle(lease, unsent(lease.ticket))
            raise

    async def _send(self, exchange: Exchange, ours: dict[str, str]) -> None:
        key, request, adapter = self._route.key, self._request, self._adapter
        url, tap = url_of(key, request.api, request.model), adapter.tap(request, self._credentials)
        try:
            async with adapter.watch.stage(sending=True):
                headers = adapter.headers(ours)
                await self._providers.transport.post(url, headers, request.body, key.timeout_seconds, exchange, tap)
        except (NoAnswer, Abandoned) as error:
            if not adapter.under_way:
                raise
            exchange.broken = str(error)
        self._amend(seconds=round(exchange.seconds, 4), http_status=exchange.status)

    def _ticket(self) -> Ticket:
        route, request = self._route, self._request
        cacheable = route.model.cache and request.asks_for_cache and len(request.prefix) >= CACHEABLE_BYTES
        worst = worst_usage(request, route, self._previous.usage if self._previous else None)
        return Ticket(
            attempt=self._row.attempt,
            claim=self._client.claim,
            route=route,
            amounts=self._rules.charge(request.size, self._likely),
            least=self._rules.charge(request.size, self._estimator.least(request.size, self._previous)),
            row=self._row.compact_json(),
            rank=LAST_RANK if self._retries.holds_up_others else self._purpose.rank(),
            prefix=fingerprint(request.model, request.prefix) if cacheable else None,
            stake=stake(route, self._client.price(route), worst),
        )

    async def _answered(self, lease: Lease, exchange: Exchange, receipt: Receipt[Result]) -> None:
        size = self._request.size
        exact = None if receipt.cut else receipt.usage
        usage = exact or self._guess_usage(receipt)
        bill = self._bill(usage, receipt.modifiers)
        if receipt.cut or not exact:
            why = f"the stream was cut short: {receipt.cut}" if receipt.cut else "the provider reported no usage"
            self._amend(estimated=True, detail=why)
        elif bill.unpriced:
            self._amend(estimated=True, detail=f"the cost takes no account of {' or '.join(bill.unpriced)}")
        rules = self._rules
        spared = usage.cache_read_tokens if rules.cache_reads_are_free else 0
        settlement = Settlement("answered", rules.charge(size, usage), spared_tokens=spared)
        await self._settle(lease, exchange, settlement, receipt.journal or None)
        if exact:
            await self._learn(exact, exchange.sent_at or lease.granted_at)

    async def _learn(self, usage: Usage, sent_at: float) -> None:
        client, size = self._client, self._request.size
        self._estimator.learn(size, self._previous, usage)
        client.previous[self._lane] = Previous(weight(size), usage, sent_at)
        watch = self._providers.prefix_watch(client.manifest.token, *self._lane)
        if finding := watch.see(self._route, self._request, usage, sent_at, time.monotonic()):
            await client.claim.run.notice(finding.topic, self._credentials.scrub(finding.text))

    async def _refused(self, lease: Lease, exchange: Exchange, headers: dict[str, str]) -> float:
        refusal = classify(self._route.key, exchange.status, exchange.headers, exchange.body)
        reason = f"HTTP {exchange.status}: {self._credentials.scrub(refusal.reason)}"
        if self._row.status != "ok":
            throttled = exchange.status == 429 or refusal.action == "wait"
            self._amend(status="refused" if throttled else "error", cost_usd=Decimal(0))
        self._amend(detail=reason)

        only_the_request = {dimension: int(dimension == "requests") for dimension in lease.ticket.amounts}
        settlement = {
            "wait": Settlement("refused", only_the_request),
            "retry": Settlement("faulted", lease.ticket.amounts | {"output_tokens": 0}),
        }.get(refusal.action, Settlement("rejected", only_the_request))
        named = LimitReport(readings=(refusal.reading,) if refusal.reading else ())
        settlement = replace(settlement, limits=named, retry_after_seconds=refusal.retry_after_seconds, reason=reason)
        standing = await self._settle(lease, exchange, settlement)

        if refusal.action == "wait":
            self._retries.after_refusal(standing, reason)
            return 0
        if refusal.action == "retry":
            backoff = self._retries.after_fault(standing, reason, timed_out=False, reached=True)
            return max(backoff, refusal.retry_after_seconds or 0)
        if (workaround := self._adapter.cure(exchange)) and workaround not in self._workarounds:
            await self._client.workarounds.adopt(self._route, workaround, reason)
            return 0
        if exchange.status == 401 and self._credentials.renew(headers) and self._retries.may_renew_token():
            return 0
        raise self._adapter.failure(refusal, reason, exchange, self._credentials)

    async def _unanswered(self, lease: Lease, error: NoAnswer) -> float:
        reason, reached = self._credentials.scrub(str(error)), error.sent_at is not None
        seconds = time.monotonic() - (error.sent_at or lease.granted_at)
        self._amend(detail=reason, seconds=round(seconds, 4))
        if not reached:
            self._amend(status="error", cost_usd=Decimal(0))
        charged = None if reached else dict.fromkeys(lease.ticket.amounts, 0)
        settlement = Settlement("faulted", charged, sent_at=error.sent_at, seconds=seconds, reason=reason)
        standing = await self._providers.limiter.settle(lease, replace(settlement, entry=self._entry()))
        return self._retries.after_fault(standing, reason, error.timed_out, reached)

    async def _abandoned(self, lease: Lease, exchange: Exchange, reason: str) -> None:
        """No fault of the provider's, so it counts towards no pause."""
        if exchange.sent_at is None:
            await self._providers.limiter.settle(lease, unsent(lease.ticket))
            return
        self._amend(detail=reason, seconds=round(exchange.seconds, 4))
        await self._settle(lease, exchange, Settlement("rejected", reason=reason))

    async def _settle(
        self, lease: Lease, exchange: Exchange, settlement: Settlement, journal: str | None = None
    ) -> PoolHealth:
        shown = read_limits(self._route.key, exchange.headers, self._route.burst_seconds)
        # A limit that only the refusal's text names counts when the headers are silent about it.
        meters = {(reading.dimension, reading.period) for reading in shown.readings}
        named = tuple(r for r in settlement.limits.readings if (r.dimension, r.period) not in meters)
        limits = replace(shown, readings=shown.readings + named)
        settlement = replace(
            settlement, limits=limits, sent_at=exchange.sent_at, seconds=exchange.seconds, entry=self._entry(journal)
        )
        return await self._providers.limiter.settle(lease, settlement)

    def _entry(self, journal: str | None = None) -> Json:
        return self._client.claim.entry(self._row, self._field, journal)

    def _bill(self, usage: Usage, modifiers: PriceModifiers) -> Bill:
        route = self._route
        # A price in the config may be the flex tier's already.
        flex_factor = vendor_of(route.key).flex_factor if route.model.price is None else None
        bill = modifiers.bill(self._client.price(route), usage, flex_factor)
        self._amend(status="ok", usage=usage, cost_usd=bill.cost, uncached_cost_usd=bill.uncached_cost)
        return bill

    def _guess_usage(self, receipt: Receipt[Result]) -> Usage:
        """A stream that was cut short may have told its input, and a first count of its output."""
        known = receipt.usage or Usage(input_tokens=self._estimator.input_tokens(self._request.size, self._previous))
        written = max(known.output_tokens, estimate_tokens(receipt.written_bytes))
        return known.model_copy(update={"output_tokens": written})

    def _amend(self, **fields: object) -> None:
        self._row = self._row.model_copy(update=fields)
