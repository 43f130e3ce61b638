"""What is asked of a run beside its suite, the same from the command line, over HTTP and from Python."""

from collections.abc import Sequence

from pydantic import ConfigDict, Field

from tokenfloor.core.bounds import MAX_CAP_USD, MAX_LABEL, MAX_PRIORITY
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.grading.evaluators import with_flags
from tokenfloor.spec.config import Config
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.selection import select
from tokenfloor.spec.suite import Suite
from tokenfloor.spec.suite_rules import refused_tool_names
from tokenfloor.spec.tools import with_cassette_mode


class RunOptions(Record):
    """These can be given again when a run is resumed. None leaves one as it was."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    priority: int | None = Field(default=None, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """The higher goes first, on the queue and at the bucket. A new run has 0."""
    max_cost_usd: float | None = Field(default=None, gt=0, le=MAX_CAP_USD)
    """The run stops before its spend, over all its starts, could pass this."""
    label: str | None = Field(default=None, max_length=MAX_LABEL)
    """A few words to know the run by, in `runs` and `history`. Many runs may share them."""
    yes: bool = False
    """Go ahead though the plan is above the config's `ask_above_usd`, or the run has spent far more than its plan."""


class Choice(Record):
    """What to play of a suite, and how."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    tags: list[str] = Field(default=[])
    """Only scenarios with any of these tags."""
    only: list[str] = Field(default=[])
    """Only scenarios with these ids. An item may be a list with commas, or a pattern such as `refund-*`."""
    arms: list[str] = Field(default=[])
    """Only these arms, written as for `only`."""
    model: str | None = None
    """A model of the config, in place of the agent's."""
    repeats: int | None = None
    cassettes: str | None = None
    """For tools: replay, record, record_missing or live."""
    preset: str | None = None
    """A set of evaluators, in place of the suite's preset."""
    budget_tier: str | None = None
    """Drops the evaluators above it: trivial, low, medium, high or all."""

    def of(
        self, suite: Suite, started_by: Sequence[str] = ("tokenfloor", "run", "SUITE"), config: Config | None = None
    ) -> Suite:
        """Apply this choice to a suite. With a config, the model is checked against it."""
        if config and self.model is not None and self.model not in config.models:
            raise InputError(f"the config has no model {self.model!r}{suggestion(self.model, config.models)}")
        suite = select(suite, self.tags, self.only, self.repeats, self.arms, self.model)
        if config and self.model and (faults := dict.fromkeys(refused_tool_names(suite, config))):
            raise InputError("\n".join(faults))
        suite = with_flags(suite, self.preset, self.budget_tier)
        return suite.model_copy(update={"cassettes": with_cassette_mode(suite.cassettes, self.cassettes, started_by)})
