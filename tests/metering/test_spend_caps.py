"""Spend never passes a cap, counting calls in flight."""

import asyncio
from decimal import Decimal

import pytest

from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import client, config_with
from tests.support.in_process import load, play
from tests.support.mock_provider import Hang
from tests.support.project import PRICE, Project, config_for, suite_of
from tokenfloor.core.errors import Halted, InputError
from tokenfloor.core.price import Price
from tokenfloor.ratelimit.ticket import KeyUnusable
from tokenfloor.runs import start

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
