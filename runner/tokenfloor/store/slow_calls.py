"""What a run keeps in Redis about calls that are slow to be answered."""

from collections import defaultdict
from collections.abc import Mapping

from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.run import PAGE, RunStore


async def recent_latencies(run: RunStore) -> Mapping[tuple[str, str], list[float]]:
    """The seconds that the run's latest answered calls took, by model and role."""
    latencies: dict[tuple[str, str], list[float]] = defaultdict(list)
    for row in await run.ledger_page(max(0, await run.db.llen(run.keys.ledger) - PAGE)):
        if row.status == "ok" and not row.reported:
            latencies[row.model, row.role].append(row.seconds)
    return latencies


async def show_slow_call(run: RunStore, text: str, seconds: float) -> None:
    """Have the run's status say what it is waiting for, for so many seconds."""
    await run.db.hset(run.keys.run, mapping={"slow_call": text, "slow_call_until": await run.db.seconds() + seconds})


async def is_first_silence(claim: ConversationClaim, step: str) -> bool:
    """Note that a call of this step is to be given up early. False if one has been before, in any job."""
    return bool(await claim.run.db.hsetnx(claim.run.keys.conversation(claim.number), f"silent:{step}", 1))
