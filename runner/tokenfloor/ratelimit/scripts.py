"""The rate limiter's Lua commands, each behind one typed function. A command's file describes its arguments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.limits import LimitReading
from tokenfloor.core.record import Json
from tokenfloor.providers.headers import is_about_calls_at_once, requested_amount
from tokenfloor.ratelimit.route import DAY_SECONDS, Route
from tokenfloor.ratelimit.ticket import Amounts, Lease, PoolHealth, Settlement, Ticket
from tokenfloor.store import keys
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import Database, Script
from tokenfloor.store.run import RunStore

LimitSource = Literal["config", "provider", "feel"]


class Answer(TypedDict):
    """What `acquire` decided for one call. Which figures come with it depends on the result."""

    result: Literal["granted", "warming", "halted", "too_large", "exhausted", "unpriced", "month_spent"]
    meter: NotRequired[str]
    amount: NotRequired[float]
    capacity: NotRequired[float]
    full_in: NotRequired[float]  # seconds
    spent: NotRequired[int]  # picodollars


class AcquireReply(TypedDict):
    account: str
    answers: dict[str, Answer]  # by attempt, for the tickets up to the first that must wait
    wait: float  # the seconds until that one should ask again


class KeyChoice(TypedDict):
    name: str
    probes: bool  # the key's account and limits are not known, and other conversations wait for this one's next call


class MeterLimit(TypedDict):
    dimension: str
    limit: float
    period: float  # seconds
    source: LimitSource


class KnownLimits(TypedDict):
    account: str
    organisation: NotRequired[str]
    heard: bool  # the model has had a reply, so these limits are its own
    meters: list[MeterLimit]


class MeterLevel(TypedDict):
    level: float
    saturation: float  # 0 when the bucket is full, and 1 when nothing more can be granted
    limit: float
    period: float  # seconds
    source: LimitSource


class PoolLevels(TypedDict):
    in_flight: int
    meters: dict[str, MeterLevel]


class ToolAnswer(TypedDict):
    result: Literal["granted", "halted", "wait"]
    seconds: NotRequired[float]  # to wait


async def acquire(run: RunStore, route: Route, queue_id: str, tickets: Sequence[Ticket]) -> AcquireReply:
    """Grant as many of these tickets, in order, as the rate limits allow now."""
    reply = await _call(
        "acquire",
        run.db,
        route=route.described,
        queue_id=queue_id,
        run=run.run_id,
        keys=run.keys.for_scripts,
        lease_seconds=run.db.lease_seconds,
        waiters=[_waiter(ticket) for ticket in tickets],
    )
    return cast(AcquireReply, reply)


async def settle(db: Database, lease: Lease, settlement: Settlement) -> PoolHealth:
    """End a lease: record the call, correct the meters, and pause the pool after a 429."""
    ticket, route = lease.ticket, lease.ticket.route
    reply = await _call(
        "settle",
        db,
        route=route.described,
        keys=ticket.claim.run.keys.for_scripts,
        account=lease.account,
        attempt=ticket.attempt,
        caller=f"{ticket.claim.run.run_id}:{ticket.claim.number}",
        key_name=route.key_name,
        model_name=route.model_name,
        prefix=ticket.prefix,
        result=settlement.result,
        reserved=_with_slot(ticket.amounts),
        charged=settlement.charged and _with_slot(settlement.charged),
        tokens_by_rule=settlement.tokens_by_rule if settlement.result in ("answered", "refused") else None,
        readings=[_reading(reading) for reading in settlement.limits.readings],
        spared=settlement.spared_tokens or None,
        organisation=settlement.limits.organisation,
        shown_account=route.account_of(settlement.limits.organisation),
        lag=(settlement.sent_at or lease.granted_at) - lease.granted_at,
        seconds=settlement.seconds,
        retry_after=settlement.retry_after_seconds,
        refused_for=_refused_for(settlement),
        requested_tokens=requested_amount(settlement.reason) if settlement.refused_for == "tokens" else None,
        reason=settlement.reason,
        entry=settlement.entry,
    )
    return PoolHealth(**reply)


async def choose_key(claim: ConversationClaim, routes: Mapping[str, Route]) -> KeyChoice | None:
    """Assign a conversation to one of these API keys. Returns None while a first call on one of them is awaited."""
    reply = await _call(
        "choose_key",
        claim.run.db,
        keys=claim.run.keys.for_scripts,
        conversation=claim.number,
        field="key:" + ",".join(sorted(routes)),  # models on the same keys share one choice
        choices=[{"name": name, "route": route.described} for name, route in routes.items()],
    )
    return cast(KeyChoice, reply) if reply else None


async def read_limits(db: Database, routes: Sequence[Route]) -> list[KnownLimits]:
    """Return the rate limits that are known for each route, in the same order."""
    reply = await _call("read_limits", db, routes=[route.described for route in routes])
    return [cast(KnownLimits, known | {"meters": list(known["meters"])}) for known in reply]


async def read_levels(db: Database, accounts: Iterable[str]) -> dict[str, dict[str, PoolLevels]]:
    """Return what is left of each rate limit now, by account and pool."""
    return cast(dict[str, dict[str, PoolLevels]], await _call("read_levels", db, accounts=list(accounts)))


async def admit_tool_call(
    claim: ConversationClaim, row: LedgerRow, field: str, pace_key: str, per_second: float | None, fee_pico: int | None
) -> ToolAnswer:
    """Admit one call of a live tool, or say how long it must wait."""
    reply = await _call(
        "admit_tool_call",
        claim.run.db,
        keys=claim.run.keys.for_scripts,
        conversation=claim.number,
        epoch=claim.epoch,
        attempt=row.attempt,
        row=row.compact_json(),
        field=field,
        stake=None if fee_pico is None else {"pico": fee_pico},
        pace=pace_key if per_second else None,
        gap_seconds=1 / per_second if per_second else None,
    )
    return cast(ToolAnswer, reply)


async def _call(command: str, db: Database, **arguments: Any) -> Any:
    return await Script("tokenfloor.ratelimit", command)(
        db, account_prefix=keys.ACCOUNT, credential_prefix=keys.CREDENTIAL, wake_channel=keys.WAKE_CHANNEL, **arguments
    )


def _with_slot(amounts: Amounts) -> Json:
    """Add the one slot that every call takes under a concurrency limit."""
    return dict(amounts.items(), in_flight=1)


def _refused_for(settlement: Settlement) -> str | None:
    if settlement.result != "refused":
        return None
    return settlement.refused_for or ("in_flight" if is_about_calls_at_once(settlement.reason) else None)


def _waiter(ticket: Ticket) -> Json:
    return {
        "attempt": ticket.attempt,
        "conversation": ticket.claim.number,
        "epoch": ticket.claim.epoch,
        "rank": ticket.rank,
        "arrived": ticket.arrived,
        "amounts": _with_slot(ticket.amounts),
        "least": _with_slot(ticket.least),
        "prefix": ticket.prefix or False,
        "row": ticket.row,
        "stake": ticket.cost_reservation or False,
    }


def _reading(reading: LimitReading) -> Json:
    ends_in = reading.window_ends_in_seconds
    fields = {
        "dimension": reading.dimension,
        "period": DAY_SECONDS if reading.period == "day" else 60,
        "limit": reading.limit,
        "remaining": reading.remaining,
        "coarseness": reading.coarseness,
        "window_ends_in": ends_in,
        "rounding": 1 if ends_in is not None and float(ends_in).is_integer() else 0.001,  # in seconds or milliseconds
        "reset": reading.reset_seconds,
        "refills": reading.refills,
        "holds": reading.holds,
        "for_key": reading.for_key,
    }
    return {name: value for name, value in fields.items() if value is not None}
