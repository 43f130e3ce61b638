"""A worker's one gateway, which starts when a run first needs it."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from aiohttp import web

from tokenfloor.cassettes import ROUTE
from tokenfloor.metering.client import MeteredClient
from tokenfloor.spec.config import GatewayAddress
from tokenfloor_workers.gateway import Gateway, GatewaySession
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
