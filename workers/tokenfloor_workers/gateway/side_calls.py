"""The free calls that the gateway passes on: listing models, counting tokens, and moderation."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from aiohttp import web

from tokenfloor.core.prompt import Api
from tokenfloor.metering.client import MeteredClient
from tokenfloor.metering.proxied_call import Rejected
from tokenfloor.metering.side_calls import make_side_call
from tokenfloor.providers.parsing import as_text, serialise
from tokenfloor.ratelimit.route import Route
from tokenfloor.vendors import vendor_of
from tokenfloor_workers.gateway.request import forwarded_headers, model_named, read_body

_COUNTERS: dict[str, Api] = {"responses/input_tokens": "responses", "messages/count_tokens": "messages"}
_PREFIX = "(?:/v1|/openai){0,2}/"
_PATHS = {
    "GET": re.compile(rf"{_PREFIX}(?P<path>models)(?:/(?P<model>\w.*?))?/?"),
    "POST": re.compile(rf"{_PREFIX}(?P<path>moderations|{'|'.join(_COUNTERS)})/?"),
}
_PAGING = ("limit", "after_id", "before_id")


@dataclass(frozen=True)
class SideCall:
    path: str
    model: str | None  # the one that is looked up
    api: Api  # one that the caller's provider speaks


def side_call_of(request: web.Request) -> SideCall | None:
    pattern = _PATHS.get(request.method)
    if not (found := pattern and pattern.fullmatch(request.path)):
        return None
    by_client: Api = "messages" if "anthropic-version" in request.headers else "chat"
    return SideCall(found["path"], found.groupdict().get("model"), _COUNTERS.get(found["path"], by_client))


async def forward_side_call(client: MeteredClient, own: str, request: web.Request, call: SideCall) -> web.Response:
    """Send a side call to the provider, and return its response. `own` is the model to prefer. Raises CallFailed."""
    path, body = call.path, b""
    if call.model:
        route = await _route(client, call, [model_named(call.api, call.model, client.manifest, own)])
        path += "/" + quote(route.model.name, safe="")
    elif call.path in _COUNTERS:
        _, document = await read_body(request, call.api)
        model = model_named(call.api, as_text(document.get("model")), client.manifest, own)
        route = await _route(client, call, [model])
        body = serialise(document | {"model": route.model.name})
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
