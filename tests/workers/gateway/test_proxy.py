"""The proxy, in the test's process: who may call, what it keeps, and how a deployed agent's calls reach their turn."""

import asyncio
import gc
import os
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace
from unittest.mock import patch

import aiohttp
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.books import leaked_keys, said
from tests.support.in_process import load, play
from tests.support.mock_provider import Answer, Cut, Hang, RawResponse
from tests.support.project import SECRET, config_for, scripted, suite_of
from tests.support.waiting import eventually
from tests.workers.gateway.rig import HELLO, create, say
from tokenfloor import archive
from tokenfloor.app.proxy import open_proxy_run, proxy_manifest
from tokenfloor.core.price import Price
from tokenfloor.core.usage import Usage
from tokenfloor.metering.providers import open_providers
from tokenfloor.runs.options import RunOptions
from tokenfloor.runs.summary import finalise
from tokenfloor.store import proxy
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore
from tokenfloor_workers.gateway.in_flight import InFlightCall
from tokenfloor_workers.gateway.trace_context import with_trace_context
from tokenfloor_workers.process.proxy_worker import ProxyWorker

TOKEN = "token-0123456789abcdef"
REFUND = {"type": "function", "function": {"name": "refund", "parameters": {"type": "object", "properties": {}}}}


@asynccontextmanager
async def proxying(redis_url, written, **options):
    config, _ = load(written)
    async with AsyncExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SANDBOX_KEY=SECRET))
        db = await stack.enter_async_context(connected(redis_url, True, config.lease_seconds))
        store, manifest = RunStore(db, "shared"), proxy_manifest(config, "shared")
        await open_proxy_run(store, manifest, RunOptions(**options))
        providers = await stack.enter_async_context(open_providers(config, db))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        worker = ProxyWorker(proxy.ProxyStore(db, "shared"), providers, listener, TOKEN)
        serving = asyncio.create_task(worker.serve())
        stack.push_async_callback(lambda: serving)
        stack.callback(worker.drain)
        http = await stack.enter_async_context(aiohttp.ClientSession())

        async def post(words="Hello", model="agent", token=TOKEN, headers=(), **options):
            body = {"model": model, "messages": [{"role": "user", "content": words}]}
            sent = {"authorization": f"Bearer {token}", **dict(headers)}
            async with http.post(f"{url}/chat/completions", json=body, headers=sent, **options) as response:
                await response.read()
                return response.status

        async def rows():
            return list(archive.proxy_ledger("shared", *await proxy.recent_rows(store)))

        client = await stack.enter_async_context(openai.AsyncOpenAI(base_url=url, api_key=TOKEN))
        yield SimpleNamespace(store=store, manifest=manifest, client=client, post=post, rows=rows, worker=worker)


def living_objects():
    gc.collect()
    return gc.get_objects()


def error(status, message):
    return RawResponse(status, body={"error": {"message": message}})


def refund_when_asked(body):
    return Answer(tool_calls=[("refund", {})]) if "refund" in said(body).text else None


async def test_identical_requests_are_separate_calls_and_no_words_are_kept(sandbox, redis_url):
    provider = sandbox(intercept=lambda _, body: error(400, "bad: Zanzibar") if body["model"] == "judge" else None)
    async with proxying(redis_url, config_for(provider)) as served:
        assert [await served.post(token=token) for token in ("", "wrong", SECRET)] == [401] * 3
        assert await asyncio.gather(*(served.post("Zanzibar") for _ in range(5))) == [200] * 5
        assert await say(served.client, stream=True)
        assert await served.post("Zanzibar", "judge") == 400

        rows, db = await served.rows(), served.store.db
        assert [row.status for row in rows] == ["ok"] * 6 + ["error"]
        assert sum((row.usage for row in rows), Usage()) == provider.books.usage
        assert "Zanzibar" not in repr(rows)
        assert await db.keys(served.store.keys.conversation("*")) == []  # where a journal would be
        await eventually(lambda: not any(isinstance(each, InFlightCall) for each in living_objects()))


