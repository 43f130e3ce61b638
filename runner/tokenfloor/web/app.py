"""The two servers: all of `serve`, and the metrics alone. A route added to either stands behind its guards."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from redis.exceptions import RedisError

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import Database
from tokenfloor.web.api import add_api
from tokenfloor.web.archiver import archiving
from tokenfloor.web.assets import add_assets
from tokenfloor.web.editor import editor_app
from tokenfloor.web.guards import MAX_BODY_BYTES, guard, refusal
from tokenfloor.web.live import add_live_page
from tokenfloor.web.metrics import exposition
from tokenfloor.web.snapshot import PATIENCE_SECONDS, Observer

DATABASE = web.AppKey("database", Database)
OBSERVER = web.AppKey("observer", Observer)


def metrics_app(config: Config, db: Database, token: str | None) -> web.Application:
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app[DATABASE], app[OBSERVER] = db, Observer(db)
    guard(app, token)
    app.middlewares.append(_errors_in_words)
    app.router.add_get("/metrics", _metrics)
    app.router.add_get("/healthz", _health)
    return app


def service_app(config: Config, db: Database, token: str | None) -> web.Application:
    app = metrics_app(config, db, token)
    add_assets(app)
    add_api(app, config, db)
    add_live_page(app, db, app[OBSERVER])
    app.router.add_get("/plan", _to_the_editor)
    app.add_subapp("/plan/", editor_app())
    app.cleanup_ctx.append(lambda _: archiving(db))
    return app


@web.middleware
async def _errors_in_words(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return refusal(400, str(error))
    except TokenfloorError as error:
        return refusal(503, str(error))
    except (RedisError, TimeoutError):
        return refusal(503, "Redis is unreachable.")


async def _metrics(request: web.Request) -> web.Response:
    text = exposition(await request.app[OBSERVER].look())
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _health(request: web.Request) -> web.Response:
    async with asyncio.timeout(PATIENCE_SECONDS):
        await request.app[DATABASE].ping()
    return web.json_response({"status": "ok"})


async def _to_the_editor(_: web.Request) -> web.Response:
    raise web.HTTPPermanentRedirect("plan/")
