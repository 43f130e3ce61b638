"""An agent's calls that cost nothing, such as counting tokens. They take no allowance and get no ledger row."""

import asyncio
from collections.abc import Mapping

from tokenfloor.core.errors import CallFailed
from tokenfloor.metering.network import Exchange, NoAnswer
from tokenfloor.metering.providers import Providers
from tokenfloor.providers.errors import classify_error
from tokenfloor.providers.wire import side_url_of
from tokenfloor.ratelimit.route import Route
from tokenfloor.ratelimit.ticket import KeyUnusable

MAX_ATTEMPTS = 5
MAX_WAIT_SECONDS = 20


async def make_side_call(
    providers: Providers, route: Route, path: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes
) -> tuple[int, bytes]:
    """Return the status and body of the reply. With no `body` it is a GET. Raises CallFailed when it gets none."""
    key, credentials = route.key, providers.credentials[route.key_name]
    url, method = side_url_of(key, path, query), "POST" if body else "GET"
    for attempt in range(1, MAX_ATTEMPTS + 1):
        exchange, wait = Exchange(), 0.1 * 2.0**attempt
        try:
            sent = credentials.signed(url, {**await credentials.headers(), **headers}, body, method)
            await providers.transport.post(url, sent, body, key.timeout_seconds, exchange, method=method)
        except (NoAnswer, KeyUnusable) as error:
            reason = str(error)
        else:
            if exchange.status == 200:
                return 200, credentials.scrub_body(exchange.body)
            if exchange.status in (400, 404, 405, 413, 422):
                return exchange.status, credentials.scrub_error(exchange.body)
            decision = classify_error(key, exchange.status, exchange.headers, exchange.body)
            reason, wait = f"HTTP {exchange.status}: {decision.reason}", decision.retry_after_seconds or wait
            if decision.action not in ("wait", "retry"):
                break
        if attempt < MAX_ATTEMPTS:
            await asyncio.sleep(min(wait, MAX_WAIT_SECONDS))
    failure = f"the agent's call of {path} on key {route.key_name!r} failed: {credentials.scrub(reason)}"
    raise CallFailed(failure, cause="a side call that failed")
