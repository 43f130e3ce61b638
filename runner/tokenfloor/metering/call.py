"""The metered call: look in the journal, reserve, send, write the ledger row, settle."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from secrets import token_hex

from tokenfloor.allowance.route import Route, fingerprint
from tokenfloor.allowance.ticket import KeyUnusable, Lease, Settlement, Standing, Ticket
from tokenfloor.core.errors import CallFailed
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.limits import LimitReport
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.usage import Role, Usage
from tokenfloor.metering.estimates import Previous, weight
from tokenfloor.metering.placement import Placement
from tokenfloor.metering.providers import Providers
from tokenfloor.metering.retries import Retries
from tokenfloor.metering.transport import Exchange, NoAnswer
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.refusals import classify
from tokenfloor.providers.request import Request
from tokenfloor.providers.wire import UnreadableReply, build_request, is_billed, quirk_for, read_reply, url_of
from tokenfloor.store.hold import Hold
from tokenfloor.store.manifest import Manifest

CACHEABLE_BYTES = 2048  # no provider caches a prefix of under 512 tokens
LAST_RANK = 1e9


@dataclass(frozen=True)
class Purpose:
    role: Role
    turn: int
    step: str  # the checkpoint that this call's reply goes into
    rank: Callable[[], float] = float  # asked anew for each attempt


class Caller:
    """Makes one conversation's calls."""

    def __init__(self, providers: Providers, hold: Hold, manifest: Manifest, conversation: str) -> None:
        self.providers, self.hold, self.manifest, self.conversation = providers, hold, manifest, conversation
        self.placement = Placement(hold, providers.routes)
        self.previous: dict[tuple[str, Role], Previous] = {}

    async def ask(self, model: str, prompt: Prompt, purpose: Purpose) -> Reply:
        """Raises CallFailed when this call cannot succeed, and Halted when the run has stopped."""
        retries, fields = Retries(), dict[bytes, str]()
        while True:
            route = await self.placement.route(model)
            request = build_request(route.key, route.model, prompt, self.providers.quirks[route])
            if request.body not in fields:
                fields[request.body] = self.hold.journal_field(purpose.step, request.body)
            field = fields[request.body]
            if journalled := self.hold.found.get(field):
                return Reply.model_validate_json(journalled)
            try:
                result = await Attempt(self, route, request, purpose, field, retries).make()
            except KeyUnusable as error:
                await self.placement.retire(route, str(error))
                continue
            if isinstance(result, Reply):
                return result
            with suppress(TimeoutError):
                await asyncio.wait_for(self.providers.bucket.closed.wait(), result)


