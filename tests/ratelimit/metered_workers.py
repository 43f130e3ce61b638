"""Metered calls from several workers to a sandbox on the test's own event loop, with no scheduler in between."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from unittest.mock import patch

from tests.support.in_process import load
from tests.support.mock_provider import MockProvider, RawResponse, Settings
from tests.support.project import SECRET, config_for, suite_of
from tokenfloor.core.prompt import Prompt
from tokenfloor.core.transcript import Message
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import open_providers
from tokenfloor.ratelimit.status import allowances_of
from tokenfloor.runs.start import freeze
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

PURPOSE = Purpose("agent", 1, "agent:1")
CONVERSATIONS = 100


def throttled(headers=None, message="Rate limit reached"):
    return RawResponse(429, headers or {}, {"error": {"message": message, "code": "rate_limit_exceeded"}})


class MeteredWorkers:
    def __init__(self, sandbox, manifest, workers):
        self.sandbox, self.books, self.manifest, self.workers = sandbox, sandbox.books, manifest, workers
        self.run = workers[0][0]
        self._conversations, self._calls = count(), count()

    def client(self):
        """A new conversation, on the next worker."""
        number = next(self._conversations) % CONVERSATIONS
        run, providers = self.workers[number % len(self.workers)]
        return MeteredClient(providers, ConversationClaim(run, number, 1, {}), self.manifest, f"case-{number}")

    def ask(self, max_tokens=500, model="agent", client=None, system="", words=""):
        prompt = Prompt(system, (Message(role="user", text=f"{next(self._calls)} {words}"),), max_tokens=max_tokens)
        return (client or self.client()).ask(model, prompt, PURPOSE)

    async def converse(self, conversations, calls, **asked):
        """Returns the seconds that it took."""

        async def one(client):
            for _ in range(calls):
                await self.ask(client=client, **asked)

        started = time.monotonic()
        await asyncio.gather(*(one(self.client()) for _ in range(conversations)))
        return time.monotonic() - started

    async def scarcest(self):
        return (await allowances_of(self.run))[0]


@asynccontextmanager
async def workers_for(redis_url, sandbox, wire="openai", key=None, workers=1, run_id="trial"):
    config, suite = load(config_for(sandbox, wire, key), suite_of(judge={"model": "judge", "rubric": "5: kind."}))
    async with AsyncExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SANDBOX_KEY=SECRET))
        members = []
        for _ in range(workers):
            db = await stack.enter_async_context(connected(redis_url, True, config.lease_seconds))
            members.append((RunStore(db, run_id), await stack.enter_async_context(open_providers(config, db))))
        await members[0][0].open(run_id, 0, list(range(CONVERSATIONS)), {})
        yield MeteredWorkers(sandbox, freeze(suite, config, run_id), members)


@asynccontextmanager
async def workers_and_provider(redis_url, wire="openai", key=None, workers=1, **settings):
    async with (
        MockProvider(Settings(**settings)) as sandbox,
        workers_for(redis_url, sandbox, wire, key, workers) as rig,
    ):
        yield rig
