"""A call's request for its share of an allowance, and what can come of it."""

import time
from dataclasses import dataclass, field
from typing import Literal

from tokenfloor.allowance.route import Route
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.limits import Dimension, LimitReport
from tokenfloor.core.record import Json
from tokenfloor.store.hold import Hold

Amounts = dict[Dimension, int]


class KeyUnusable(TokenfloorError):
    """Nothing more can be sent on this key for now: its secret is wrong, or its quota is spent."""


@dataclass(frozen=True)
class Ticket:
    attempt: str
    hold: Hold
    route: Route
    amounts: Amounts  # what to reserve
    least: Amounts  # what it takes at the very least; a call that is too large even so is refused
    row: str  # the ledger's row, should no answer ever be recorded
    rank: float = 0  # within a run the lowest goes first, then the earliest
    prefix: str | None = None  # names a cacheable prefix, which one call warms before the rest use it
    stake: Json | None = None  # its worst cost: see metering/spend.py
    arrived: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Lease:
    ticket: Ticket
    account: str
    granted_at: float  # by time.monotonic(), and never later than the grant


@dataclass(frozen=True)
class Settlement:
    # refused: a 429. faulted: a 5xx, or no answer. rejected: any other error.
    result: Literal["answered", "refused", "faulted", "rejected", "unsent"]
    charged: Amounts | None = None  # None leaves the reservation spent
    limits: LimitReport = field(default_factory=LimitReport)
    sent_at: float | None = None  # by time.monotonic()
    seconds: float = 0
    retry_after_seconds: float | None = None
    reason: str = ""
    spared_tokens: int = 0  # read from a cache, where that is free
    entry: Json | None = None  # for the ledger and the journal: see Hold.entry


@dataclass(frozen=True)
class Standing:
    """How the pool is doing, for the caller to decide what to do about its own failed call."""

    outage: bool = False  # everyone is paused, and this fault is not the call's own
    first_refusal: bool = False  # other calls have been answered since the last 429
    ever_answered: bool = True
    troubled_seconds: float = 0


def unsent(ticket: Ticket) -> Settlement:
    return Settlement("unsent", dict.fromkeys(ticket.amounts, 0))
