"""One attempt of a metered call (reserve, send, settle with its ledger row), and the policy for retrying it."""

import random
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Generic

from tokenfloor.core.errors import NO_REPLY, CallFailed
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.limits import LimitReport
from tokenfloor.core.price import Price
from tokenfloor.core.prompt import Request
from tokenfloor.core.record import Json
from tokenfloor.core.tokens import estimate_tokens
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.adapter import Abandoned, CallAdapter, Purpose, Receipt, Result
from tokenfloor.metering.estimates import PreviousCall, cost_reservation, weight, worst_usage
from tokenfloor.metering.flex import FlexWait
from tokenfloor.metering.network import Exchange, NoAnswer, RequestBody
from tokenfloor.metering.providers import AdoptedWorkarounds, Providers
from tokenfloor.providers.errors import ErrorDecision, classify_error, kind_of_rejection
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.prices import Bill, PriceModifiers
from tokenfloor.providers.wire import UnreadableReply, url_of
from tokenfloor.ratelimit.route import Route, fingerprint
from tokenfloor.ratelimit.ticket import KeyUnusable, Lease, PoolHealth, Settlement, Ticket, unsent
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.vendors import rules_for, vendor_of

MAX_FAULTS = 8
MAX_TIMEOUTS = 3  # fewer, since each may have been billed
MAX_RATE_LIMITED = 8  # 429s for one call while others are answered: then it is this call that cannot fit
MAX_OUTAGE_SECONDS = 15 * 60
MAX_BACKOFF_SECONDS = 8
GATEWAY_TIMEOUTS = (504, 524)  # a proxy gave up waiting, and the model behind it may have gone on
GATEWAY_TIMEOUT_SECONDS = 25  # one that comes sooner is a fault of the proxy's, and gets a fault's retries


class Retries:
    """Counts one call's failures. An outage that pauses everyone is not held against it."""

    def __init__(self) -> None:
        self.flex = FlexWait()
        self._faults = self._timeouts = self._renewals = 0
        self._pauses = 0  # the 429s of this call that paused everyone
        self._rate_limited_alone = 0  # its 429s while other calls were answered

    @property
    def holds_up_others(self) -> bool:
        """Whether it should wait behind all other calls. One that merely met others' 429s keeps its place."""
        return self._pauses >= 2

    def may_renew_token(self) -> bool:
        self._renewals += 1
        return self._renewals == 1

    def after_rate_limit(self, health: PoolHealth, reason: str) -> None:
        """Count a 429. Raises when the call should give up."""
        _give_up_after_long_outage(health, reason)
        self._pauses += health.began_pause
        self._rate_limited_alone += health.first_refusal
        if self._rate_limited_alone >= MAX_RATE_LIMITED:
            raise CallFailed(f"refused {self._rate_limited_alone} times while other calls were answered: {reason}")

    def after_fault(self, health: PoolHealth, reason: str, timed_out: bool, reached: bool) -> float:
        """Count a 5xx or a lost request, and return the seconds to back off. Raises when the call should give up."""
        _give_up_after_long_outage(health, reason)
        self._timeouts += timed_out
        self._faults += not health.outage
        spent = self._faults >= MAX_FAULTS or self._timeouts >= MAX_TIMEOUTS
        if not reached and not health.ever_answered and (health.outage or self._faults >= 4):
            raise KeyUnusable(f"its base_url cannot be reached: {reason}")
        if spent:
            raise CallFailed(f"no reply after {max(self._faults, self._timeouts)} attempts: {reason}", NO_REPLY)
        return min(MAX_BACKOFF_SECONDS, 0.05 * 2.0**self._faults) * random.uniform(0.5, 1)


def _give_up_after_long_outage(health: PoolHealth, reason: str) -> None:
    if health.troubled_seconds > MAX_OUTAGE_SECONDS:
        raise KeyUnusable(f"no call has been answered for {health.troubled_seconds / 60:.0f} minutes: {reason}")


CACHEABLE_BYTES = 2048  # no provider caches a prefix of under 512 tokens
LAST_RANK = 1e9  # the back of the queue

_prefix_id = lru_cache(maxsize=16)(fingerprint)  # most calls repeat one of a few long prefixes

PreviousCalls = dict[tuple[str, Role], PreviousCall]  # one conversation's, by model and role


