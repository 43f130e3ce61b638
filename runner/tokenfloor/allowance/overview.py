"""Gauges of how much of each rate limit is in use now, for the live page and metrics."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tokenfloor.allowance.scripts import read_levels
from tokenfloor.core.record import Json
from tokenfloor.store.connection import Database

Draw = tuple[list[str], float, Json]  # as RunStore.draws gives them


@dataclass(frozen=True)
class Gauge:
    """The use of one rate limit, however many keys, models and runs share it."""

    id: str
    keys: tuple[str, ...]
    models: tuple[str, ...]
    dimension: str  # such as tokens, or requests_per_day
    limit: float
    period_seconds: float
    saturation: float


async def gauges(db: Database, draws: Iterable[Draw]) -> list[Gauge]:
    """Return a gauge for each rate limit that these charges were made on, if Redis still has it."""
    users: defaultdict[tuple[str, str, str, str], set[tuple[str, str]]] = defaultdict(set)
    for (key, model, account, _, meter), _, facts in draws:
        users[account, facts["pool"], meter, facts["dimension"]].add((key, model))
    live = await read_levels(db, {account for account, *_ in users}) if users else {}
    return [
        Gauge(
            id=f"{account} {pool} {meter}",
            keys=tuple(sorted({key for key, _ in pairs})),
            models=tuple(sorted({model for _, model in pairs})),
            dimension=f"{dimension}_per_day" if now["period"] > 60 else dimension,
            limit=now["limit"],
            period_seconds=now["period"],
            saturation=now["saturation"],
        )
        for (account, pool, meter, dimension), pairs in sorted(users.items())
        if pool in live[account] and (now := live[account][pool]["meters"].get(meter))
    ]
