"""A finished run as plain values, wherever they were read from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from statistics import fmean

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Summary
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.manifest import Manifest


@dataclass(frozen=True, slots=True)
class Spend:
    """What one conversation took. None is unknown, never zero."""

    turns: int = 0
    tokens: int | None = None  # input and output, of every role
    cost_usd: Decimal | None = None
    agent_tokens: int | None = None
    agent_cost_usd: Decimal | None = None
    agent_seconds: tuple[float, ...] = ()  # of each turn, without waits for the bucket; empty when unknown


@dataclass(frozen=True)
class RunData:
    manifest: Manifest
    summary: Summary
    scenarios: Mapping[str, Scenario]  # by id
    outcomes: tuple[Outcome, ...]
    spend: Mapping[str, Spend]  # by conversation; every outcome has one
    transcripts: Callable[[], Iterator[Transcript]]  # read afresh on each call
    ledger: Callable[[], Iterator[LedgerRow]]

    @property
    def arms(self) -> list[str | None]:
        """`[None]` for a suite without arms."""
        return [*self.manifest.suite.arms] or [None]


def scenario_means(values: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """One value for each scenario, since its repeats are not independent of each other. None is left out."""
    grouped = defaultdict(list)
    for scenario, value in values:
        if value is not None:
            grouped[scenario].append(value)
    return {scenario: fmean(found) for scenario, found in grouped.items()}


def passed(outcome: Outcome) -> float | None:
    return {"passed": 1.0, "failed": 0.0}.get(outcome.status)


def scores_of(outcome: Outcome) -> dict[int, int]:
    """By turn, without the turns that are unscored."""
    return {score.turn: score.score for score in outcome.scores if score.score is not None}


def mean_score(outcome: Outcome) -> float | None:
    """None for an errored conversation, which lacks its later and harder turns."""
    scores = scores_of(outcome)
    return fmean(scores.values()) if scores and outcome.status != "errored" else None
