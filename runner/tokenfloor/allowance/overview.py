"""How far each allowance that some runs draw on is drawn down now."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tokenfloor.allowance.scripts import LOOK
from tokenfloor.core.record import Json
from tokenfloor.store.connection import Database

Draw = tuple[list[str], float, Json]  # as RunStore.draws gives them


@dataclass(frozen=True)
class Gauge:
    """One meter of one pool, however many keys, models and runs share it."""

    id: str
    keys: tuple[str, ...]
    models: tuple[str, ...]
    dimension: str  # such as tokens, or requests_per_day
    limit: float
    period_seconds: float
    saturation: float


async def gauges(db: Database, draws: Iterable[Draw]) -> list[Gauge]:
    users: defaultdict[tuple[str, str, str, str], set[tuple[str, str]]] = defaultdict(set)
    for (key, model, account, _, meter), _, facts in draws:
        users[account, facts["pool"], meter, facts["dimension"]].add((key, model))
    live = await LOOK(db, accounts=list({account for account, *_ in users})) if users else {}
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
        if (now := live[account].get(pool, {}).get("meters", {}).get(meter))
    ]
