"""`serve`, in the test's process, and what it answers."""

from contextlib import asynccontextmanager

from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from tests.support.in_process import load
from tokenfloor.runs import start
from tokenfloor.spec.config import Config
from tokenfloor.store.connection import connected
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore
from tokenfloor.web.server import service_app
from tokenfloor.web.token import Token

NO_KEYS = Config(keys={}, models={})
TOKEN = "0123456789abcdef-token"


@asynccontextmanager
async def served(redis_url, config=NO_KEYS, *, made=True, signed_in=True):
    """`made` says that the server made its token, and was not given it."""
    headers = {"Authorization": f"Bearer {TOKEN}"} if signed_in else {}
    async with connected(redis_url) as db:
        server = TestServer(service_app(config, db, Token(TOKEN, made)))
        async with TestClient(server, headers=headers) as client:
            yield client


async def leave_waiting(redis_url, config, suite, run_id="trial"):
    """A run whose standing workers have all gone. `config` and `suite` are dicts."""
    config, suite = load(config, suite)
    async with connected(redis_url) as db:
        store, manifest = RunStore(db, run_id), start.freeze(suite, config, run_id)
        await store.create(manifest, suite.scenarios)
        await start.start(store, manifest, STANDING_QUEUE, 0)


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(self, name, **labels):
        """None when there is no such series."""
        found = [s.value for s in self.samples if s.name == f"tokenfloor_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None


async def scrape(client):
    return Scrape(await (await client.get("/metrics")).text())


async def read(client, path):
    return await (await client.get(path)).json()
