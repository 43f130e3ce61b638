"""The costs that one run's bill does not show. A profile and a suite state them alike."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from tokenfloor.spec.values import Count, Name, Spec

MAX_CADENCES = 12

Amount = Annotated[Decimal, Field(ge=0, le=10**9, max_digits=30)]
Minutes = Annotated[float, Field(gt=0, le=10**6)]
Many = Annotated[Count, Field(le=1_000_000)]


class Cadence(Spec):
    """One occasion for running, such as each pull request."""

    runs_per_month: Amount
    scenarios: Many | None = None
    """By default, all."""
    repeats: Many | None = None
    """By default, as many as one run has."""
    run_usd: Amount | None = None
    """What such a run is known to cost, in place of the plan's figure."""
    max_minutes: Minutes | None = None


class Chore(Spec):
    hours_per_quarter: Amount
    grows_with_scenarios: bool = False


class Maintenance(Spec):
    chores: Annotated[dict[Name, Chore], Field(min_length=1, max_length=50)]
    at_scenarios: Many | None = None
    """The size of the suite when the hours were counted. By default, its size in the file."""
    day_rate: Amount | None = None
    currency: Name = "USD"
    hours_per_day: Annotated[Decimal, Field(ge=1, le=24, max_digits=30)] = Decimal(8)
    route: Literal["hours", "whole_days"] = "hours"
    """`hours` prices every hour. `whole_days` first rounds a month's work to the nearest day, and at least one."""


class Costs(Spec):
    cadence: Annotated[dict[Name, Cadence], Field(max_length=MAX_CADENCES)] = Field(default={})
    max_minutes: Minutes | None = None
    """How long one run may take."""
    maintenance: Maintenance | None = None
    not_covered: Annotated[list[Name], Field(max_length=100)] = Field(default=[])
    """Shapes of failure that no scenario would catch."""
