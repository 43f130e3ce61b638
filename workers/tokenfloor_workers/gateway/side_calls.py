"""The free calls that the gateway passes on: listing models, counting tokens, and moderation."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from aiohttp import web

from tokenfloor.core.prompt import Api
from tokenfloor.metering.client import MeteredClient
from tokenfloor.metering.proxied_call import Rejected
from tokenfloor.metering.side_calls import make_side_call
from tokenfloor.providers.formats import FORMATS, format_of
from tokenfloor.providers.parsing import as_text, serialise
from tokenfloor.ratelimit.route import Route
from tokenfloor.vendors import vendor_of
from tokenfloor_workers.gateway.request import api_of_client, forwarded_headers, model_named, read_body

_COUNTERS = [(wire.api, path, re.compile(wire.path_pattern(path))) for wire in FORMATS if (path := wire.counter_path)]
_PREFIX = "(?:/v1|/v1beta|/openai){0,2}/"
_PATHS = {
    "GET": re.compile(rf"{_PREFIX}(?P<path>models)(?:/(?P<model>\w.*?))?/?"),
    "POST": re.compile(rf"{_PREFIX}(?P<path>moderations)/?"),
}
_PAGING = ("limit", "after_id", "before_id", "pageSize", "pageToken")


@dataclass(frozen=True)
class SideCall:
    path: str
    model: str | None  # the one that the URL names
    api: Api  # one that the caller's provider speaks
    counts_tokens: bool = False


def side_call_of(request: web.Request) -> SideCall | None:
    for api, path, counter in _COUNTERS if request.method == "POST" else ():
        if counting := counter.fullmatch(request.path):
            return SideCall(path, counting["model"], api, counts_tokens=True)
    pattern = _PATHS.get(request.method)
    if not (found := pattern and pattern.fullmatch(request.path)):
        return None
    return SideCall(found["path"], found.groupdict().get("model"), api_of_client(request))


async def forward_side_call(client: MeteredClient, own: str, request: web.Request, call: SideCall) -> web.Response:
    """Send a side call to the provider, and return its response. `own` is the model to prefer. Raises CallFailed."""
    path, body = call.path, b""
    if call.counts_tokens:
        wire, (_, document) = format_of(call.api), await read_body(request, call.api)
        model = model_named(call.api, call.model or as_text(document.get("model")), client.manifest, own)
        route = await _route(client, call, [model])
        path = wire.path_for(route.model.name, path)
        body = serialise(wire.forwarded(document, route.model.name, frozenset()))
    elif call.model:
        route = await _route(client, call, [model_named(call.api, call.model, client.manifest, own)])
        path += "/" + quote(route.model.name, safe="")
    else:
        route = await _route(client, call, [own, *client.manifest.models])
        if request.method == "POST":
            body, _ = await read_body(request, call.api)
    query = {name: request.query[name] for name in _PAGING if name in request.query}
    headers = forwarded_headers(request, call.api)
    status, answer = await make_side_call(client.providers, route, path, query, headers, body)
    if status != 200:
        raise Rejected(f"HTTP {status} for {path}", status, answer)
    return web.Response(body=answer, content_type="application/json")


async def _route(client: MeteredClient, call: SideCall, models: list[str]) -> Route:
    """The route of the first of these models whose provider takes the call."""
    for model in models:
        if all(call.api in vendor_of(route.key).apis for route in client.providers.routes[model].values()):
            return await client.key_selector.route(model)
    raise Rejected.by_us(call.api, f"model {models[0]!r} is on a provider that has no {call.path} for this SDK")