@dataclass(frozen=True)
class Call(Generic[Result]):
    """What all the attempts of one call share."""

    providers: Providers
    claim: ConversationClaim
    run_token: str
    workarounds: AdoptedWorkarounds
    previous: PreviousCalls
    adapter: CallAdapter[Result]
    purpose: Purpose
    retries: Retries = field(default_factory=Retries)


@dataclass(frozen=True)
class RetryAfter:
    """The attempt failed, and another should follow. After a 429 this is 0, since the rate limiter does the waiting."""

    seconds: float = 0


class Attempt(Generic[Result]):
    """One HTTP request to a provider, with its lease and its ledger row."""

    def __init__(
        self,
        call: Call[Result],
        route: Route,
        request: Request,
        price: Price | None,
        row: LedgerRow,
        journal_field: str,
    ) -> None:
        self._call, self._route, self._request, self._price = call, route, request, price
        self._row, self._journal_field = row, journal_field
        self._providers, self._adapter, self._retries = call.providers, call.adapter, call.retries
        self._credentials = call.providers.credentials[route.key_name]
        self._workarounds = call.workarounds.history(route)[-1]  # those that the request was written with
        self._rules = rules_for(route.key, route.model.name, request.api)
        self._model_and_role = (route.model_name, call.purpose.role)
        self._estimator = call.providers.estimators[self._model_and_role]
        self._previous = call.previous.get(self._model_and_role)
        self._likely = self._estimator.likely(request.size, self._previous)

    async def make(self) -> Receipt[Result] | RetryAfter:
        """Wait for the rate limiter, send the request, and settle. Raises if no further attempt could succeed."""
        await self._credentials.headers()  # a key that cannot be used should not wait its turn first
        asked_at = time.monotonic()
        async with AsyncExitStack() as stack:
            async with self._adapter.cancel_scope.stage(sending=False):
                lease = await stack.enter_async_context(self._providers.limiter.reserve(self._ticket()))
            self._update_row(at=datetime.now(UTC), waited_seconds=round(time.monotonic() - asked_at, 4))
            exchange, headers = Exchange(), await self._fresh_headers(lease)
            try:
                await self._send(exchange, headers)
                if exchange.status != 200:
                    return await self._failed(lease, exchange, headers)
                receipt = self._adapter.read(self._request, exchange, self._credentials)
            except NoAnswer as error:
                return await self._unanswered(lease, error)
            except Abandoned as error:
                await self._abandoned(lease, exchange, str(error))
                raise
            except UnreadableReply as error:
                if error.usage:
                    wire = format_of(self._request.api)
                    self._bill(error.usage, wire.price_modifiers(wire.document(exchange.body)))
                return await self._failed(lease, exchange, headers)
            await self._answered(lease, exchange, receipt)
            return receipt

    async def _fresh_headers(self, lease: Lease) -> dict[str, str]:
        """Get the headers again, since a token may have expired during the wait."""
        try:
            return await self._credentials.headers()
        except KeyUnusable:
            await self._providers.limiter.settle(lease, unsent(lease.ticket))
            raise

    async def _send(self, exchange: Exchange, ours: dict[str, str]) -> None:
        key, adapter, body = self._route.key, self._adapter, RequestBody(self._request.body)
        url = url_of(key, self._request.api, self._request.model)
        headers = self._credentials.signed(url, adapter.headers(ours), self._request.body)
        request = self._request = replace(self._request, body=b"")  # so that its memory is freed once it is sent
        providers, chunk_handler = self._providers, adapter.chunk_handler(request, self._credentials)
        try:
            async with adapter.cancel_scope.stage(sending=True):
                with providers.slow_calls.watching(exchange, self._call.claim, self._row, self._call.purpose.step):
                    await providers.transport.post(url, headers, body, key.timeout_seconds, exchange, chunk_handler)
        except (NoAnswer, Abandoned) as error:
            if not adapter.streaming_began:
                raise
            exchange.broken = str(error)
        self._update_row(seconds=round(exchange.seconds, 4), http_status=exchange.status)

    def _ticket(self) -> Ticket:
        route, request = self._route, self._request
        cacheable = route.model.cache and request.asks_for_cache and len(request.prefix) >= CACHEABLE_BYTES
        worst = worst_usage(request, route, self._previous.usage if self._previous else None)
        found_rule = self._providers.limiter.charging_rules.get(route)
        return Ticket(
            attempt=self._row.attempt,
            claim=self._call.claim,
            route=route,
            amounts=self._rules.corrected(found_rule).reserve(
                request.size, self._likely, route.model.stated_max_output
            ),
            # A charge by the text's bytes is a guess too, so it is left out.
            least=self._rules.charge(
                replace(request.size, text_bytes=0), self._estimator.least(request.size, self._previous)
            ),
            row=self._row.compact_json(),
            rank=LAST_RANK if self._retries.holds_up_others else self._call.purpose.rank(),
            prefix=_prefix_id(request.model, request.prefix) if cacheable else None,
            cost_reservation=cost_reservation(route, self._price, worst),
        )

    async def _answered(self, lease: Lease, exchange: Exchange, receipt: Receipt[Result]) -> None:
        size = self._request.size
        exact = None if receipt.cut else receipt.usage
        usage = exact or self._guess_usage(receipt)
        bill = self._bill(usage, receipt.modifiers)
        if receipt.cut or not exact:
            why = f"the stream was cut short: {receipt.cut}" if receipt.cut else "the provider reported no usage"
            self._update_row(estimated=True, detail=why)
        elif bill.unpriced:
            why = f"the cost does not include {' or '.join(bill.unpriced)}"
            self._update_row(estimated=True, price_incomplete=True, detail=why)
        rules = self._rules
        spared = usage.cache_read_tokens if rules.cache_reads_are_free else 0
        settlement = Settlement(
            "answered",
            rules.charge(size, usage),
            tokens_by_rule=rules.tokens_by_rule(size, usage),
            spared_tokens=spared,
        )
        await self._settle(lease, exchange, settlement, receipt.journal or None)
        if exact:
            await self._learn(exact, exchange.sent_at or lease.granted_at)

    async def _learn(self, usage: Usage, sent_at: float) -> None:
        """Improve later estimates with the reported usage, and look for a broken prompt cache."""
        call, size = self._call, self._request.size
        self._estimator.learn(size, self._previous, usage)
        call.previous[self._model_and_role] = PreviousCall(weight(size), usage, sent_at)
        detector = self._providers.cache_detector(call.run_token, *self._model_and_role)
        if finding := detector.observe(self._route, self._request, usage, sent_at, time.monotonic()):
            await call.claim.run.notice(finding.topic, self._credentials.scrub(finding.text))

    async def _failed(self, lease: Lease, exchange: Exchange, headers: dict[str, str]) -> RetryAfter:
        """Handle an error reply. Settling a 429 as "refused" pauses every worker that shares the rate limit."""
        decision = classify_error(self._route.key, exchange.status, exchange.headers, exchange.body)
        reason = f"HTTP {exchange.status}: {self._credentials.scrub(decision.reason)}"
        may_be_billed = exchange.status in GATEWAY_TIMEOUTS  # then the row stays unconfirmed
        if self._row.status != "ok" and not may_be_billed:
            throttled = exchange.status == 429 or decision.action == "wait"
            self._update_row(status="refused" if throttled else "error", cost_usd=Decimal(0))
        self._update_row(detail=reason)

        only_the_request = {dimension: int(dimension == "requests") for dimension in lease.ticket.amounts}
        if decision.flex_is_full:
            await self._settle(lease, exchange, Settlement("rejected", only_the_request, reason=reason))
            return RetryAfter(self._retries.flex.after_refusal(self._route, reason, decision.retry_after_seconds))
        settlement = {
            "wait": Settlement("refused", only_the_request),
            "retry": Settlement("faulted", lease.ticket.amounts | {"output_tokens": 0}),
        }.get(decision.action, Settlement("rejected", only_the_request))
        named = LimitReport(readings=(decision.reading,) if decision.reading else ())
        settlement = replace(settlement, limits=named, retry_after_seconds=decision.retry_after_seconds, reason=reason)
        if decision.action not in ("wait", "retry"):
            try:  # before settling, which lets the next call go: it would meet the same error
                await self._recover(decision, reason, exchange, headers)
            finally:
                await self._settle(lease, exchange, settlement)
            return RetryAfter()

        if decision.reading and decision.reading.period == "minute":
            by_rule = self._rules.tokens_by_rule(self._request.size, self._likely)
            settlement = replace(settlement, refused_for=decision.reading.dimension, tokens_by_rule=by_rule)
        health = await self._settle(lease, exchange, settlement)
        if decision.action == "wait":
            self._retries.after_rate_limit(health, reason)
            return RetryAfter()
        timed_out = may_be_billed and exchange.seconds > GATEWAY_TIMEOUT_SECONDS
        backoff = self._retries.after_fault(health, reason, timed_out, reached=True)
        return RetryAfter(max(backoff, decision.retry_after_seconds or 0))

    async def _recover(self, decision: ErrorDecision, reason: str, exchange: Exchange, headers: dict[str, str]) -> None:
        """Prepare another attempt at a rejected call, with a workaround or a new token. Raises if neither helps."""
        if (workaround := self._adapter.workaround(exchange)) and workaround not in self._workarounds:
            await self._call.workarounds.adopt(self._route, workaround, reason)
            return
        if exchange.status == 401 and self._credentials.renew(headers) and self._retries.may_renew_token():
            return
        failure = self._adapter.failure(decision, reason, exchange, self._credentials)
        if isinstance(failure, CallFailed):
            failure.kind = kind_of_rejection(exchange.status, decision.reason)
        if isinstance(failure, KeyUnusable) and len(self._route.model.keys) == 1:  # others are KeySelector's to try
            await self._call.claim.run.stop("stopped", f"key {self._route.key_name!r}: {failure}")
        raise failure

    async def _unanswered(self, lease: Lease, error: NoAnswer) -> RetryAfter:
        """Handle a timeout or a failed connection."""
        reason, reached = self._credentials.scrub(str(error)), error.sent_at is not None
        seconds = time.monotonic() - (error.sent_at or lease.granted_at)
        self._update_row(detail=reason, seconds=round(seconds, 4))
        if not reached:
            self._update_row(status="error", cost_usd=Decimal(0))
        charged = None if reached else dict.fromkeys(lease.ticket.amounts, 0)
        settlement = Settlement("faulted", charged, sent_at=error.sent_at, seconds=seconds, reason=reason)
        health = await self._providers.limiter.settle(lease, replace(settlement, entry=self._entry()))
        return RetryAfter(self._retries.after_fault(health, reason, error.timed_out, reached))

    async def _abandoned(self, lease: Lease, exchange: Exchange, reason: str) -> None:
        """Settle a call whose client hung up. That is not the provider's fault, so it counts towards no pause."""
        if exchange.sent_at is None:
            await self._providers.limiter.settle(lease, unsent(lease.ticket))
            return
        self._update_row(detail=reason, seconds=round(exchange.seconds, 4))
        await self._settle(lease, exchange, Settlement("rejected", reason=reason))

    async def _settle(
        self, lease: Lease, exchange: Exchange, settlement: Settlement, journal: str | None = None
    ) -> PoolHealth:
        shown = read_limits(self._route.key, exchange.headers, self._route.burst_seconds)
        # A limit that only the error's text names counts when the headers are silent about it.
        meters = {(reading.dimension, reading.period) for reading in shown.readings}
        named = tuple(r for r in settlement.limits.readings if (r.dimension, r.period) not in meters)
        limits = replace(shown, readings=shown.readings + named)
        settlement = replace(
            settlement, limits=limits, sent_at=exchange.sent_at, seconds=exchange.seconds, entry=self._entry(journal)
        )
        return await self._providers.limiter.settle(lease, settlement)

    def _entry(self, journal: str | None = None) -> Json:
        return self._call.claim.entry(self._row, self._journal_field, journal)

    def _bill(self, usage: Usage, modifiers: PriceModifiers) -> Bill:
        """Compute the call's cost, and put it in the ledger row."""
        route = self._route
        # Without `flex: true`, a price in the config may be the flex tier's already.
        flex_factor = vendor_of(route.key).flex_factor if route.model.flex or route.model.price is None else None
        bill = modifiers.bill(self._price, usage, flex_factor)
        self._update_row(status="ok", usage=usage, cost_usd=bill.cost, uncached_cost_usd=bill.uncached_cost)
        return bill

    def _guess_usage(self, receipt: Receipt[Result]) -> Usage:
        """Estimate the usage. A stream that was cut short may have reported its input, and some of its output."""
        known = receipt.usage or Usage(input_tokens=self._estimator.input_tokens(self._request.size, self._previous))
        written = max(known.output_tokens, estimate_tokens(receipt.written_bytes))
        return known.model_copy(update={"output_tokens": written})

    def _update_row(self, **fields: object) -> None:
        self._row = self._row.model_copy(update=fields)
