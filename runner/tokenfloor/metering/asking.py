"""The errand of our own prompts: the built-in agent's, the simulated user's and the judge's."""

from tokenfloor.allowance.route import Route
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.metering.credentials import Credentials
from tokenfloor.metering.errand import Errand, Receipt
from tokenfloor.metering.transport import Exchange
from tokenfloor.providers.documents import as_object, parse
from tokenfloor.providers.request import Request
from tokenfloor.providers.terms import read_terms
from tokenfloor.providers.wire import build_request, is_billed, read_reply


class Asking(Errand[Reply]):
    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self._prompt = prompt

    def request(self, route: Route, workarounds: frozenset[str]) -> Request:
        return build_request(route.key, route.model, self._prompt, workarounds)

    def recall(self, request: Request, journalled: str) -> Reply:
        return Reply.model_validate_json(journalled)

    def read(self, request: Request, exchange: Exchange, credentials: Credentials) -> Receipt[Reply]:
        reply = read_reply(request.api, credentials.scrub_body(exchange.body))
        reply = reply.model_copy(update={"seconds": round(exchange.seconds, 4)})
        written = len(reply.message.model_dump_json(include={"text", "tool_calls"}).encode())
        terms = read_terms(as_object(parse(exchange.body)))
        return Receipt(reply, reply.compact_json(), reply.usage, written, terms, not is_billed(request.api, reply))
