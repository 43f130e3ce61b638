"""A workload: the calls that a run will make, whether estimated from a suite or from a profile."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tokenfloor.core.limits import Dimension
from tokenfloor.core.plan import Assumption, Basis, ProbeResult
from tokenfloor.core.price import Price
from tokenfloor.core.prompt import Size
from tokenfloor.core.tokens import BYTES_PER_TOKEN
from tokenfloor.core.usage import Role, Usage
from tokenfloor.spec.config import LIMIT_SHAPE_FIELDS, Limits
from tokenfloor.vendors import Rules, least_cached_tokens

ZERO, ONE = Decimal(0), Decimal(1)
ESCALATED = Decimal("0.2")  # the part of turns that a screening model is taken to send on to the judge
NAIVE_WORKERS = 8
OVERHEAD_SECONDS = 0.5
SUMMARY_TOKENS = 400
LIMIT_FIELDS = tuple(name for name in Limits.model_fields if name not in LIMIT_SHAPE_FIELDS)
VERDICT, SUMMARY, SCREENING = "verdict", "summary", "screening"  # steps that levers know by name

# Means are not whole numbers, and prices and charging rules take whole ones: they are given parts of a token.
_PARTS = 10**12


def exact(number: float | Decimal) -> Decimal:
    """Converts a number as it was written: 2.4, and not the float nearest to that."""
    return Decimal(str(number))


@dataclass(frozen=True, kw_only=True)
class CallGroup:
    """A group of similar calls. Counts are for the whole run; tokens and seconds are the mean for one call."""

    role: Role
    turn: int
    step: str = ""  # "" for the role's usual call; else VERDICT, SUMMARY, or any name
    arm: str | None = None
    track: str = ""  # the groups of one arm and track make up one kind of conversation, in turn order
    conversations: Decimal  # that these calls are spread over
    calls: Decimal
    fewest_calls: Decimal | None = None
    most_calls: Decimal | None = None
    model: str
    price: Price | None
    allowances: tuple[str, ...] = ()  # each call draws on all of them
    rules: Rules
    query_tokens: Decimal = ZERO
    instruction_tokens: Decimal = ZERO
    tool_tokens: Decimal = ZERO  # the tools' definitions
    history_tokens: Decimal = ZERO
    cache_read_tokens: Decimal = ZERO  # part of the four above, as are the writes
    cache_write_tokens: Decimal = ZERO
    output_tokens: Decimal = ZERO
    max_tokens: int | None = None
    least_cached: int = least_cached_tokens("")  # a shorter prefix is never cached
    text_bytes: Decimal = ZERO  # of message text, for limiters that estimate from it
    seconds: float = 0
    serial: bool = True  # the conversation waits for it

    @property
    def prefix_tokens(self) -> Decimal:
        return self.instruction_tokens + self.tool_tokens

    @property
    def input_tokens(self) -> Decimal:
        return self.prefix_tokens + self.history_tokens + self.query_tokens

    def cost_each(self) -> Decimal | None:
        if self.price is None:
            return None
        price = self.price.at(math.ceil(self.input_tokens)).model_copy(update={"tiers": ()})
        return price.cost(self._in_parts()) / _PARTS

    def charge_each(self) -> dict[Dimension, Decimal]:
        prompt_bytes = self.text_bytes and self.text_bytes + BYTES_PER_TOKEN * self.tool_tokens
        size = Size(
            int(prompt_bytes * _PARTS), int(self.text_bytes * _PARTS), self.max_tokens and self.max_tokens * _PARTS, 0
        )
        charged = self.rules.charge(size, self._in_parts())
        return {meter: Decimal(n) if meter == "requests" else Decimal(n) / _PARTS for meter, n in charged.items()}

    def _in_parts(self) -> Usage:
        return Usage(**{name: round(getattr(self, name) * _PARTS) for name in Usage.model_fields})


@dataclass(frozen=True, kw_only=True)
class ToolUse:
    """Calls of one tool over the whole run, with the fee and the seconds of one."""

    name: str
    arm: str | None = None
    track: str = ""
    conversations: Decimal
    calls: Decimal
    fee_usd: Decimal = ZERO
    seconds: float = 0


@dataclass(frozen=True)
class AllowanceLimits:
    """An allowance's name and limits. With no per-minute limit, its pace is unknown."""

    name: str
    limits: Limits


def sum_limits(each: Iterable[Limits]) -> Limits:
    """Adds up the limits of allowances used in parallel. What any one leaves unlimited stays unlimited."""
    each = list(each)
    columns = {name: [getattr(limits, name) for limits in each] for name in LIMIT_FIELDS}
    summed: dict[str, Any] = {name: sum(column) for name, column in columns.items() if all(column)}
    return Limits(
        **summed,
        burst_seconds=min(limits.burst_seconds for limits in each),
        request_burst_seconds=min(filter(None, (limits.request_burst_seconds for limits in each)), default=None),
        window=next(filter(None, (limits.window for limits in each)), None),
    )


@dataclass(frozen=True, kw_only=True)
class Workload:
    """All the calls of a run, with the limits that they are made under."""

    name: str
    basis: Basis
    calibrated_from: str | None = None
    probe: ProbeResult | None = None
    guessed: tuple[str, ...] = ()
    scenarios: int
    repeats: int = 1
    conversations: int  # scenarios, times arms, times repeats
    groups: tuple[CallGroup, ...]
    tools: tuple[ToolUse, ...] = ()
    allowances: tuple[AllowanceLimits, ...] = ()
    flex_factors: tuple[tuple[Role, str, Decimal], ...] = ()  # by role and model, where flex could still be turned on
    context_held: bool = False  # a window or summaries already bound the agent's history
    max_at_once: int | None = None  # conversations
    workers: int = NAIVE_WORKERS  # for the naive figure alone
    overhead_seconds: float = 0  # starting and closing the run
    assumptions: tuple[Assumption, ...] = ()
    notices: tuple[str, ...] = ()
