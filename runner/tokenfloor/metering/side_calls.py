"""An agent's calls that cost nothing, such as counting tokens. They take no allowance and get no ledger row."""

import asyncio
from collections.abc import Mapping

from tokenfloor.core.errors import CallFailed
from tokenfloor.metering.providers import Providers
from tokenfloor.metering.transport import Exchange, NoAnswer
from tokenfloor.providers.endpoints import side_url_of
from tokenfloor.providers.refusals import classify
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import KeyUnusable

ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 20


async def make_side_call(
    providers: Providers, route: Route, path: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes
) -> tuple[int, bytes]:
    """The provider's status and body. With no `body` it is a GET. Raises CallFailed when the key or provider fails."""
    key, credentials = route.key, providers.credentials[route.key_name]
    url, method = side_url_of(key, path, query), "POST" if body else "GET"
    for attempt in range(1, ATTEMPTS + 1):
        exchange, wait = Exchange(), 0.1 * 2.0**attempt
        try:
            sent = {**await credentials.headers(), **headers}
            await providers.transport.post(url, sent, body, key.timeout_seconds, exchange, method=method)
        except (NoAnswer, KeyUnusable) as error:
            reason = str(error)
        else:
            if exchange.status == 200:
                return 200, credentials.scrub_body(exchange.body)
            if exchange.status in (400, 404, 405, 413, 422):
                return exchange.status, credentials.scrub_error(exchange.body)
            refusal = classify(key, exchange.status, exchange.headers, exchange.body)
            reason, wait = f"HTTP {exchange.status}: {refusal.reason}", refusal.retry_after_seconds or wait
            if refusal.action not in ("wait", "retry"):
                break
        if attempt < ATTEMPTS:
            await asyncio.sleep(min(wait, LONGEST_WAIT_SECONDS))
    failure = f"the agent's call of {path} on key {route.key_name!r} failed: {credentials.scrub(reason)}"
    raise CallFailed(failure, cause="a side call that failed")
