"""Spend never passes a cap, counting calls in flight."""

import asyncio
import re
from decimal import Decimal

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import client, config_with
from tests.support.in_process import load, play
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import PRICE, Project, config_for, suite_of
from tokenfloor.core.errors import Halted, InputError
from tokenfloor.core.price import Price
from tokenfloor.ratelimit.ticket import KeyUnusable
from tokenfloor.runs import budget, start
from tokenfloor.store.connection import connected
from tokenfloor.store.eviction import require_no_eviction

LONG_REPLY = "word " * 780  # nearly all of max_tokens
SUITE = suite_of(30, turns=2, agent={"max_tokens": 1_000})
WORST_CALL = Decimal("0.02")


def billed(provider):
    return sum(Price(**PRICE).cost(call.usage) for call in provider.books.answered)


async def test_many_workers_stop_just_under_the_cap_and_resume_with_a_higher_one(redis_url, sandbox):
    provider = sandbox(latency_seconds=0.05, respond=lambda _: LONG_REPLY)
    config, cap = config_for(provider), Decimal("0.2")
    capped = (await play(redis_url, config, SUITE, workers=3, max_cost_usd=cap)).summary
    assert (capped.state, capped.exit_status) == ("capped", 3)
    assert "would pass the cap of $0.2" in capped.reason
    assert cap - WORST_CALL < billed(provider) == capped.cost_usd <= cap
    assert provider.books.peak_in_flight > 3

    assert (await play(redis_url, config)).summary.state == "capped"
    assert billed(provider) <= cap
    finished = (await play(redis_url, config, max_cost_usd=Decimal(5))).summary
    assert (finished.conversations.passed, finished.usage.calls, provider.books.answered_twice) == (30, 60, 0)


async def test_a_call_that_was_never_answered_counts_at_its_worst(redis_url, sandbox):
    provider = sandbox(intercept=lambda *_: Hang())
    config = config_for(provider, key={"timeout_seconds": 0.1})
    summary = (await play(redis_url, config, SUITE, max_cost_usd=Decimal("0.025"))).summary
    assert (summary.state, len(provider.books.calls), summary.attempts.unconfirmed) == ("capped", 2, 2)


@pytest.mark.parametrize("monthly", [False, True])
async def test_a_cap_buys_whole_conversations(redis_url, sandbox, monthly):
    provider = sandbox(respond=lambda _: LONG_REPLY)
    suite = suite_of(12, turns=4, agent={"max_tokens": 1_000})
    cap = (
        round((await play(redis_url, config_for(sandbox(respond=lambda _: LONG_REPLY)), suite)).summary.cost_usd, 2) / 2
    )
    config = config_for(provider, key={"monthly_cap_usd": float(cap)} if monthly else None)
    summary = (await play(redis_url, config, suite, run_id="capped", max_cost_usd=None if monthly else cap)).summary
    assert summary.conversations.passed >= 5 and billed(provider) <= cap


@pytest.mark.parametrize("status", [504, 524])
async def test_a_gateway_timeout_may_be_billed_and_the_caps_message_adds_up(redis_url, sandbox, status):
    timeout = RawResponse(status, body="A timeout occurred")
    provider = sandbox(respond=lambda _: LONG_REPLY, intercept=lambda number, _: None if number % 3 else timeout)
    summary = (await play(redis_url, config_for(provider), SUITE, max_cost_usd=Decimal("0.1"))).summary
    assert summary.attempts.unconfirmed == len(provider.books.calls) - summary.usage.calls > 0
    spent, held, worst, total, cap = map(float, re.findall(r"\$([\d.]*\d)", summary.reason))
    assert spent == pytest.approx(float(summary.cost_usd), abs=1e-4) and held > 0.008 * summary.attempts.unconfirmed
    assert spent + held + worst == pytest.approx(total, abs=2e-4) and spent + held <= cap < total


