"""Builds and runs the web server: for `serve`, or in a thread beside a command that runs a suite."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from redis.exceptions import RedisError

from tokenfloor.app.redis_server import redis_for
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import TOKEN_VARIABLE
from tokenfloor.store.connection import Database, connected
from tokenfloor.store.refusals import describe_outage
from tokenfloor.web.api import add_api
from tokenfloor.web.background import archiving
from tokenfloor.web.editor import editor_app
from tokenfloor.web.guards import MAX_BODY_BYTES, add_assets, error_response, guard
from tokenfloor.web.history import add_history
from tokenfloor.web.live import add_live_page
from tokenfloor.web.metrics import exposition
from tokenfloor.web.results import add_viewer
from tokenfloor.web.snapshot import REDIS_TIMEOUT_SECONDS, Observer
from tokenfloor.web.token import Token, token_for

DATABASE = web.AppKey("database", Database)
OBSERVER = web.AppKey("observer", Observer)

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
SHUTDOWN_SECONDS = 5

MakeApp = Callable[[Config, Database, Token], web.Application]


def metrics_app(config: Config, db: Database, token: Token) -> web.Application:
    """Return an app with only /metrics and /healthz. Any route that is added later is guarded too."""
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app[DATABASE], app[OBSERVER] = db, Observer(db)
    guard(app, token)
    app.middlewares.append(_errors_as_json)
    app.router.add_get("/metrics", _metrics)
    app.router.add_get("/healthz", _health)
    return app


def service_app(config: Config, db: Database, token: Token) -> web.Application:
    """Return the whole app of `serve`."""
    app = metrics_app(config, db, token)
    add_assets(app)
    add_viewer(app, db)
    add_history(app, db)
    add_api(app, config, db)
    add_live_page(app, db, app[OBSERVER])
    app.router.add_get("/plan", _redirect_to_editor)
    app.add_subapp("/plan/", editor_app())
    app.cleanup_ctx.append(lambda _: archiving(db))
    return app


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return error_response(400, str(error))
    except TokenfloorError as error:
        return error_response(503, str(error))
    except (RedisError, TimeoutError) as error:
        return error_response(503, f"{describe_outage(error)}.")


async def _metrics(request: web.Request) -> web.Response:
    text = exposition(await request.app[OBSERVER].snapshot())
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _health(request: web.Request) -> web.Response:
    async with asyncio.timeout(REDIS_TIMEOUT_SECONDS):
        await request.app[DATABASE].check_writable()
    return web.json_response({"status": "ok"})


async def _redirect_to_editor(_: web.Request) -> web.Response:
    raise web.HTTPPermanentRedirect("plan/")


def serve_until_stopped(config: Config, host: str, port: int) -> None:
    """Serve until SIGINT or SIGTERM."""
    token = token_for(host)

    async def serve(redis_url: str) -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with _listening(service_app, config, redis_url, host, port, token) as address:
            log.info("The live page is at %s", token.sign_in_address(address))
            log.info("The token, for the page and the API, is in %s", token.file or _source_of(token))
            await stopped.wait()

    with redis_for(config) as redis_url:
        asyncio.run(serve(redis_url))


def _source_of(token: Token) -> str:
    return "that address, and ends with this server" if token.made else TOKEN_VARIABLE


@contextmanager
def serving_in_thread(make_app: MakeApp, config: Config, port: int, token: Token | None = None) -> Iterator[str]:
    """Serve an app on loopback from a background thread, and provide its address."""
    token, loop, stack = token or token_for(LOOPBACK), asyncio.new_event_loop(), AsyncExitStack()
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
    make_app: MakeApp, config: Config, redis_url: str, host: str, port: int, token: Token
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
