"""What a run is expected to cost and to take. This is what `plan --json` prints, and what a run freezes."""

from typing import Literal

from tokenfloor.core.record import Record
from tokenfloor.core.summary import Binding, Calls, Dollars, RoleSpend, RunState
from tokenfloor.core.usage import Role

Source = Literal["suite", "profile", "config", "run", "override", "phrase", "default"]
Basis = Literal["suite", "profile", "draft"]  # a draft that a person has reviewed is a profile


class Assumption(Record):
    """One figure that a plan rests on, and where it came from."""

    name: str
    value: int | float | str | None  # None is unknown
    source: Source
    detail: str = ""  # the run's id, the task's phrase, or what the default is
    hypothesis: bool = False  # it takes for granted something about quality that nobody has measured


class RolePlan(RoleSpend):
    share: float | None  # of the whole cost, from 0 to 1


class MeterPlan(Record):
    """What a run is expected to draw on one rate limit."""

    allowance: str
    meter: str  # a dimension, or in_flight
    limit: float
    period_seconds: float
    burst_seconds: float
    charged: float  # for in_flight, seconds of calls
    floor_seconds: float
    paced_seconds: float  # how long this meter alone makes the run, after a full bucket's head start


class Lever(Record):
    """One change, priced by itself. A saving below zero is a cost."""

    name: str
    change: str
    catch: str  # what is given up, or must be true
    saves_usd: Dollars | None
    saves_seconds: float | None
    cost_usd: Dollars | None
    floor_seconds: float | None
    wall_seconds: float | None


class CadenceLine(Record):
    """The cost and time of one schedule of runs, such as nightly."""

    name: str
    runs_per_month: float
    scenarios: int
    repeats: int
    run_usd: Dollars | None
    month_usd: Dollars | None
    wall_seconds: float | None
    max_minutes: float | None
    in_time: bool | None


class Upkeep(Record):
    """The work of maintaining a suite, in hours a quarter."""

    growing_hours: float
    fixed_hours: float
    route: str  # in words
    currency: str
    year_cost: Dollars | None


class FourCosts(Record):
    """A suite's costs over time: money, waiting, maintenance, and what it does not cover."""

    cadence: tuple[CadenceLine, ...] = ()
    month_usd: Dollars | None = None
    year_usd: Dollars | None = None
    max_minutes: float | None = None
    in_time: bool | None = None
    maintenance: Upkeep | None = None
    not_covered: tuple[str, ...] = ()


class ProbeResult(Record):
    """What a probe played and spent, and how sure the plan from it is."""

    run_id: str
    scenarios: int
    conversations: int
    measured: int  # the conversations that ran to their end, which are all that a plan uses
    spent_usd: Dollars | None
    state: RunState
    margin: float | None  # half the width of a 90% interval, as a part of the cost; None if the probe cannot tell

    @property
    def is_whole(self) -> bool:
        return self.measured == self.conversations


class Plan(Record):
    name: str
    basis: Basis
    calibrated_from: str | None = None  # a run's id
    probe: ProbeResult | None = None  # of that run, if it was a probe
    guessed: tuple[str, ...] = ()  # the callers whose replies no run has measured, and nobody has stated
    scenarios: int
    conversations: int
    usage: Calls
    cost_usd: Dollars | None  # with tool fees
    cost_low_usd: Dollars | None
    cost_high_usd: Dollars | None
    tool_fees_usd: Dollars
    roles: dict[Role, RolePlan]
    floor_seconds: float | None
    wall_seconds: float | None
    binding: Binding | None
    least_wall_seconds: float  # by the limits and times that are known
    longest_conversation_seconds: float
    serial_seconds: float  # of all conversations, one after another
    workers: int
    naive_seconds: float  # serial time / workers
    meters: tuple[MeterPlan, ...] = ()  # the one that holds the run longest first
    notices: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    levers: tuple[Lever, ...] = ()  # the greatest saving first
    costs: FourCosts | None = None


class Alternative(Record):
    """The cost and time of a run after one change."""

    name: str
    change: str
    cost_usd: Dollars | None
    floor_seconds: float | None
    wall_seconds: float | None


class Need(Record):
    """The lowest rate limits with which a run finishes in this time."""

    wall_seconds: float
    limits: dict[str, dict[str, int]] | None  # by allowance, as a config names them; None when no limit is enough


class WhatIf(Record):
    """How a run would go with other limits."""

    name: str
    calibrated_from: str | None
    guessed: tuple[str, ...] = ()
    took_seconds: float | None = None  # when it is asked of a complete run
    binding: Binding | None
    shared: bool  # with other traffic, or by `hold_to`
    alternatives: tuple[Alternative, ...]  # as it is now first
    enough: Need  # past which more buys nothing
    wanted: Need | None
    notices: tuple[str, ...] = ()


class TurnLine(Record):
    """The calls of one kind in one turn of a conversation. Tokens are for one call."""

    arm: str | None
    track: str
    turn: int
    role: Role
    step: str
    model: str
    calls: float
    query_tokens: int
    instruction_tokens: int
    tool_tokens: int
    history_tokens: int
    cache_read_tokens: int
    output_tokens: int
    cost_usd: Dollars | None  # of these calls
