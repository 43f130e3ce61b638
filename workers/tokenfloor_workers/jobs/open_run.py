"""What a worker keeps open between jobs: its gateway, and each run that it is playing."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tokenfloor.cassettes import ROUTE
from tokenfloor.core.ledger import Telemetry
from tokenfloor.metering.client import MeteredClient
from tokenfloor.runs.code import DEBUG_STDIN, find_interpreter, targets_by_interpreter
from tokenfloor.runs.start import check_models
from tokenfloor.spec.config import Config, GatewayAddress
from tokenfloor.spec.secrets import check_headers, without_secrets
from tokenfloor.store.manifest import FrozenModel
from tokenfloor.store.run import RunStore
from tokenfloor_workers.conversation import RunContext
from tokenfloor_workers.gateway import Gateway, GatewaySession
from tokenfloor_workers.host import Host
from tokenfloor_workers.host.environment import with_gateway
from tokenfloor_workers.tools import Toolbox, serve_cassette


class WorkerGateway:
    """A worker's one gateway, with the cassette route. It starts when a run first needs it."""

    def __init__(self, address: GatewayAddress) -> None:
        self._gateway = Gateway(address.host, address.port, address.url)
        self._gateway.add_route(ROUTE, self._serve_cassette)
        self._toolboxes: dict[GatewaySession, Toolbox] = {}
        self._starting, self._started = asyncio.Lock(), False
        self._exits = AsyncExitStack()

    async def start(self) -> str:
        """Start listening, once, and return the address. Raises InputError when it cannot listen."""
        async with self._starting:
            if not self._started:
                await self._exits.enter_async_context(self._gateway)
                self._started = True
        return self._gateway.url

    async def close(self) -> None:
        await self._exits.aclose()

    @contextmanager
    def admit(self, client: MeteredClient, toolbox: Toolbox) -> Iterator[GatewaySession]:
        with self._gateway.admit(client) as session:
            self._toolboxes[session] = toolbox
            try:
                yield session
            finally:
                del self._toolboxes[session]

    async def _serve_cassette(self, session: GatewaySession, request: web.Request) -> web.StreamResponse:
        return await serve_cassette(self._toolboxes[session], request)


class LedgerReader:
    """Sums each conversation's calls from the run's ledger, which has those of earlier jobs too. Reads no row twice."""

    def __init__(self) -> None:
        self._telemetry: defaultdict[str, Telemetry] = defaultdict(Telemetry)
        self._rows_read = 0
        self._reading = asyncio.Lock()

    async def telemetry_of(self, run: RunStore, conversation: str) -> Telemetry:
        async with self._reading:
            while page := await run.ledger_page(self._rows_read):
                self._rows_read += len(page)
                for row in page:
                    self._telemetry[row.conversation] = self._telemetry[row.conversation].plus(row)
        return self._telemetry[conversation]


@dataclass
class OpenRun(RunContext):
    """A run that a worker is playing, with the child processes that hold its users' code."""

    gateway: WorkerGateway
    ledger: LedgerReader = field(default_factory=LedgerReader)
    matching: asyncio.Lock = field(default_factory=asyncio.Lock)  # one conversation's patterns at a time
    _hosts: dict[str | None, Host] = field(default_factory=dict)  # by `agent.interpreter`
    _preparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def host_of(self, number: int) -> Host:
        """Return the host of a conversation's code, once the run is prepared."""
        return self._hosts[self.manifest.suite.arm(self.manifest.slot(number).arm).agent.interpreter]

    async def prepare(self, config: Config) -> None:
        """Check the run against this worker's config, and make its hosts. Raises InputError if it cannot play it."""
        async with self._preparing:
            if self._hosts:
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
                overrides = with_gateway(overrides, await self.gateway.start(), cassettes=suite.cassettes is not None)
            debug_stdin = int(os.environ[DEBUG_STDIN]) if DEBUG_STDIN in os.environ else None
            self._hosts = {
                path: Host(
                    suite.folder,
                    overrides,
                    find_interpreter(suite.folder, path) if targets else None,
                    () if self.manifest.source else targets,  # grading again needs none of the agent's
                    debug_stdin,
                )
                for path, targets in targets_by_interpreter(suite, self.manifest.python).items()
            }

    async def close(self) -> None:
        for host in self._hosts.values():
            await host.close()
