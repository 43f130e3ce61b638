"""Slow and uneven replies, limits that differ by model or change, and keys that lie idle."""

import asyncio
import random
import time
from dataclasses import replace

import pytest

from tests.ratelimit.metered_workers import throttled, workers_and_provider, workers_for
from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.bucket import client, config_with
from tests.support.mock_provider import Hang
from tokenfloor.core.errors import CallFailed, Halted
from tokenfloor.core.limits import LimitReading
from tokenfloor.providers import errors
from tokenfloor.ratelimit.ticket import KeyUnusable


@pytest.mark.parametrize(
    ("wire", "limits"),
    [
        ("openai", {"tokens_per_minute": 40_000}),
        ("anthropic", {"input_tokens_per_minute": 30_000}),
        ("anthropic", {"output_tokens_per_minute": 8_000}),
    ],
)
@on_a_skipping_clock
async def test_calls_that_overtake_each_other_keep_the_pace_and_draw_no_429(redis_url, wire, limits):
    chance = random.Random(1)
    uneven = {
        "intercept": lambda *_: Hang(min(3, chance.lognormvariate(-2.5, 1))),  # on the way there
        "respond": lambda _: "abc " * int(min(990, 1 + chance.lognormvariate(5, 1))),
        "seconds_per_output_token": 0.02,
    }
    async with workers_and_provider(redis_url, wire, workers=3, **limits, **uneven) as rig:
        await rig.converse(24, 4, max_tokens=1_000, words="abc " * 900)
        scarcest = await rig.scarcest()
    assert not rig.books.refused
    assert not scarcest.other_traffic
    assert rig.books.calls[-1].at <= scarcest.floor_seconds - 45  # a full bucket is 60 s ahead


@on_a_skipping_clock
async def test_one_429_does_not_hold_a_slow_model_back_for_many_of_its_replies(redis_url):
    def once(number, _):
        return throttled({"retry-after": "1"}) if number == 42 else None

    async with workers_and_provider(redis_url, tokens_per_minute=10**7, latency_seconds=60, intercept=once) as rig:
        assert await rig.converse(40, 3) < 5 * 60  # three replies, the first call alone, and the ramp


@on_a_skipping_clock
async def test_a_model_is_not_refused_for_the_limit_of_another(redis_url):
    async with workers_and_provider(redis_url, tokens_per_minute=30_000, per_model=True) as rig:
        await rig.ask()
        rig.sandbox.settings = replace(rig.sandbox.settings, tokens_per_minute=2_000_000)
        assert await rig.converse(5, 2, model="judge", max_tokens=40_000) < 1
        with pytest.raises(CallFailed, match="is only 30,000"):
            await rig.ask(max_tokens=40_000)
        assert await rig.converse(5, 2) < 1


@on_a_skipping_clock
async def test_a_model_that_is_too_large_for_a_shared_limit_goes_on_sharing_it(redis_url):
    async with workers_and_provider(redis_url, tokens_per_minute=30_000) as rig:
        await rig.ask()
        with pytest.raises(CallFailed, match="Request too large"):
            await rig.ask(model="judge", max_tokens=40_000)
        await asyncio.gather(*(rig.converse(4, 2, model=model, max_tokens=5_000) for model in ("agent", "judge")))
    assert len(rig.books.refused) == 1


@pytest.mark.parametrize(
    "shown",
    [
        LimitReading("tokens", limit=30_000, remaining=30_000),
        LimitReading("requests", "day", limit=200, remaining=0),
        LimitReading("requests", limit=1),  # as a refusal's text names it, with no header ever to correct it
    ],
)
@on_a_skipping_clock
async def test_a_limit_that_was_raised_between_runs_does_not_bind_the_next(redis_url, shown):
    async with client(redis_url, config_with({})) as worker:
        await worker.call(1, shown)
        await asyncio.sleep(120)
        granted = [await worker.call(40_000) for _ in range(3)]
    assert granted[-1] - granted[0] < 1


@on_a_skipping_clock
async def test_an_earlier_runs_outage_is_not_held_against_the_next(redis_url):
    async with workers_and_provider(redis_url, intercept=lambda *_: throttled({"retry-after": "200"})) as rig:
        with pytest.raises(Halted, match="no call has been answered for 17 minutes"):
            await rig.ask()
        await asyncio.sleep(300)
        rig.sandbox.intercept = lambda number, _: throttled() if number == 7 else None
        async with workers_for(redis_url, rig.sandbox, run_id="next") as later:
            assert await later.converse(1, 1) < 2
    assert len(rig.books.refused) == 7


@on_a_skipping_clock
async def test_a_day_that_is_nearly_spent_is_no_silent_wait(redis_url):
    async with workers_and_provider(redis_url, key={"limits": {"tokens_per_day": 10_000}}) as rig:
        await rig.ask(max_tokens=8_000)
        with pytest.raises(Halted, match="daily limit of 10,000 tokens is used up"):
            await rig.ask(model="judge", words="abc " * 1_800)  # at least 1,800 tokens, and likely 2,450
        assert time.monotonic() < 1


@on_a_skipping_clock
async def test_the_headroom_of_a_day_is_no_silent_wait(redis_url):
    async with client(redis_url, config_with({})) as worker:
        for left in (900, 100):
            await worker.call(1, LimitReading("requests", "day", limit=1_000, remaining=left))
        with pytest.raises(KeyUnusable, match="daily limit"):
            await asyncio.wait_for(worker.call(1), 5)


@pytest.mark.parametrize("named", [True, False])
@on_a_skipping_clock
async def test_with_no_limit_and_no_headers_the_rate_is_found_from_429s(redis_url, monkeypatch, named):
    if not named:  # in the refusal's text
        monkeypatch.setattr(errors, "_NAMED_LIMITS", ())
    async with workers_and_provider(redis_url, tokens_per_minute=60_000, headers=False, latency_seconds=2) as rig:
        seconds = await rig.converse(20, 6, max_tokens=2_000)
        assert (await rig.scarcest()).limit == pytest.approx(60_000, rel=0.5)
        assert not named or (await rig.scarcest()).floor_seconds == pytest.approx(240)
    assert len(rig.books.refused) < 30
    assert seconds < 240  # the floor
