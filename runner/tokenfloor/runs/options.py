"""What is asked of a run beside its suite, the same from the command line, over HTTP and from Python."""

from collections.abc import Sequence

from pydantic import ConfigDict, Field

from tokenfloor.core.bounds import MAX_CAP_USD, MAX_PRIORITY
from tokenfloor.core.record import Record
from tokenfloor.grading.evaluators import with_flags
from tokenfloor.spec.suite import Suite, select
from tokenfloor.spec.tools import with_cassette_mode


class RunOptions(Record):
    """These can be given again when a run is resumed. None leaves one as it was."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    priority: int | None = Field(default=None, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """The higher goes first, on the queue and at the bucket. A new run has 0."""
    max_cost_usd: float | None = Field(default=None, gt=0, le=MAX_CAP_USD)
    """The run stops before its spend, over all its starts, could pass this."""
    yes: bool = False
    """Go ahead though the plan is above the config's `ask_above_usd`, or the run has spent far more than its plan."""


class Choice(Record):
    """What to play of a suite, and how."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    tags: list[str] = Field(default=[])
    """Only scenarios with any of these tags."""
    only: list[str] = Field(default=[])
    """Only scenarios with these ids."""
    repeats: int | None = None
    cassettes: str | None = None
    """For tools: replay, record, record_missing or live."""
    preset: str | None = None
    """A set of evaluators, in place of the suite's preset."""
    budget_tier: str | None = None
    """Drops the evaluators above it: trivial, low, medium, high or all."""

    def of(self, suite: Suite, started_by: Sequence[str] = ("tokenfloor", "run", "SUITE")) -> Suite:
        """Apply this choice to a suite."""
        suite = with_flags(select(suite, self.tags, self.only, self.repeats), self.preset, self.budget_tier)
        return suite.model_copy(update={"cassettes": with_cassette_mode(suite.cassettes, self.cassettes, started_by)})
