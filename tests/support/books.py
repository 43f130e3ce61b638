"""Holding a run against the sandbox's books, and against what it left in Redis."""

import redis

from tests.support.mock_provider import read_request
from tokenfloor.core.usage import Usage
from tokenfloor.store import keys

KEPT = (keys.FORMAT, keys.RUNS, keys.COUNTERS)


def said(body):
    """The last message of a request, on either wire."""
    return read_request(body).messages[-1]


def opening(body):
    return read_request(body).messages[0].text


def calls_by(role, provider):
    return [call for call in provider.books.calls if call.model == role]


def assert_books_agree(archive, provider):
    """The ledger, the summary and the provider all tell of the same calls and tokens."""
    rows, summary = [row for row in archive.ledger() if row.status == "ok"], archive.summary
    assert len(rows) == summary.usage.calls == len(provider.books.answered)
    assert sum((row.usage for row in rows), Usage()) == Usage() + summary.usage == provider.books.usage
    assert float(sum(row.cost_usd for row in rows)) == float(summary.cost_usd)


def leaked_keys(redis_url):
    """What would stay in Redis for ever, apart from what is meant to."""
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        return sorted(key for key in client.scan_iter() if client.ttl(key) == -1 and key not in KEPT)
