"""Faults that users of other limiters have met, at the figures that they met them with."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import aiohttp
import pytest

from tests.ratelimit.metered_workers import throttled, workers_and_provider, workers_for
from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tests.support.mock_provider import Cut, Hang, MockProvider, RawResponse, Settings
from tests.support.project import SECRET
from tests.workers.gateway.rig import create, rigged, say
from tokenfloor.ratelimit.scripts import read_levels
from tokenfloor.runs.summary import summarise

LONGEST_BACKOFF_SECONDS = 30  # as docs/background/rate-limits.md says


def assert_never_above(calls, per_minute):
    spent = 0
    for call in calls:
        spent += call.charged["tokens"]
        assert spent <= per_minute * (1 + (call.at - calls[0].at) / 60)


def calls_a_minute(calls):
    return 60 * (len(calls) - 1) / (calls[-1].at - calls[0].at)


@on_a_skipping_clock
async def test_workers_and_the_gateway_share_one_limit(redis_url):
    """Field report 2. The provider sends no headers, so only the shared count can hold."""
    limits = {"tokens_per_minute": 12_000}
    async with (
        rigged(redis_url, key={"limits": limits}, headers=False, **limits) as rig,
        workers_for(redis_url, rig.sandbox, key={"limits": limits}, workers=3, run_id="other") as metered,
        rig.turn(),
    ):
        client = rig.client()
        own = (say(client, messages=[{"role": "user", "content": str(n)}], max_tokens=500) for n in range(20))
        await asyncio.gather(metered.converse(60, 1), *own)
    calls = rig.books.calls
    assert [call.status for call in calls] == [200] * 80
    assert_never_above(calls, 12_000)
    assert 140 <= calls[-1].at - calls[0].at <= 143


@on_a_skipping_clock
async def test_a_502_a_timeout_and_a_hang_up_each_give_their_place_back(redis_url):
    """Field report 4, but for the killed worker."""
    faults = {2: RawResponse(502), 3: Hang(), 5: Cut(4, hang=True)}
    key = {"limits": {"max_in_flight": 4}, "timeout_seconds": 5}
    async with rigged(redis_url, key=key, latency_seconds=1, intercept=lambda n, _: faults.get(n)) as rig:
        client = rig.client()
        async with rig.turn():
            await say(client)
            await say(client)  # answered at its third attempt
        async with rig.turn(), await create(client, "chat", stream=True) as stream:
            await anext(stream)
        assert await places_taken(rig.store) == 0
        await asyncio.sleep(0.001)  # the clock moves only once the provider has read that its socket closed
        assert rig.books.in_flight == 0
        async with rig.turn():
            started = time.monotonic()
            await asyncio.gather(*(say(client, messages=[{"role": "user", "content": str(n)}]) for n in range(4)))
        assert (time.monotonic() - started, rig.books.peak_in_flight) == (pytest.approx(1, abs=0.1), 4)
        rows = await rig.ledger()
        assert Counter((row.status, row.estimated) for row in rows) == {
            ("ok", False): 6,
            ("error", False): 1,
            ("unconfirmed", False): 1,
            ("ok", True): 1,
        }


async def places_taken(run):
    (account,) = {names[2] for names, _, _ in await run.draws()}
    return sum(pool["in_flight"] for pool in (await read_levels(run.db, [account]))[account].values())


@pytest.mark.parametrize(("wire", "dimension", "pace"), [("anthropic", "input_tokens", 60), ("openai", "tokens", 5)])
@on_a_skipping_clock
async def test_cache_reads_set_the_pace_only_where_they_count(redis_url, wire, dimension, pace):
    """Field report 5."""
    async with workers_and_provider(
        redis_url, wire, latency_seconds=2, **{f"{dimension}_per_minute": 30_000}
    ) as metered:
        await metered.converse(5, 2 + pace // 2, max_tokens=100, system="abc " * 5_500, words="abc " * 495)
    settled = metered.books.calls[len(metered.books.calls) // 2 : -5]
    assert all(call.usage.cache_read_tokens > 5_000 for call in settled)
    assert calls_a_minute(settled) == pytest.approx(pace, rel=0.05)
    assert not metered.books.refused


@on_a_skipping_clock
async def test_a_429_pauses_every_worker_on_its_key_and_they_restart_one_by_one(redis_url):
    """Field report 6."""

    def throttle(*_):
        return throttled({"retry-after": f"{13 - time.monotonic():.3f}"}) if 1 <= time.monotonic() < 13 else None

    async with (
        workers_and_provider(
            redis_url, workers=6, tokens_per_minute=10**6, latency_seconds=0.7, intercept=throttle
        ) as metered,
        MockProvider(Settings(latency_seconds=0.7)) as elsewhere,
        workers_for(redis_url, elsewhere, run_id="other") as other,
    ):
        _, elsewhere_seconds = await asyncio.gather(metered.converse(30, 3), other.converse(1, 10))
    assert len(metered.books.answered) == 90
    assert len({call.at for call in metered.books.refused}) == 1  # all sent before the first came back
    restarts = Counter(call.at for call in metered.books.calls if call.at >= 13)
    assert list(restarts.values())[:4] == [1, 2, 4, 8]
    assert min(restarts) < 13.1
    assert elsewhere_seconds == pytest.approx(7, abs=0.1)


@on_a_skipping_clock
async def test_a_long_string_of_429s_leaves_no_long_wait_and_no_slow_pace(redis_url):
    """Field report 7. That the wait shows in the run's status is in test_pacing_whole_runs.py."""
    limits = {"tokens_per_minute": 400_000}
    string = {"headers": False, "intercept": lambda number, _: throttled() if 1 < number <= 26 else None}
    async with workers_and_provider(
        redis_url, key={"limits": limits}, latency_seconds=1, **limits, **string
    ) as metered:
        await metered.converse(5, 10, max_tokens=30_000)
    calls = metered.books.calls
    assert (len(metered.books.refused), len(metered.books.answered)) == (25, 50)
    assert max(b.at - a.at for a, b in pairwise(calls)) <= LONGEST_BACKOFF_SECONDS + 0.1
    assert calls_a_minute(calls[-15:]) == pytest.approx(400_000 / 30_000, rel=0.05)