async def test_the_reservation_is_the_only_redis_command_before_the_first_chunk(sandbox, redis_url):
    provider = sandbox()
    async with proxying(redis_url, config_for(provider, lease_seconds=3600)) as served:  # no renewal falls meanwhile
        await say(served.client, stream=True)
        provider.intercept = lambda *_: Cut(after_events=3, hang=True)
        db, production = served.store.db, {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        with patch.object(db, "execute_command", wraps=db.execute_command) as sent:
            async with await create(served.client, "chat", stream=True, extra_headers=production) as stream:
                await anext(stream)
                (command,) = sent.call_args_list
        assert b'"waiters"' in command.args[-1]


async def test_only_a_marked_retry_joins_and_only_a_call_whose_client_has_gone(sandbox, redis_url):
    provider = sandbox()
    async with proxying(redis_url, config_for(provider)) as served:
        await served.post("first")
        provider.intercept = lambda *_: Hang(0.5)
        retry, calls = {"x-stainless-retry-count": "1"}, provider.books.calls
        first = asyncio.create_task(served.post())
        await eventually(lambda: len(calls) == 2)
        another_clients_retry = asyncio.create_task(served.post(headers=retry))
        await eventually(lambda: len(calls) == 3)
        first.cancel()
        assert (await served.post(), await another_clients_retry, len(calls)) == (200, 200, 4)

        hung_up = asyncio.create_task(served.post("again"))
        await eventually(lambda: len(calls) == 5)
        hung_up.cancel()
        await served.post("meanwhile")
        assert (await served.post("again", headers=retry), len(calls)) == (200, 6)


async def test_a_call_that_waits_longer_than_a_gateways_keep_alive_has_its_true_status(sandbox, redis_url, monkeypatch):
    monkeypatch.setattr("tokenfloor_workers.gateway.delivery.KEEP_ALIVE_SECONDS", 0.02)
    provider = sandbox(intercept=lambda *_: time.sleep(0.2) or error(400, "bad"))
    async with proxying(redis_url, config_for(provider)) as served:
        assert await served.post() == 400


async def test_a_key_that_fails_leaves_the_proxy_serving_and_a_cap_does_not(sandbox, redis_url):
    provider = sandbox()
    async with proxying(redis_url, config_for(provider), max_cost_usd=5) as served:
        provider.intercept = lambda *_: error(401, "Incorrect API key")
        assert await served.post() == 424
        provider.intercept = None
        assert await served.post() == 200
        await served.store.db.hset(served.store.keys.run, "max_cost_pico", 1)
        assert (await served.post(), await served.store.state()) == (424, "capped")
        assert len(provider.books.answered) == 1


async def test_under_a_cap_only_the_calls_on_a_dearer_tier_are_refused(sandbox, redis_url):
    provider, tier = sandbox(), {"service_tier": "priority"}
    written = config_for(provider)
    written["models"]["agent"] = {"key": "main", "name": "gpt-4o", "api": "chat"}  # at the listed price
    choice = {"index": 0, "message": {"role": "assistant", "content": "Quick."}, "finish_reason": "stop"}
    by_default = {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 2}} | tier
    with patch("tokenfloor.store.manifest.price_of", return_value=Price(input=2, output=8)):
        async with proxying(redis_url, written, max_cost_usd=50) as served:
            with pytest.raises(openai.APIStatusError, match="start the proxy again"):
                await served.client.chat.completions.create(model="agent", messages=HELLO, **tier)
            assert await served.post() == 200
            provider.intercept = lambda *_: RawResponse(200, body=by_default)
            assert [await served.post(model=name) for name in ("agent", "agent", "judge")] == [200, 424, 200]


async def test_conversations_are_spread_over_a_models_keys(sandbox, redis_url, monkeypatch):
    provider = sandbox(secrets={SECRET: "one", SECRET + "2": "two"})
    monkeypatch.setenv("SECOND_KEY", SECRET + "2")
    written = config_for(provider)
    written["keys"]["second"] = written["keys"]["main"] | {"env": "SECOND_KEY"}
    written["models"]["agent"]["key"] = ["main", "second"]
    async with proxying(redis_url, written) as served:
        await asyncio.gather(*(served.post(f"Case {number % 10}") for number in range(20)))
    accounts = {(call.body["messages"][0]["content"], call.account) for call in provider.books.calls}
    assert len(accounts) == 10
    assert {account for _, account in accounts} == {"one", "two"}


