"""Sums of every run's ledger rows, for metrics. They outlive the runs, and only ever rise."""

import json
from bisect import bisect_left
from typing import NamedTuple

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.record import Json
from tokenfloor.store import keys
from tokenfloor.store.connection import Database

WAIT_BOUNDS_SECONDS = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, float("inf"))
MAX_SOURCES = 100  # pairs of key and model; later ones are counted together, as "other"


class Count(NamedTuple):
    """One counter's labels and value."""

    key: str
    model: str
    role: str
    name: str
    detail: str  # a status, a kind of token, or the upper bound of a wait
    amount: float


def of_row(row: LedgerRow) -> Json:
    """What a ledger row adds to the counters, as the argument of `counters.add` in lua/lib/counters.lua."""
    sums: dict[str, object] = {f"attempts:{row.status}": 1}
    if row.status == "ok":
        usage = row.usage
        sums |= {
            "tokens:input": usage.fresh_tokens,
            "tokens:cache_read": usage.cache_read_tokens,
            "tokens:cache_write": usage.cache_write_tokens,
            "tokens:output": usage.output_tokens,
            "usd:": row.cost_usd,
            "unpriced:": int(row.cost_usd is None and row.role != "tool"),
        }
    if row.role != "tool" and not row.reported:
        bound = WAIT_BOUNDS_SECONDS[bisect_left(WAIT_BOUNDS_SECONDS, row.waited_seconds)]
        sums |= {f"waits:{bound}": 1, "waited:": round(row.waited_seconds, 4)}
    return {
        "key": keys.COUNTERS,
        "most_sources": MAX_SOURCES,
        # A tool's name comes from a suite, and so would make labels without end.
        "source": json.dumps(["", ""] if row.role == "tool" else [row.key, row.model]),
        "sums": {f"{row.role}:{name}": str(amount) for name, amount in sums.items() if amount},
    }


async def read(db: Database) -> list[Count]:
    counts = []
    for field, amount in sorted((await db.hgetall(keys.COUNTERS)).items()):
        source, _, what = str(field).partition("\n")
        if what:
            (key, model), (role, name, detail) = json.loads(source), what.split(":")
            counts.append(Count(key, model, role, name, detail, float(amount)))
    return counts
