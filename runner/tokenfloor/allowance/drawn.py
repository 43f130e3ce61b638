"""What a run has drawn from each allowance, and so its floor."""

from collections import defaultdict

from tokenfloor.allowance.scripts import LOOK
from tokenfloor.core.record import Json
from tokenfloor.core.summary import Allowance
from tokenfloor.store.run import RunStore


async def allowances_of(run: RunStore, with_saturation: bool = False) -> list[Allowance]:
    """Scarcest first. A model's charges count where its pool has last been found to be."""
    groups: defaultdict[tuple[str, str, str], list[tuple[str, str, float, Json]]] = defaultdict(list)
    for (key, model, account, _, meter), charged, facts in await run.draws():
        groups[account, facts["pool"], meter].append((key, model, charged, facts))
    live = await LOOK(run.db, accounts=list({account for account, _, _ in groups})) if with_saturation else {}

    allowances = []
    for (account, pool, meter), draws in groups.items():
        facts = max((draw[3] for draw in draws), key=lambda facts: facts["at"])
        charged = max(0, sum(draw[2] for draw in draws))
        spared = 0 if facts["period"] > 60 else sum(draw[3]["spared"] for draw in draws)
        now = live.get(account, {}).get(pool, {}).get("meters", {}).get(meter, {})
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
                saturation=now.get("saturation"),
            )
        )
    return sorted(allowances, key=lambda allowance: -allowance.floor_seconds)
