"""What goes into and comes out of the rate limiter: a ticket asks, a lease grants, and a settlement ends a call."""

import time
from dataclasses import dataclass, field
from typing import Literal

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.limits import Dimension, LimitReport
from tokenfloor.core.record import Json
from tokenfloor.ratelimit.route import Route
from tokenfloor.store.claim import ConversationClaim

Amounts = dict[Dimension, int]


class KeyUnusable(TokenfloorError):
    """An API key cannot be used for now: its secret is wrong, or its quota is spent."""


@dataclass(frozen=True)
class Ticket:
    """A request to make one call under the rate limits."""

    attempt: str
    claim: ConversationClaim
    route: Route
    amounts: Amounts  # what to reserve
    least: Amounts  # what it takes at the very least; a call that is too large even so is refused
    row: str  # the ledger's row, should no answer ever be recorded
    rank: float = 0  # within a run the lowest goes first, then the earliest
    prefix: str | None = None  # names a cacheable prefix, which one call warms before the rest use it
    cost_reservation: Json | None = None  # its worst cost: see metering/estimates.py
    arrived: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Lease:
    """Permission to send a call now. Its amounts stay reserved until it is settled."""

    ticket: Ticket
    account: str
    granted_at: float  # by time.monotonic(), and never later than the grant


@dataclass(frozen=True)
class Settlement:
    """How a call ended: what it was charged, and what its rate limit headers said."""

    # refused: a 429. faulted: a 5xx, or no answer. rejected: any other error.
    result: Literal["answered", "refused", "faulted", "rejected", "unsent"]
    charged: Amounts | None = None  # None leaves the reservation spent
    limits: LimitReport = field(default_factory=LimitReport)
    sent_at: float | None = None  # by time.monotonic()
    seconds: float = 0
    tokens_by_rule: dict[str, int] | None = None  # the charge in tokens, were the provider's rule another
    retry_after_seconds: float | None = None
    refused_for: Dimension | None = None  # the limit for each minute that a 429's text names
    reason: str = ""
    spared_tokens: int = 0  # read from a cache, where that is free
    entry: Json | None = None  # for the ledger and the journal: see ConversationClaim.entry


@dataclass(frozen=True)
class PoolHealth:
    """The health of a pool after a call, from which the caller decides whether to retry."""

    outage: bool = False  # everyone is paused, and this fault is not the call's own
    began_pause: bool = False  # this call's 429 paused everyone
    first_refusal: bool = False  # other calls have been answered since the last 429
    ever_answered: bool = True  # the provider has answered some call on this pool
    troubled_seconds: float = 0  # since the first pause that no answer has followed
    rule: str | None = None  # the charging rule that its headers have shown, if that is not the vendor's


def unsent(ticket: Ticket) -> Settlement:
    """The settlement of a call that was granted and never sent, which gives everything back."""
    return Settlement("unsent", dict.fromkeys(ticket.amounts, 0))