@pytest.mark.parametrize(("key", "pace"), [(None, 60_000), ({"hold_to": {"tokens_per_minute": 30_000}}, 30_000)])
@on_a_skipping_clock
async def test_a_run_takes_what_colleagues_leave_or_keeps_to_its_share(redis_url, key, pace):
    """Field report 8."""

    async def colleagues(url):
        body = {"model": "theirs", "max_tokens": 2_000, "messages": [{"role": "user", "content": "Hello"}]}
        async with aiohttp.ClientSession(headers={"authorization": f"Bearer {SECRET}"}) as http:
            while True:
                (await http.post(f"{url}/v1/chat/completions", json=body)).release()
                await asyncio.sleep(1)  # after 2 s for the reply: 40,000 tokens a minute

    async with workers_and_provider(
        redis_url, key=key, workers=3, tokens_per_minute=100_000, latency_seconds=2
    ) as metered:
        theirs = asyncio.create_task(colleagues(metered.sandbox.url))
        await metered.converse(pace // 1_500, 2, max_tokens=3_000)
        theirs.cancel()
        with suppress(asyncio.CancelledError):
            await theirs
        assert key or any(
            "Other traffic" in notice for notice in (await summarise(metered.run, metered.manifest)).notices
        )
    ours = [call for call in metered.books.answered if call.model == "agent"]
    assert 3_000 * calls_a_minute(ours[len(ours) // 2 :]) == pytest.approx(pace, rel=0.05)
    assert len(metered.books.refused) <= 2
    if key:
        assert_never_above(ours, 30_000)
