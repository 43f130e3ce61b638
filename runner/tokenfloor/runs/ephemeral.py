"""A few calls outside any suite. They are metered like all others, as a run that is not kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from uuid import uuid4

from tokenfloor.metering.client import MeteredClient
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs.start import check_cap, freeze
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Agent, Suite
from tokenfloor.store import keys
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import Database
from tokenfloor.store.run import RunStore


@dataclass(frozen=True)
class EphemeralRun:
    store: RunStore
    callers: list[MeteredClient]

    async def costs(self) -> list[Decimal | None]:
        return [row.cost_usd async for row in self.store.ledger() if row.status == "ok"]


@asynccontextmanager
async def ephemeral_run(
    config: Config, db: Database, model: str, names: list[str], max_cost_usd: float | None = None
) -> AsyncIterator[EphemeralRun]:
    """With a caller for each of `names`."""
    run = RunStore(db, f"unkept-{uuid4().hex}")
    manifest = freeze(Suite(name="unkept", agent=Agent(model=model), scenarios=[]), config, run.run_id)
    check_cap(manifest, max_cost_usd)
    try:
        await run.open(run.run_id, 0, range(len(names)), {})
        if max_cost_usd is not None:
            await run.set_cap(Decimal(str(max_cost_usd)))
        async with open_providers(config, db) as providers:
            yield EphemeralRun(
                run,
                [
                    MeteredClient(providers, ConversationClaim(run, n, 1, {}), manifest, name)
                    for n, name in enumerate(names)
                ],
            )
    finally:
        await db.delete(keys.open_runs(run.run_id), *run.keys.all(len(names)))
