"""A gateway with one conversation admitted, in front of a sandbox, on a real Redis."""

import os
from contextlib import AsyncExitStack, asynccontextmanager
from unittest.mock import patch

import aiohttp
import anthropic
import openai

from tests.support.in_process import load
from tests.support.mock_provider import MockProvider, Settings
from tests.support.project import SECRET, config_for, suite_of
from tokenfloor.core.usage import Usage
from tokenfloor.metering.client import MeteredClient, Purpose
from tokenfloor.metering.providers import open_providers
from tokenfloor.providers.prices import price_of
from tokenfloor.runs.start import freeze
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.manifest import FrozenModel
from tokenfloor.store.run import RunStore
from tokenfloor.vendors import ANTHROPIC, OPENAI
from tokenfloor_workers.gateway import Gateway

PURPOSE = Purpose("agent", 1, "agent:1")
HELLO = [{"role": "user", "content": "Hello"}]
APIS = ("chat", "responses", "messages")


class Rig:
    def __init__(self, sandbox, store, gateway, providers, manifest, stack):
        self.sandbox, self.books, self.store, self.gateway = sandbox, sandbox.books, store, gateway
        self._providers, self._manifest, self._stack = providers, manifest, stack

    async def admit(self):
        """As a worker that takes the conversation up would, with the journal as it stands."""
        claim = ConversationClaim(self.store, 0, 1, await self.store.fields(self.store.keys.conversation(0)))
        self.metered = MeteredClient(self._providers, claim, self._manifest, "case-0")
        self.session = self._stack.enter_context(self.gateway.admit(self.metered))

    def turn(self):
        return self.session.turn(PURPOSE)

    def client(self, api="chat", **options):
        kind, provider = (anthropic.AsyncAnthropic, ANTHROPIC) if api == "messages" else (openai.AsyncOpenAI, OPENAI)
        return self.closing(
            kind(**{"base_url": self.session.base_url(provider), "api_key": self.session.api_key} | options)
        )

    def closing(self, client):
        self._stack.push_async_callback(client.close)
        return client

    def post(self, path="/v1/chat/completions", headers=None, **options):
        session = self.closing(aiohttp.ClientSession())
        return session.post(
            self.gateway.url + path, headers={"api-key": self.session.api_key, **(headers or {})}, **options
        )

    async def ledger(self):
        return [row async for row in self.store.ledger()]

    async def notices(self):
        return list((await self.store.db.hgetall(self.store.keys.notices)).values())

    async def assert_books_agree(self):
        rows = [row for row in await self.ledger() if row.status == "ok"]
        assert len(rows) == len(self.books.answered) > 0
        assert sum((row.usage for row in rows), Usage()) == self.books.usage
        assert not any(row.estimated for row in rows)


@asynccontextmanager
async def rigged(redis_url, api="chat", key=None, listed_price=False, **settings):
    """`key` is further fields of the key, or a function of the sandbox's URL that gives them.

    With `listed_price`, the run has the agent's price and the config does not, as when it comes from the table.
    """
    async with AsyncExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SANDBOX_KEY=SECRET))
        sandbox = await stack.enter_async_context(MockProvider(Settings(**{"secrets": {SECRET: "org"}} | settings)))
        key = key(sandbox.url) if callable(key) else key
        written = config_for(sandbox, "anthropic" if api == "messages" else "openai", key)
        written["keys"]["main"] = {name: value for name, value in written["keys"]["main"].items() if value}
        written["models"]["judge"]["name"] = "grader-2"
        config, suite = load(written, suite_of())
        models = {
            name: FrozenModel(name=model.name, prices={"main": price_of(config.keys["main"], model)})
            for name, model in config.models.items()
        }
        manifest = freeze(suite, config, "trial").model_copy(update={"models": models})
        if listed_price:
            del written["models"]["agent"]["price"]
            config, _ = load(written, suite_of())
        db = await stack.enter_async_context(connected(redis_url, True, config.lease_seconds))
        store = RunStore(db, "trial")
        await store.open("trial", 0, [0], {})
        providers = await stack.enter_async_context(open_providers(config, db))
        rig = Rig(sandbox, store, await stack.enter_async_context(Gateway()), providers, manifest, stack)
        await rig.admit()
        yield rig


def create(client, api, messages=HELLO, model="agent", **fields):
    if api == "chat":
        return client.chat.completions.create(model=model, messages=messages, **fields)
    if api == "responses":
        return client.responses.create(model=model, input=messages, **fields)
    return client.messages.create(model=model, messages=messages, max_tokens=200, **fields)


async def say(client, api="chat", stream=False, **fields):
    """The reply's text."""
    reply = await create(client, api, stream=stream, **fields)
    if not stream:
        if api == "chat":
            return reply.choices[0].message.content
        return reply.output_text if api == "responses" else "".join(getattr(b, "text", "") for b in reply.content)
    async with reply:
        events = [event async for event in reply]
    if api == "chat":
        return "".join(event.choices[0].delta.content or "" for event in events)
    if api == "responses":
        return "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return "".join(getattr(event.delta, "text", "") for event in events if event.type == "content_block_delta")
