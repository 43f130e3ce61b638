"""`judge`: grade an archived run again, as a new run with workers of its own."""

import asyncio
from collections.abc import Sequence
from uuid import uuid4

from tokenfloor.core.summary import Summary
from tokenfloor.local.drive import Drive
from tokenfloor.local.follow import Watcher
from tokenfloor.local.redis_choice import redis_for
from tokenfloor.runs import submit
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.regrade import Regrading
from tokenfloor.runs.standing import driving
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.connection import Database, connected
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.recorded import store_recorded
from tokenfloor.store.run import RunStore


class RegradingStore(RunStore):
    """A run that is whole only with the conversations that it is to grade."""

    def __init__(self, db: Database, regrading: Regrading) -> None:
        super().__init__(db, regrading.manifest.run_id)
        self._regrading = regrading

    async def create(self, manifest: Manifest, scenarios: Sequence[Scenario]) -> None:
        await store_recorded(self, self._regrading.conversations())
        await super().create(manifest, scenarios)
        for number, notice in enumerate(self._regrading.notices):
            await self.notice(f"regrading:{number}", notice)


def judge_again(regrading: Regrading, config: Config, workers: int, options: RunOptions, watcher: Watcher) -> Summary:
    manifest = regrading.manifest
    require_secrets(config, manifest.suite.all_model_names())
    submit.check_cap(manifest, options.max_cost_usd)

    async def run(url: str) -> Summary:
        async with connected(url, lease_seconds=config.lease_seconds) as db:
            store = RegradingStore(db, regrading)
            if await store.manifest() or not await store.drive(driver := uuid4().hex):
                raise submit.id_in_use(manifest.run_id)
            async with driving(store, driver):
                return await Drive(store, manifest, config, watcher).to_the_end(workers, options, regrading.suite)

    with redis_for(config) as url:
        return asyncio.run(run(url))
