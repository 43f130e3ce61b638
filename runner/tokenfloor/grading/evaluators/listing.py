"""What `tokenfloor evaluators` and `tokenfloor evaluators check` print."""

from decimal import Decimal

from tokenfloor.core.record import Record
from tokenfloor.core.summary import Dollars
from tokenfloor.grading.evaluators.examples import ExampleCheck
from tokenfloor.grading.evaluators.selection import Dropped


class EvaluatorCost(Record):
    """A number of model calls, and their cost if it is known."""

    calls: int = 0
    cost_usd: Dollars | None = Decimal(0)


class Entry(Record):
    """One evaluator in the listing."""

    key: str
    kind: str
    tier: str
    per: str
    about: str
    needs: tuple[str, ...]
    parts: dict[str, float]
    weight: float | None  # None for one that is not chosen
    price: EvaluatorCost | None  # for one run of the suite, were it the only evaluator


class Listing(Record):
    """The output of `tokenfloor evaluators`."""

    evaluators: tuple[Entry, ...]
    presets: dict[str, dict[str, float]]
    dropped: tuple[Dropped, ...]
    model: str | None
    chosen: EvaluatorCost | None  # together, with shared parts and caches counted once


class ExamplesChecked(EvaluatorCost):
    """The output of `tokenfloor evaluators check`."""

    model: str
    checks: tuple[ExampleCheck, ...]
    stopped: str = ""  # why some were not checked

    @property
    def exit_status(self) -> int:
        return 3 if self.stopped else 0 if all(check.told_apart for check in self.checks) else 1
