"""What a run was charged against each rate limit, and its floor: the least time that those charges need."""

from collections import defaultdict

from tokenfloor.allowance.scripts import read_levels
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Allowance
from tokenfloor.store.run import RunStore


async def allowances_of(run: RunStore, with_saturation: bool = False) -> list[Allowance]:
    """Return the rate limits that a run has used, the tightest first.

    If a model has moved to another pool, all its charges count in the latest one.
    """
    groups: defaultdict[tuple[str, str, str], list[tuple[str, str, float, Json]]] = defaultdict(list)
    for (key, model, account, _, meter), charged, facts in await run.draws():
        groups[account, facts["pool"], meter].append((key, model, charged, facts))
    live = await read_levels(run.db, {account for account, _, _ in groups}) if with_saturation else {}

    allowances = []
    for (account, pool, meter), draws in groups.items():
        facts = max((draw[3] for draw in draws), key=lambda facts: facts["at"])
        charged = max(0, sum(draw[2] for draw in draws))
        spared = 0 if facts["period"] > 60 else sum(draw[3]["spared"] for draw in draws)
        levels = live.get(account, {}).get(pool)
        now = levels["meters"].get(meter) if levels else None
        allowances.append(
            Allowance(
                keys=tuple(sorted({draw[0] for draw in draws})),
                models=tuple(sorted({draw[1] for draw in draws})),
                meter=facts["dimension"],
                limit=facts["limit"],
                period_seconds=facts["period"],
                burst_seconds=facts["burst"],
                source=facts["source"],
                stated=facts.get("stated"),
                other_traffic=facts["others"],
                charged=round(charged, 3),
                # A day's limit can end a run, but does not pace it.
                floor_seconds=0 if facts["period"] > 60 else round(charged * facts["period"] / facts["limit"], 3),
                spared_seconds=round(spared * facts["period"] / facts["limit"], 3),
                saturation=now["saturation"] if now else None,
            )
        )
    return sorted(allowances, key=lambda allowance: -allowance.floor_seconds)
