"""How long the agent took over a turn, without its waits for the bucket."""

from collections.abc import Mapping, Sequence

import numpy as np

from tokenfloor.analysis.data import Spend
from tokenfloor.core.record import Record
from tokenfloor.core.results import Outcome


class Latency(Record):
    p50_seconds: float
    p95_seconds: float
    turns: int


def latency(outcomes: Sequence[Outcome], spend: Mapping[str, Spend]) -> Latency | None:
    seconds = [turn for outcome in outcomes for turn in spend[outcome.conversation].agent_seconds]
    if not seconds:
        return None
    p50, p95 = np.quantile(seconds, [0.5, 0.95])
    return Latency(p50_seconds=p50, p95_seconds=p95, turns=len(seconds))
