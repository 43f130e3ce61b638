"""The proxy's HTTP server: the gateway for any client that has the token, outside any conversation."""

import asyncio
import hmac
import socket
import time
from collections import defaultdict
from zlib import crc32

from aiohttp import web

from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.prompt import Api
from tokenfloor.core.sdk_variables import url_token
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import Providers
from tokenfloor.metering.proxied_call import ProxiedReply, Rejected
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.formats.items import SYSTEM_ROLES
from tokenfloor.providers.parsing import as_objects, serialise
from tokenfloor.store import proxy
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.proxy import ProxyStore
from tokenfloor_workers.gateway.in_flight import LINGER_SECONDS, MAX_BACKOFF_SECONDS, InFlightCall
from tokenfloor_workers.gateway.request import GatewayRequest, tokens_in
from tokenfloor_workers.gateway.server import ApiServer, api_for, digest
from tokenfloor_workers.gateway.trace_context import relay, turn_id_in

CONVERSATION = "proxy"  # in the ledger
RETRY_SECONDS = LINGER_SECONDS + MAX_BACKOFF_SECONDS  # how long a reply that nobody got waits for an SDK's retry
# Keeping a connection alive commits most clients to status 200, and only the client would see a later error. So the
# proxy waits nearly as long as the shortest common timeout, of 30 s.
KEEP_ALIVE_SECONDS = 20
_PURPOSE = Purpose("agent", 1, "agent:1")


class ProxyCalls:
    """The calls of all the proxy's clients. Each is forgotten soon after it ends."""

    def __init__(self, providers: Providers, store: ProxyStore, manifest: Manifest) -> None:
        self._providers, self._store, self._manifest = providers, store, manifest
        self.model, self.run_token = manifest.suite.agent.model, manifest.token
        self._clients: list[MeteredClient] = []
        self._calls: defaultdict[bytes, list[InFlightCall]] = defaultdict(list)  # by request

    @property
    def client(self) -> MeteredClient:
        return self._clients[0]

    @property
    def seen(self) -> "ProxyCalls":
        return self

    async def open(self) -> None:
        """Make a client for each slot. None has chosen a key yet."""
        claims = await self._store.claims()
        self._clients = [MeteredClient(self._providers, claim, self._manifest, CONVERSATION) for claim in claims]

    async def retry_failed_keys(self) -> None:
        """Deal the slots out again if a key has failed, since its quota may be back."""
        if await proxy.has_retired_keys(self._store):
            await proxy.forget_key_choices(self._store)
            await self.open()

    def note_error(self, error: CallFailed | Halted) -> None:
        """Do nothing: the client gets the error, and there is no conversation to spoil."""

    def call_for(self, incoming: GatewayRequest) -> InFlightCall:
        """Start a call. Only a request that an SDK marks as its retry is given the reply that its client missed.

        An error that was missed goes to the next identical request, marked or not, so that its status is learnt.
        """
        same_request = self._calls[incoming.identity]
        for call in same_request:
            failed = call.outcome is not None and not isinstance(call.outcome, ProxiedReply)
            if (incoming.retries or failed) and call.orphaned and call.joinable:
                return call
        client = self._clients[slot_of(incoming)]
        same_request.append(InFlightCall(client, _PURPOSE, incoming, journalled=False))
        return same_request[-1]

    def forget_ended(self) -> None:
        oldest = time.monotonic() - RETRY_SECONDS
        for identity, calls in list(self._calls.items()):
            calls[:] = [call for call in calls if not call.ended_at or (call.orphaned and call.ended_at > oldest)]
            if not calls:
                del self._calls[identity]

    async def close(self, seconds: float) -> None:
        """Wait until each call in flight has its ledger row. Those that take longer than `seconds` are given up."""
        calls = [call for same_request in self._calls.values() for call in same_request]
        if calls:
            await asyncio.wait([call.task for call in calls], timeout=seconds)
            for call in calls:
                call.cancel_scope.abandon()
            await asyncio.wait([call.task for call in calls], timeout=1)


def slot_of(incoming: GatewayRequest) -> int:
    """Hash a request's opening, so that a conversation keeps to one API key and finds its prompt cache there."""
    if incoming.api in ("responses", "compact") and incoming.document.get("store") is not False:
        return 0  # a stored response can be continued only on the account that has it
    outline = format_of(incoming.api).outline(incoming.document)
    spoken = (message for message in as_objects(outline.conversation) if message.get("role") not in SYSTEM_ROLES)
    return crc32(serialise(next(spoken, outline.conversation))) % proxy.SLOTS


class Proxy(ApiServer[ProxyCalls]):
    """Serves every client that has the token. A call that belongs to a suite's turn is passed to that turn's worker."""

    def __init__(self, listener: socket.socket, token: str, calls: ProxyCalls) -> None:
        super().__init__(KEEP_ALIVE_SECONDS)
        self._listener, self._calls = listener, calls
        self._digests = (digest(token), digest(url_token(token, calls.run_token)))
        self._handlers: set[asyncio.Future[None]] = set()

    async def _listen(self) -> None:
        self._site = web.SockSite(self._runner, self._listener, backlog=1024)
        await self._site.start()

    async def stop_listening(self) -> None:
        await self._site.stop()

    async def wait_for_requests(self, seconds: float) -> None:
        """Wait until the requests under way have been answered."""
        if self._handlers:
            await asyncio.wait(self._handlers, timeout=seconds)

    def _has_token(self, request: web.Request) -> bool:
        return any(hmac.compare_digest(digest(token), ours) for token in tokens_in(request) for ours in self._digests)

    def _session_of(self, request: web.Request, api: Api) -> ProxyCalls:
        if not self._has_token(request):
            raise Rejected.by_us(api, "the API key must be the proxy's token, which `tokenfloor proxy` prints", 401)
        return self._calls

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        self._handlers.add(answered := asyncio.get_running_loop().create_future())
        try:
            return await self._answer(request)
        finally:
            self._handlers.remove(answered)
            answered.set_result(None)

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        client = self._calls.client
        db = client.claim.run.db
        if (turn_id := turn_id_in(request)) and (address := await proxy.find_turn(db, turn_id)):
            if self._has_token(request):
                return await relay(request, api_for(request), db, turn_id, address)
            # Or the agent would be failed for what it makes of the 401.
            await proxy.report_relay_error(
                db, turn_id, "the proxy refused the agent's API key, which must be its token"
            )
        response = await super()._handle(request)
        if response.status == 424 and client.providers.stopping.is_set():  # it may be about to start again
            response.set_status(503)
            response.headers["x-should-retry"] = "true"
        return response
