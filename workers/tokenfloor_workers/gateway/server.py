"""The gateway's HTTP server: who may call, and where each request goes."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Generic, Protocol, Self, TypeVar

from aiohttp import web

from tokenfloor.core.errors import CallFailed, Halted, InputError
from tokenfloor.core.hosts import local_url
from tokenfloor.core.prompt import Api
from tokenfloor.core.sdk_variables import KEY_PATH
from tokenfloor.metering.client import MeteredClient
from tokenfloor.metering.proxied_call import Rejected
from tokenfloor_workers.gateway.delivery import Delivery, error_response
from tokenfloor_workers.gateway.in_flight import InFlightCall
from tokenfloor_workers.gateway.request import (
    MAX_BODY_BYTES,
    GatewayRequest,
    api_of,
    api_of_client,
    read_request,
    tokens_in,
)
from tokenfloor_workers.gateway.session import GatewaySession
from tokenfloor_workers.gateway.side_calls import forward_side_call, side_call_of

_KEYS_OF_CALLS = ("tf-", "tokenfloor-no-turn")  # how the keys start that host/child/hooks.py puts in a request
_NOT_SERVED = (
    "is not forwarded, since its cost would be missing from the ledger. The gateway accepts Chat Completions, "
    "Responses, Messages, generateContent, Converse, embeddings, compaction, token counts, moderation and the list of "
    "models"
)
_STRAY = (
    "the gateway refused a call from the agent's process that belongs to no conversation, since it was not sent "
    "with httpx or came from another process. Give that client the turn's api_key"
)


class Calls(Protocol):
    """Starts a session's calls, and hears of those that were refused."""

    def call_for(self, incoming: GatewayRequest) -> InFlightCall: ...

    def note_error(self, error: CallFailed | Halted) -> None: ...


class Session(Protocol):
    """Whoever a request's API key stands for."""

    model: str  # in the config; it comes first where a request's name for a model is ambiguous

    @property
    def client(self) -> MeteredClient: ...

    @property
    def seen(self) -> Calls | None: ...  # None while it may call no model


S = TypeVar("S", bound=Session)
Handler = Callable[[S, web.Request], Awaitable[web.StreamResponse]]


class ApiServer(ABC, Generic[S]):
    """An HTTP server that looks like a provider to an SDK, and meters each call. A subclass says who may call."""

    def __init__(self, keep_alive_seconds: float | None = None) -> None:
        self._keep_alive_seconds = keep_alive_seconds
        self._routes: dict[str, Handler[S]] = {}

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_route("*", KEY_PATH + "{key}/{path:.*}", self._handle_keyed)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
        await self._runner.setup()
        await self._listen()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def add_route(self, path: str, handler: Handler[S]) -> None:
        """Serve this exact path, by any method and at any time, to requests with an open session's key."""
        self._routes[path] = handler

    @abstractmethod
    async def _listen(self) -> None: ...

    @abstractmethod
    def _session_of(self, request: web.Request, api: Api) -> S:
        """Find the session that a request's key stands for. Raises Rejected if there is none."""

    async def _handle_keyed(self, request: web.Request) -> web.StreamResponse:
        """Move a key from the URL to a header, so that nothing which quotes or relays the path shows it."""
        key, _, rest = request.raw_path.removeprefix(KEY_PATH).partition("/")
        headers = request.headers.copy()
        headers.setdefault("x-api-key", key)
        return await self._handle(request.clone(rel_url=f"/{rest.lstrip('/')}", headers=headers))

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        found, side_call = api_of(request), side_call_of(request)
        api = api_for(request)
        seen = None
        try:
            session = self._session_of(request, api)
            seen = session.seen
            if handler := self._routes.get(request.path):
                return await handler(session, request)
            if side_call:
                return await forward_side_call(session.client, session.model, request, side_call)
            if not found or request.method != "POST":
                raise Rejected.by_us(api, f"{request.method} {request.path[:100]} {_NOT_SERVED}", 404)
            incoming = await read_request(request, *found, session.client.manifest, session.model)
            if seen is None or seen is not session.seen:
                raise Rejected.by_us(api, "a model can be called only while the agent is answering a turn", 403)
        except (CallFailed, Halted) as error:
            if seen:
                seen.note_error(error)
            return error_response(api, error)
        return await Delivery(request, incoming, seen.call_for(incoming), self._keep_alive_seconds).deliver()


class Gateway(ApiServer[GatewaySession]):
    """A worker's server for own agents, where each conversation has a key of its own."""

    url: str  # the root, as agents reach it

    def __init__(self, host: str = "127.0.0.1", port: int = 0, url: str | None = None) -> None:
        super().__init__()
        self._host, self._port, self._public_url = host, port, url
        self._sessions: dict[bytes, GatewaySession] = {}

    async def _listen(self) -> None:
        try:
            await web.TCPSite(self._runner, self._host, self._port, backlog=1024).start()
        except OSError as error:
            await self._runner.cleanup()
            raise InputError(f"The gateway cannot listen on {self._host}, port {self._port}: {error}") from None
        own = local_url(self._host, self._runner.addresses[0][1])
        self.url = (self._public_url or own).rstrip("/")

    @contextmanager
    def admit(self, client: MeteredClient) -> Iterator[GatewaySession]:
        """Open a conversation's session. Its API key works until the block is left."""
        session = GatewaySession(client, self.url)
        self._sessions[digest(session.api_key)] = session
        try:
            yield session
        finally:
            del self._sessions[digest(session.api_key)]

    def _session_of(self, request: web.Request, api: Api) -> GatewaySession:
        tokens = tokens_in(request)
        for token in tokens:
            if session := self._sessions.get(digest(token)):
                return session
        # A base URL may hold the process's key even when the call is known to be from no turn under way.
        attributed = any(token.startswith(_KEYS_OF_CALLS) for token in tokens)
        for session in self._sessions.values():  # it came from one of the turns under way in that process
            if session.seen and session.shared_key in tokens and not attributed:
                session.seen.note_error(CallFailed(_STRAY, "a call that belongs to no conversation"))
        raise Rejected.by_us(api, "this is not the key of a running conversation; use the turn's api_key", 401)


def api_for(request: web.Request) -> Api:
    """The API in whose format to write an error for this request."""
    if side_call := side_call_of(request):
        return side_call.api
    return found[0] if (found := api_of(request)) else api_of_client(request)


def digest(token: str) -> bytes:
    """Hash a token, so that the time a lookup takes reveals nothing about it."""
    return sha256(token.encode(errors="replace")).digest()
