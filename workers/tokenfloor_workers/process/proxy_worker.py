"""The worker of `tokenfloor proxy`, which serves HTTP in place of playing jobs."""

import asyncio
import socket
from collections.abc import Callable

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.tasks import supervise
from tokenfloor.metering.providers import Providers
from tokenfloor.store.proxy import ProxyStore
from tokenfloor_workers.gateway.proxy import Proxy, ProxyCalls
from tokenfloor_workers.process.worker import DRAIN_SECONDS

FORGET_SECONDS = 0.25
RETRY_KEYS_SECONDS = 300


class ProxyWorker:
    """Serves a proxy's run on a socket that already listens."""

    def __init__(self, store: ProxyStore, providers: Providers, listener: socket.socket, token: str) -> None:
        self._store, self._providers, self._listener, self._token = store, providers, listener, token

    @property
    def draining(self) -> bool:
        return self._providers.stopping.is_set()

    def drain(self) -> None:
        self._providers.stop()

    async def serve(self, on_ready: Callable[[], object] = lambda: None) -> None:
        """Run until drained, then wait for the calls in flight."""
        if (manifest := await self._store.manifest()) is None:
            raise TokenfloorError(f"Proxy {self._store.run_id!r} is no longer in Redis.")
        calls = ProxyCalls(self._providers, self._store, manifest)
        await calls.open()

        async def forget_ended() -> None:
            while True:
                await asyncio.sleep(FORGET_SECONDS)
                calls.forget_ended()

        async def retry_failed_keys() -> None:
            while True:
                await asyncio.sleep(RETRY_KEYS_SECONDS)
                await calls.retry_failed_keys()

        async with Proxy(self._listener, self._token, calls) as server:
            on_ready()
            loops = [supervise(forget_ended, "Forgetting calls"), supervise(retry_failed_keys, "Retrying failed keys")]
            await self._providers.stopping.wait()
            await server.stop_listening()
            for task in loops:
                task.cancel()
            await asyncio.gather(calls.close(DRAIN_SECONDS), server.wait_for_requests(DRAIN_SECONDS))
            self._store.db.patient = False
