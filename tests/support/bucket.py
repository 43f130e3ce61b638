"""The bucket alone: tickets for stated amounts, with no provider behind them."""

import asyncio
from contextlib import asynccontextmanager
from uuid import uuid4

from tokenfloor.core.limits import LimitReport
from tokenfloor.ratelimit.limiter import RateLimiter
from tokenfloor.ratelimit.route import route_of
from tokenfloor.ratelimit.scripts import read_levels
from tokenfloor.ratelimit.ticket import Settlement, Ticket
from tokenfloor.spec.config import Config
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore


def config_with(limits, provider="openai", **key):
    key = {"provider": provider, "base_url": "http://127.0.0.1:9/v1", "limits": limits, **key}
    return Config(keys={"main": key}, models={name: {"key": "main", "name": name} for name in ("a", "b")})


def amounts(tokens):
    return {"requests": 1, "tokens": tokens, "input_tokens": tokens, "output_tokens": 0}


class Client:
    """One worker's side of the bucket, playing one conversation of one run."""

    def __init__(self, db, bucket, claim, config):
        self.db, self.bucket, self.claim = db, bucket, claim
        self.routes = {name: route_of(config, "main", name) for name in config.models}
        self.account = None

    def reserve(self, tokens, model="a", **fields):
        return self.bucket.reserve(
            Ticket(uuid4().hex, self.claim, self.routes[model], amounts(tokens), amounts(tokens), "{}", **fields)
        )

    async def call(self, tokens, *readings, seconds=0, charged=None, result="answered", **fields):
        """Returns Redis's clock just after the grant."""
        async with self.reserve(tokens, **fields) as lease:
            granted_at, self.account = await self.db.seconds(), lease.account
            await asyncio.sleep(seconds)
            paid = amounts(tokens if charged is None else charged)
            await self.bucket.settle(lease, Settlement(result, paid, LimitReport(readings=readings), seconds=seconds))
        return granted_at

    async def pools(self):
        return (await read_levels(self.db, [self.account]))[self.account]

    async def in_flight(self):
        return (await self.pools())["all"]["in_flight"]


@asynccontextmanager
async def client(redis_url, config, run_id=None, priority=0, lease_seconds=15):
    async with connected(redis_url, True, lease_seconds) as db, RateLimiter(db) as bucket:
        run = RunStore(db, run_id or uuid4().hex)
        if not await run.state():
            await run.open("queue", priority, [0], {})
        yield Client(db, bucket, ConversationClaim(run, 0, 1, {}), config)
