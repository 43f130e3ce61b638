"""A run, as the conversations on one worker share it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from tokenfloor.runs.start import check_models
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import check_headers, without_secrets
from tokenfloor.store.manifest import FrozenModel, Manifest
from tokenfloor.store.run import RunStore
from tokenfloor_workers.host import Host
from tokenfloor_workers.host.environment import towards
from tokenfloor_workers.jobs.telemetry import LedgerReader
from tokenfloor_workers.jobs.worker_gateway import WorkerGateway

_IN_ORDER_OF_ARRIVAL = -1e6


@dataclass
class OpenRun:
    store: RunStore
    manifest: Manifest
    advance_soon: Callable[[], None]
    gateway: WorkerGateway
    closing: bool = False  # every conversation has been started
    replies: int = 0
    ledger: LedgerReader = field(default_factory=LedgerReader)
    matching: asyncio.Lock = field(default_factory=asyncio.Lock)  # one conversation's patterns at a time
    _host: Host | None = None
    _preparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def host(self) -> Host:
        assert self._host, "a run is prepared before it is played"
        return self._host

    async def prepare(self, config: Config) -> None:
        """Raises InputError when this worker must not play the run. Each run has its own children, with its code."""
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

    def rank(self, turns_left: float) -> float:
        """Taking turns keeps caches warm. At the close, those with most left go first, so that all end together."""
        return -turns_left if self.closing else _IN_ORDER_OF_ARRIVAL

    def note_reply(self) -> None:
        """The first replies tell the scheduler most, so it hears of those at once."""
        self.replies += 1
        if self.replies.bit_count() == 1:
            self.advance_soon()