class Attempt:
    def __init__(
        self, caller: Caller, route: Route, request: Request, purpose: Purpose, field: str, retries: Retries
    ) -> None:
        self._caller, self._route, self._request, self._purpose = caller, route, request, purpose
        self._field, self._retries = field, retries
        self._providers = caller.providers
        self._credentials = self._providers.credentials[route.key_name]
        self._quirks = self._providers.quirks[route]
        self._lane = (route.model_name, purpose.role)
        self._estimator = self._providers.estimators[self._lane]
        self._previous = caller.previous.get(self._lane)
        self._likely = self._estimator.likely(request.size, self._previous)
        self._row = LedgerRow(
            attempt=token_hex(8),
            at=datetime.now(UTC),
            conversation=caller.conversation,
            turn=purpose.turn,
            role=purpose.role,
            model=route.model_name,
            key=route.key_name,
            status="unconfirmed",
        )

    async def make(self) -> Reply | float:
        """The reply, or the seconds to wait before another attempt."""
        route, request = self._route, self._request
        await self._credentials.headers()  # a key that cannot be used should not wait its turn first
        asked_at = time.monotonic()
        async with self._providers.bucket.reserve(self._ticket()) as lease:
            self._amend(at=datetime.now(UTC), waited_seconds=round(time.monotonic() - asked_at, 4))
            headers = await self._credentials.headers()
            url = url_of(route.key, request.api, request.model)
            try:
                exchange = await self._providers.transport.post(url, headers, request.body, route.key.timeout_seconds)
            except NoAnswer as error:
                return await self._unanswered(lease, error)
            self._amend(seconds=round(exchange.seconds, 4), http_status=exchange.status)
            if exchange.status != 200:
                return await self._refused(lease, exchange, headers)
            try:
                reply = read_reply(request.api, self._credentials.scrub_body(exchange.body))
            except UnreadableReply as error:
                if error.usage:
                    self._bill(error.usage)
                return await self._refused(lease, exchange, headers)
            return await self._answered(lease, exchange, reply)

    def _ticket(self) -> Ticket:
        route, request = self._route, self._request
        cacheable = route.model.cache and len(request.prefix) >= CACHEABLE_BYTES
        return Ticket(
            attempt=self._row.attempt,
            hold=self._caller.hold,
            route=route,
            amounts=route.rules.charge(request.size, self._likely),
            least=route.rules.charge(request.size, self._estimator.least(request.size, self._previous)),
            row=self._row.compact_json(),
            rank=LAST_RANK if self._retries.holds_up_others else self._purpose.rank(),
            prefix=fingerprint(request.model, request.prefix) if cacheable else None,
        )

    async def _answered(self, lease: Lease, exchange: Exchange, reply: Reply) -> Reply:
        size = self._request.size
        usage = reply.usage or self._guess_usage(reply)
        self._bill(usage, free=not is_billed(self._request.api, reply))
        self._amend(estimated=reply.usage is None)
        reply = reply.model_copy(update={"seconds": self._row.seconds})
        await self._caller.hold.record(self._row, self._field, reply.compact_json())
        await self._settle(lease, exchange, Settlement("answered", self._route.rules.charge(size, usage)))
        if reply.usage:
            self._estimator.learn(size, self._previous, usage)
            self._caller.previous[self._lane] = Previous(weight(size), usage, exchange.sent_at)
        return reply

    async def _refused(self, lease: Lease, exchange: Exchange, headers: dict[str, str]) -> float:
        refusal = classify(self._route.key, exchange.status, exchange.headers, exchange.body)
        reason = f"HTTP {exchange.status}: {self._credentials.scrub(refusal.reason)}"
        if self._row.status != "ok":
            self._amend(status="refused" if exchange.status == 429 else "error", cost_usd=Decimal(0))
        self._amend(detail=reason)
        await self._caller.hold.record(self._row)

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
        if (quirk := quirk_for(exchange.status, exchange.body)) and quirk not in self._quirks:
            self._providers.quirks[self._route] |= {quirk}
            return 0
        if exchange.status == 401 and self._credentials.renew(headers) and self._retries.may_renew_token():
            return 0
        raise KeyUnusable(reason) if refusal.action == "stop" else CallFailed(reason)

    async def _unanswered(self, lease: Lease, error: NoAnswer) -> float:
        reason, reached = self._credentials.scrub(str(error)), error.sent_at is not None
        seconds = time.monotonic() - (error.sent_at or lease.granted_at)
        self._amend(detail=reason, seconds=round(seconds, 4))
        if not reached:
            self._amend(status="error", cost_usd=Decimal(0))
        await self._caller.hold.record(self._row)
        charged = None if reached else dict.fromkeys(lease.ticket.amounts, 0)
        settlement = Settlement("faulted", charged, sent_at=error.sent_at, seconds=seconds, reason=reason)
        standing = await self._providers.bucket.settle(lease, settlement)
        return self._retries.after_fault(standing, reason, error.timed_out, reached)

    async def _settle(self, lease: Lease, exchange: Exchange, settlement: Settlement) -> Standing:
        shown = read_limits(self._route.key, exchange.headers, self._route.burst_seconds)
        # A limit that only the refusal's text names counts when the headers are silent about it.
        meters = {(reading.dimension, reading.period) for reading in shown.readings}
        named = tuple(r for r in settlement.limits.readings if (r.dimension, r.period) not in meters)
        limits = replace(shown, readings=shown.readings + named)
        settlement = replace(settlement, limits=limits, sent_at=exchange.sent_at, seconds=exchange.seconds)
        return await self._providers.bucket.settle(lease, settlement)

    def _bill(self, usage: Usage, free: bool = False) -> None:
        price = self._caller.manifest.models[self._route.model_name].prices.get(self._route.key_name)
        self._amend(status="ok", usage=usage, cost_usd=Decimal(0) if free else price and price.cost(usage))

    def _guess_usage(self, reply: Reply) -> Usage:
        written = len(reply.message.model_dump_json(include={"text", "tool_calls"}).encode())
        return Usage(input_tokens=math.ceil(weight(self._request.size) / 4), output_tokens=math.ceil(written / 4))

    def _amend(self, **fields: object) -> None:
        self._row = self._row.model_copy(update=fields)
