"""Listening: as a command of its own, or beside one that runs a suite."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from threading import Thread

from aiohttp import web

from tokenfloor.app.redis_choice import redis_for
from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import Database, connected
from tokenfloor.web.app import service_app
from tokenfloor.web.guards import token_for

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
SHUTDOWN_SECONDS = 5

MakeApp = Callable[[Config, Database, str | None], web.Application]


def serve_until_stopped(config: Config, host: str, port: int) -> None:
    token = token_for(host)

    async def serve(redis_url: str) -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with _listening(service_app, config, redis_url, host, port, token) as address:
            log.info("The live page is at %s/%s", address, " and asks for the token" if token else "")
            await stopped.wait()

    with redis_for(config) as redis_url:
        asyncio.run(serve(redis_url))


@contextmanager
def serving_in_thread(make_app: MakeApp, config: Config, port: int) -> Iterator[str]:
    """On loopback. Gives its address."""
    token, loop, stack = token_for(LOOPBACK), asyncio.new_event_loop(), AsyncExitStack()
    thread = Thread(target=loop.run_forever, name="web", daemon=True)
    with redis_for(config) as redis_url:
        thread.start()
        try:
            entering = stack.enter_async_context(_listening(make_app, config, redis_url, LOOPBACK, port, token))
            yield asyncio.run_coroutine_threadsafe(entering, loop).result()
        finally:
            asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


@asynccontextmanager
async def _listening(
    make_app: MakeApp, config: Config, redis_url: str, host: str, port: int, token: str | None
) -> AsyncIterator[str]:
    async with connected(redis_url, lease_seconds=config.lease_seconds) as db:
        runner = web.AppRunner(make_app(config, db, token), access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
                raise InputError(f"Cannot listen on port {port} of {host}: {cause}.") from None
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
