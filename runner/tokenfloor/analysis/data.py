"""Reads an archived run into plain values for analysis, and takes single measures from its outcomes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.archive import Archive
from tokenfloor.core.baseline import Graded, Trials
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome, Transcript
from tokenfloor.core.summary import Summary
from tokenfloor.grading.headline import mean_score, passed, with_headline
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
        return self.manifest.suite.arm_names


def trials_of(outcomes: Iterable[Outcome], measure: Callable[[Outcome], float | None]) -> Trials:
    """A measure's values by scenario, without errored conversations, which were cut short and look cheap."""
    trials: Trials = {}
    for outcome in outcomes:
        if outcome.status != "errored" and (value := measure(outcome)) is not None:
            trials.setdefault(outcome.scenario, []).append(value)
    return trials


def graded_trials(outcomes: Sequence[Outcome]) -> dict[Graded, Trials]:
    return {
        "pass_rate": trials_of(outcomes, passed),
        "score": trials_of(outcomes, mean_score),
        "evaluators": trials_of(outcomes, evaluator_score),
    }


def evaluator_score(outcome: Outcome, key: str | None = None) -> float | None:
    """One evaluator's score for a conversation or, with no key, the weighted score."""
    if outcome.evaluations is None:
        return None
    found = outcome.evaluations if key is None else outcome.evaluations.results.get(key)
    return found.score if found else None


@dataclass(slots=True)
class _Total:
    tokens: int = 0
    cost_usd: Decimal | None = Decimal(0)

    def add(self, row: LedgerRow) -> None:
        self.tokens += row.usage.input_tokens + row.usage.output_tokens
        self.cost_usd = None if self.cost_usd is None or row.cost_usd is None else self.cost_usd + row.cost_usd


def read_results(archive: Archive) -> RunData:
    outcomes = tuple(archive.outcomes())
    return RunData(
        manifest=archive.manifest,
        summary=with_headline(archive.summary, outcomes, archive.manifest.evaluators),  # not every archive has it
        scenarios={scenario.id: scenario for scenario in archive.scenarios()},
        outcomes=outcomes,
        spend={outcome.conversation: Spend() for outcome in outcomes} | _spend(archive, outcomes),
        transcripts=archive.transcripts,
        ledger=archive.ledger,
    )


def _spend(archive: Archive, outcomes: Sequence[Outcome]) -> dict[str, Spend]:
    of_all: dict[str, _Total] = defaultdict(_Total)
    of_agent: dict[str, _Total] = defaultdict(_Total)
    for row in archive.ledger():
        if row.status == "ok":
            of_all[row.conversation].add(row)
            if row.role == "agent":
                of_agent[row.conversation].add(row)
    for outcome in outcomes:  # of a run that grades another's conversations
        if outcome.earlier and (
            tokens := (used := outcome.earlier.telemetry).usage.input_tokens + used.usage.output_tokens
        ):
            of_agent[outcome.conversation] = _Total(tokens, used.model_usd)
    spend = {}
    for transcript in archive.transcripts():
        whole, agent = of_all.get(transcript.conversation), of_agent.get(transcript.conversation)
        spend[transcript.conversation] = Spend(
            turns=len(transcript.turns),
            tokens=whole.tokens if whole else None,
            cost_usd=whole.cost_usd if whole else None,
            agent_tokens=agent.tokens if agent else None,
            agent_cost_usd=agent.cost_usd if agent else None,
            agent_seconds=tuple(turn.agent_seconds for turn in transcript.turns if turn.agent_seconds),
        )
    return spend