@pytest.mark.parametrize(
    ("more", "state", "notice"),
    [
        (
            {"service_tier": "scale", "usage": {"prompt_tokens": 5, "completion_tokens": 5}},
            "finished",
            "known price",
        ),
        ({}, "capped", "reported no usage"),
    ],
)
async def test_only_a_guess_at_the_usage_keeps_the_worst_case(redis_url, sandbox, more, state, notice):
    choice = {"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
    provider = sandbox(intercept=lambda *_: RawResponse(200, body={"choices": [choice], **more}))
    suite = suite_of(10, agent={"max_tokens": 1_000})
    summary = (await play(redis_url, config_for(provider), suite, max_cost_usd=Decimal("0.05"))).summary
    assert summary.state == state
    assert len(summary.notices) == 1 and notice in summary.notices[0]


async def test_neither_a_rotated_secret_nor_a_renamed_key_resets_the_month(redis_url, sandbox):
    provider = sandbox(respond=lambda _: LONG_REPLY)
    config = config_for(provider, key={"monthly_cap_usd": 0.05})
    await play(redis_url, config, SUITE)
    calls = len(provider.books.calls)
    rotated = await play(redis_url, config, SUITE, run_id="rotated", secret="sk-test-0a1b2c3d4e5f60718293")
    config["keys"]["renamed"] = config["keys"].pop("main")
    config["models"] = {"agent": config["models"]["agent"] | {"key": "renamed"}}
    renamed = await play(redis_url, config, SUITE, run_id="renamed")
    assert "monthly_cap_usd" in rotated.summary.reason and "monthly_cap_usd" in renamed.summary.reason
    assert len(provider.books.calls) == calls > 0


def test_a_monthly_cap_is_refused_on_a_private_redis_in_ci(sandbox, monkeypatch):
    config, suite = load(config_for(sandbox(), key={"monthly_cap_usd": 5}), SUITE)
    manifest = start.freeze(suite, config, "trial")
    monkeypatch.delenv("CI", raising=False)
    budget.require_lasting_month(manifest, config)
    monkeypatch.setenv("CI", "true")
    with pytest.raises(InputError, match="monthly_cap_usd of key 'main' cannot be enforced"):
        budget.require_lasting_month(manifest, config)
    budget.require_lasting_month(manifest, config.model_copy(update={"redis_url": "redis://127.0.0.1"}))
    monkeypatch.setenv("TOKENFLOOR_HOME_LASTS", "1")
    budget.require_lasting_month(manifest, config)


async def test_a_redis_that_evicts_is_refused(own_redis):
    async with connected(own_redis.url) as db:
        for memory, policy in (("0", "allkeys-lru"), ("50mb", "noeviction")):
            await db.config_set("maxmemory-policy", policy)
            await db.config_set("maxmemory", memory)
            await require_no_eviction(db)
        for policy in ("allkeys-lru", "volatile-ttl"):
            await db.config_set("maxmemory-policy", policy)
            with pytest.raises(InputError, match=f"{policy}.*noeviction"):
                await require_no_eviction(db)


async def test_a_monthly_cap_counts_every_run_on_the_key(redis_url, sandbox):
    provider = sandbox(respond=lambda _: LONG_REPLY)
    await play(redis_url, config_for(provider), suite_of(10, agent={"max_tokens": 1_000}), run_id="before-the-cap")
    summary = (await play(redis_url, config_for(provider, key={"monthly_cap_usd": 0.15}), SUITE, workers=2)).summary
    assert summary.state == "stopped"
    assert "monthly_cap_usd of $0.15" in summary.reason
    assert Decimal("0.15") - WORST_CALL < billed(provider) <= Decimal("0.15")


@on_a_skipping_clock
async def test_a_monthly_cap_waits_only_for_calls_that_may_leave_it_room(redis_url):
    def reservation(pico):
        return {"month": "this-month", "month_cap": 100, "pico": pico}

    async with client(redis_url, config_with({"tokens_per_minute": 1_000})) as worker:
        await worker.call(1)
        async with worker.reserve(1):  # another key's, on the same account
            async with worker.reserve(1, cost_reservation=reservation(60)):
                waiting = asyncio.create_task(worker.call(1, cost_reservation=reservation(60)))
                assert not (await asyncio.wait([waiting], timeout=5))[0]
            with pytest.raises(KeyUnusable, match="monthly_cap_usd"):
                await asyncio.wait_for(waiting, 5)


@on_a_skipping_clock
async def test_a_cap_does_not_wait_for_a_call_that_was_dropped(redis_url):
    async with client(redis_url, config_with({})) as worker:
        await worker.claim.run.set_cap(Decimal(1))
        async with worker.reserve(1, cost_reservation={"pico": 6 * 10**11}):
            pass
        with pytest.raises(Halted):
            await asyncio.wait_for(worker.call(1, cost_reservation={"pico": 6 * 10**11}), 5)
        assert await worker.claim.run.state() == "capped"


@pytest.mark.slow
def test_the_command_exits_3_at_its_cap_and_resumes(tmp_path, redis_url, sandbox):
    provider = sandbox(respond=lambda _: LONG_REPLY)
    with Project(tmp_path, config_for(provider, redis_url=redis_url), SUITE) as project:
        capped = project.cli("run", "suite.yaml", "--id", "trial", "--max-cost", "0.1", "--workers", 1)
        assert (capped.status, billed(provider) <= Decimal("0.1")) == (3, True)
        assert "tokenfloor resume trial --max-cost USD" in capped.stdout
        assert project.cli("resume", "trial", "--max-cost", "nan").status == 2
        resumed = project.cli("resume", "trial", "--max-cost", "5", "--workers", 1, "--json")
        assert resumed.json["usage"]["calls"] == 60


def test_a_cap_on_a_model_with_no_price_is_refused(sandbox):
    config = config_for(sandbox())
    del config["models"]["agent"]["price"]
    loaded, suite = load(config, SUITE)
    with pytest.raises(InputError, match="--max-cost needs a price for model 'agent'"):
        start.check_cap(start.freeze(suite, loaded, "trial"), 1)
    config["keys"]["main"]["monthly_cap_usd"] = 10
    with pytest.raises(InputError, match="monthly_cap_usd needs a price for model 'agent'"):
        start.freeze(suite, load(config)[0], "trial")
