"""An archived run, read for analysis."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from tokenfloor.analysis.data import RunData, Spend
from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome
from tokenfloor.runs.archive import Archive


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
        summary=archive.summary,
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
