"""`judge`: grade an archived run again, as a new run with workers of its own."""

from collections.abc import Sequence
from functools import partial

from tokenfloor.core.summary import Summary
from tokenfloor.local.drive import drive_new
from tokenfloor.local.follow import Watcher
from tokenfloor.runs import start
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.regrade import Regrading
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import require_secrets
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.connection import Database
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
    start.check_cap(manifest, options.max_cost_usd)
    store_in = partial(RegradingStore, regrading=regrading)
    return drive_new(store_in, manifest, regrading.suite, config, workers, options, watcher)