async def test_old_rows_leave_redis_and_the_ledger_stays_whole(sandbox, redis_url, monkeypatch):
    for module in ("tokenfloor.archive", "tokenfloor.store.run"):
        monkeypatch.setattr(f"{module}.PAGE", 4)
    async with proxying(redis_url, config_for(sandbox())) as served:
        store = served.store
        await asyncio.gather(*(served.post() for _ in range(10)))
        before = await served.rows()
        with patch.object(proxy, "trim_ledger", side_effect=ConnectionError), pytest.raises(ConnectionError):
            await archive.move_rows(store, 10)  # written, and still in Redis
        assert await served.rows() == before
        await archive.move_rows(store, 10)
        assert (await proxy.count_rows(store), await store.db.scard(store.keys.attempts)) == (2, 2)
        assert await served.rows() == before
        await store.stop("finished", "")
        for _ in range(2):
            folder = await archive.export(store, served.manifest, await finalise(store, served.manifest))
            assert list(archive.Archive(folder).ledger()) == before


@asynccontextmanager
async def deployed_agent(client, passed_on):
    """A service with one client for good, which passes one header on from each turn's request."""

    async def answer(request):
        words = (await request.json())["messages"][-1]["content"]
        await client.chat.completions.create(
            model="agent",
            messages=[{"role": "user", "content": words}],
            extra_headers={passed_on: request.headers[passed_on]},
            tools=[REFUND],
        )
        reply = await say(client, stream=True, extra_headers={passed_on: request.headers[passed_on]})
        return web.json_response({"reply": reply})

    app = web.Application()
    app.router.add_post("/", answer)
    async with TestServer(app) as server:
        yield {"agent": {"model": "agent", "url": str(server.make_url("/"))}}


@pytest.mark.parametrize("header", ["traceparent", "baggage"])
async def test_a_deployed_agents_calls_go_to_their_conversations(sandbox, redis_url, header):
    provider = sandbox(respond=refund_when_asked)
    scenarios = [scripted(name, checks=["never calls refund"]) for name in ("refund", "greeting")]
    async with proxying(redis_url, config_for(provider)) as served, deployed_agent(served.client, header) as agent:
        run = await play(redis_url, config_for(provider), suite_of(scenarios) | agent)
        assert await served.rows() == []
        await served.client.chat.completions.create(  # production's own traffic, and a call after its turn
            model="agent", messages=HELLO, extra_headers=with_trace_context({}, "746f6b66" + "0" * 24)
        )
        assert len(await served.rows()) == 1
    assert {each.conversation: each.status for each in run.outcomes()} == {"refund": "failed", "greeting": "passed"}
    assert sorted(row.conversation for row in run.ledger()) == ["greeting"] * 2 + ["refund"] * 2
    assert [key for key in leaked_keys(redis_url) if "turn" in key] == []


async def test_a_gateway_that_the_proxy_cannot_reach_errors_the_conversation(sandbox, redis_url):
    provider = sandbox()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        written = config_for(provider, gateway={"url": f"http://127.0.0.1:{closed.getsockname()[1]}"})
        async with proxying(redis_url, written) as served, deployed_agent(served.client, "baggage") as agent:
            (outcome,) = (await play(redis_url, written, suite_of() | agent)).outcomes()
    assert (outcome.status, provider.books.calls) == ("errored", [])
    assert "the proxy cannot reach the worker's gateway" in outcome.problems[0]


async def test_a_wrong_token_is_not_relayed_and_errors_the_conversation(sandbox, redis_url):
    written = config_for(provider := sandbox())
    async with (
        proxying(redis_url, written) as served,
        deployed_agent(served.client.with_options(api_key="wrong"), "traceparent") as agent,
    ):
        (outcome,) = (await play(redis_url, written, suite_of() | agent)).outcomes()
    assert (outcome.status, provider.books.calls) == ("errored", [])
    assert "must be its token" in outcome.problems[0]


async def test_stopping_answers_calls_in_flight_and_has_waiting_ones_retried(sandbox, redis_url):
    provider = sandbox(intercept=lambda *_: Hang(0.5))
    async with proxying(redis_url, config_for(provider, key={"limits": {"max_in_flight": 1}})) as served:
        calls = [asyncio.create_task(served.post()) for _ in range(2)]
        await eventually(lambda: provider.books.calls)
        await asyncio.sleep(0.1)
        served.worker.drain()
        assert sorted(await asyncio.gather(*calls)) == [200, 503]
        assert [row.status for row in await served.rows()] == ["ok"]


def test_a_suites_own_trace_context_is_kept():
    headers = with_trace_context({"Baggage": "team=a", "Traceparent": "theirs"}, "id")
    assert headers == {"traceparent": "theirs", "baggage": "team=a,tokenfloor.turn=id"}
