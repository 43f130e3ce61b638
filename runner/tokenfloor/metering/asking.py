"""The errand of our own prompts: the built-in agent's, the simulated user's and the judge's."""

from collections.abc import Callable
from functools import partial

from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.request import Request
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.errand import Errand, Receipt
from tokenfloor.metering.transport import Exchange
from tokenfloor.providers.complaints import read_complaint
from tokenfloor.providers.documents import as_object, parse
from tokenfloor.providers.formats import format_of
from tokenfloor.providers.terms import read_terms
from tokenfloor.providers.wire import build_request, read_reply
from tokenfloor.providers.workarounds import NO_CACHE_MARKS, USE_CHAT
from tokenfloor.ratelimit.route import Route
from tokenfloor.store.manifest import ApiChoice
from tokenfloor.vendors import vendor_of


class Asking(Errand[Reply]):
    def __init__(self, prompt: Prompt, api: ApiChoice | None) -> None:
        """`api` is the run's own, whatever the config says by now."""
        super().__init__()
        self._prompt, self._api = prompt, api
        self._latest: tuple[Callable[[frozenset[str]], Request], frozenset[str]] | None = None

    def request(self, route: Route, workarounds: frozenset[str]) -> Request:
        if self._api is None:  # format 1 knew neither Responses nor `cache_control` on Chat, and bytes key its journal
            workarounds |= {USE_CHAT, NO_CACHE_MARKS} if vendor_of(route.key).passes_cache_control else {USE_CHAT}
        model = route.model.model_copy(update={"api": None if self._api == "auto" else self._api})
        build = partial(build_request, route.key, model, self._prompt)
        self._latest = build, workarounds
        return build(workarounds)

    def recall(self, request: Request, journalled: str) -> Reply:
        return Reply.model_validate_json(journalled)

    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[Reply]:
        document = as_object(parse(credentials.scrub_body(exchange.body)))
        reply = read_reply(request.api, document, self._prompt)
        reply = reply.model_copy(update={"seconds": round(exchange.seconds, 4)})
        written = len(reply.message.model_dump_json(include={"text", "reasoning", "tool_calls"}).encode())
        return Receipt(reply, reply.compact_json(), reply.usage, written, read_terms(document))

    def cure(self, exchange: Exchange) -> str | None:
        """Only a workaround that changes this request: none overrules an `api` that the config states."""
        assert self._latest
        build, adopted = self._latest
        refused = build(adopted)
        own = format_of(refused.api).workaround_for(exchange.status, read_complaint(exchange.body))
        found = filter(None, (super().cure(exchange), own))
        return next((workaround for workaround in found if build(adopted | {workaround}).body != refused.body), None)
