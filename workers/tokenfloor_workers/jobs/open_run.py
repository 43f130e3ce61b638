"""A run, as the conversations on one worker share it."""

import asyncio
from dataclasses import dataclass, field

from tokenfloor.runs.start import check_models
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import check_headers, without_secrets
from tokenfloor.store.manifest import FrozenModel
from tokenfloor_workers.conversation import RunContext
from tokenfloor_workers.host import Host
from tokenfloor_workers.host.environment import towards
from tokenfloor_workers.jobs.telemetry import LedgerReader
from tokenfloor_workers.jobs.worker_gateway import WorkerGateway


@dataclass
class OpenRun(RunContext):
    """A run that a worker is playing, with the child processes that hold its users' code."""

    gateway: WorkerGateway
    ledger: LedgerReader = field(default_factory=LedgerReader)
    matching: asyncio.Lock = field(default_factory=asyncio.Lock)  # one conversation's patterns at a time
    _host: Host | None = None
    _preparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def host(self) -> Host:
        assert self._host, "a run is prepared before it is played"
        return self._host

    async def prepare(self, config: Config) -> None:
        """Check the run against this worker's config, and make its host. Raises InputError if it cannot play it."""
        async with self._preparing:
            if self._host:
                return
            suite, runs_code = self.manifest.suite, self.manifest.runs_code
            await asyncio.to_thread(check_models, self.manifest, config)
            for agent in (arm.agent for arm in suite.played()):
                check_headers(agent.headers, config)
            if any(arm.agent.is_own for arm in suite.played()):  # a model that it lacked may have been added since
                added = {name: FrozenModel.of(config, name) for name in config.models}
                self.manifest = self.manifest.model_copy(update={"models": added | self.manifest.models})
            overrides = without_secrets(config)
            if runs_code:
                overrides |= towards(await self.gateway.start(), cassettes=suite.cassettes is not None)
            self._host = Host(suite.folder, overrides)

    async def close(self) -> None:
        if self._host:
            await self._host.close()
