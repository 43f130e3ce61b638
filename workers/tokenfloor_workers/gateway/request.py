"""Parses a request to the gateway: its API, its model, and the headers that are forwarded."""

import re
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from aiohttp import web

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.prompt import Api
from tokenfloor.core.record import Json
from tokenfloor.metering.proxied_call import Rejected
from tokenfloor.providers.formats import FORMATS, format_of
from tokenfloor.providers.parsing import as_text, number, parse, serialise
from tokenfloor.spec.config import HEADER_VALUE
from tokenfloor.store.manifest import Manifest

MAX_BODY_BYTES = 32 * 2**20  # Anthropic's own limit
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")  # where SDKs put their API key
FORWARDED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")

_PATHS = [(wire, re.compile(wire.path_pattern(wire.path))) for wire in FORMATS]
_AWS_ACCESS_KEY = re.compile(r"Credential=(\S+?)/\d{8}/")
_AWS_ATTEMPT = re.compile(r"attempt=(\d{1,3})")


@dataclass(frozen=True)
class GatewayRequest:
    api: Api
    model: str  # in the config
    body: bytes
    document: Json
    headers: dict[str, str]
    identity: bytes  # the same for a retry
    retries: int  # how often the SDK says that it has sent this before

    def refers_to(self, words: str) -> bool:
        """Whether it holds these words, or points to a history that the provider keeps."""
        stored = format_of(self.api).outline(self.document).continues
        return stored or serialise(words.strip())[1:-1] in serialise(self.document)


def refusal_of(error: Rejected) -> CallFailed | None:
    """The error that a refused call gives its turn. None when a provider refused it, or would have."""
    return CallFailed(f"the gateway refused a call from the agent: {error}", error.cause) if error.cause else None


def _malformed(api: Api, reason: str) -> Rejected:
    """A 400 for a request that any provider would refuse, so that the agent has to cope with it."""
    return Rejected(reason, 400, Rejected.by_us(api, reason).body)


def api_of(request: web.Request) -> tuple[Api, str | None] | None:
    """The API at a request's URL, and the model if the URL names one."""
    for wire, pattern in _PATHS:
        if (found := pattern.fullmatch(request.path)) and all(request.query.get(k) == v for k, v in wire.query):
            return wire.api, found["model"]
    return None


def api_of_client(request: web.Request) -> Api:
    """An API that the caller's SDK speaks, for a request whose path does not tell."""
    if "anthropic-version" in request.headers:
        return "messages"
    if "x-goog-api-key" in request.headers or "x-goog-api-client" in request.headers or "key" in request.query:
        return "gemini"
    return "converse" if "amz-sdk-request" in request.headers or request.path.startswith("/model/") else "chat"


def tokens_in(request: web.Request) -> list[str]:
    """The API keys that a request shows. Of a request signed for AWS, that is the access key's id."""
    authorization, *plain = (request.headers.get(name, "") for name in KEY_HEADERS)
    scheme, _, bearer = authorization.partition(" ")
    shown = [bearer] if scheme.lower() == "bearer" else _AWS_ACCESS_KEY.findall(bearer)
    return [token.strip() for token in (*shown, *plain, request.query.get("key")) if token]


async def read_bytes(request: web.Request, api: Api) -> bytes:
    if (request.content_length or 0) <= MAX_BODY_BYTES:
        with suppress(web.HTTPRequestEntityTooLarge):
            return await request.read()
    raise Rejected.by_us(api, f"a request's body may have {MAX_BODY_BYTES // 2**20} MB at most", 413)


async def read_body(request: web.Request, api: Api) -> tuple[bytes, Json]:
    body = await read_bytes(request, api)
    document = parse(body)
    if not isinstance(document, dict):
        raise _malformed(api, "the request's body must be a JSON object")
    return body, document


def forwarded_headers(request: web.Request, api: Api) -> dict[str, str]:
    headers = {name: ",".join(request.headers.getall(name)) for name in FORWARDED_HEADERS if name in request.headers}
    if not all(map(HEADER_VALUE.fullmatch, headers.values())):
        raise _malformed(api, f"the headers {', '.join(headers)} must be ASCII")
    return headers


async def read_request(
    request: web.Request, api: Api, in_url: str | None, manifest: Manifest, own: str
) -> GatewayRequest:
    body, document = await read_body(request, api)
    if document.get("background"):
        raise Rejected.by_us(api, "a background response cannot be metered; leave out `background`")
    if not isinstance(document.get("stream"), bool | None):
        raise _malformed(api, "`stream` must be true or false")
    model = model_named(api, in_url or as_text(document.get("model")), manifest, own)
    headers = forwarded_headers(request, api)
    identity = sha256(f"{api}\n{model}\n".encode() + body).digest()
    return GatewayRequest(api, model, body, document, headers, identity, _retries(request))


def _retries(request: web.Request) -> int:
    if attempt := _AWS_ATTEMPT.search(request.headers.get("amz-sdk-request", "")):
        return min(100, max(0, int(attempt[1]) - 1))
    return int(min(100, number(request.headers.get("x-stainless-retry-count")) or 0))


def model_named(api: Api, asked: str, manifest: Manifest, own: str) -> str:
    """The config's name for a requested model. If several match, the arm's own model comes first."""
    models = manifest.models
    if own in models and models[own].name == asked:
        return own
    if asked in models:
        return asked
    if found := next((name for name, model in models.items() if model.name == asked), None):
        return found
    known = ", ".join(name if name == model.name else f"{name} ({model.name})" for name, model in models.items())
    raise Rejected.by_us(api, f"the model {asked[:100]!r} is not in the config, which has: {known}", 404)
