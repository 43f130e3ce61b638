"""Whole runs against a provider with a real limit, judged by its books."""

import asyncio
from collections import Counter

import pytest

from tests.support.in_process import play, playing
from tests.support.mock_provider import RawResponse
from tests.support.project import SECRET, config_for, scripted, suite_of

THROTTLED = {"error": {"message": "Rate limit reached", "code": "rate_limit_exceeded"}}


def limits(tokens_per_second, burst_seconds=0.5):
    return {"tokens_per_minute": tokens_per_second * 60, "burst_seconds": burst_seconds}


def cases(count, tokens=500):
    return suite_of(count, agent={"max_tokens": tokens})


async def test_a_call_larger_than_the_allowance_errors_alone_and_is_never_sent(redis_url, sandbox):
    """Field report 1."""
    provider = sandbox(tokens_per_minute=6_000)
    scenarios = [scripted(f"small-{n}", script={1: f"{n} " * 600}) for n in range(9)]
    scenarios.insert(4, scripted("large", script={1: "word " * 7_200}))
    run = await play(redis_url, config_for(provider, key={"limits": {"tokens_per_minute": 6_000}}), suite_of(scenarios))
    assert (run.summary.conversations.passed, len(provider.books.calls)) == (9, 9)
    assert max(row.waited_seconds for row in run.ledger()) < 20  # behind it, they would wait for a full bucket
    (problem,) = run.summary.problems
    assert "at least 7,201 tokens" in problem.reasons[0]
    assert "6,000" in problem.reasons[0]


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
async def test_cache_reads_are_charged_only_where_the_provider_charges_them(redis_url, sandbox, wire):
    dimension = "input_tokens" if wire == "anthropic" else "tokens"
    stated = {f"{dimension}_per_minute": 3_000_000, "burst_seconds": 0.4}
    provider = sandbox(**stated)
    suite = suite_of(4, turns=5, agent={"system": "Keep to the rules. " * 1_150})
    run = await play(redis_url, config_for(provider, wire, key={"limits": stated}), suite)
    charged = sum(call.charged[dimension] for call in provider.books.answered)
    assert not provider.books.refused
    assert (charged < run.summary.usage.input_tokens / 5) == (wire == "anthropic")
    assert run.summary.floor_seconds == pytest.approx(charged / 50_000, rel=0.1)
    caching, read = run.summary.caching, provider.books.usage.cache_read_tokens
    assert caching.hit_rate == read / provider.books.usage.input_tokens > 0.9
    assert caching.saved_usd == sum(row.uncached_cost_usd - row.cost_usd for row in run.ledger()) > 0
    assert caching.saved_seconds == pytest.approx(read / 50_000 if wire == "anthropic" else 0, abs=0.01)


async def test_a_long_string_of_429s_is_shown_outlived_and_forgotten(redis_url, sandbox):
    """Field report 7, as the run's status tells it."""
    provider = sandbox(headers=False, intercept=lambda n, _: RawResponse(429, {}, THROTTLED) if 3 <= n < 28 else None)
    reasons = set()
    async with playing(redis_url, config_for(provider, key={"limits": limits(20_000, 0.1)}), cases(40)) as run:
        while (summary := await run.summary()).state == "running":
            reasons.add(summary.reason)
            await asyncio.sleep(0.03)
    assert run.archive.summary.conversations.passed == 40
    assert any("paused" in reason and "Rate limit reached" in reason for reason in reasons)
    assert run.archive.summary.allowances[0].limit == 20_000 * 60


async def test_a_wrong_limit_is_corrected_and_said(redis_url, sandbox):
    provider = sandbox(**limits(10_000))
    run = await play(redis_url, config_for(provider, key={"limits": limits(40_000)}), cases(25))
    assert not provider.books.refused
    assert any("2,400,000 tokens a minute, but the provider says 600,000" in n for n in run.summary.notices)


async def test_a_local_server_never_has_more_calls_than_its_cap(redis_url, sandbox):
    provider = sandbox(latency_seconds=0.03, headers=False)
    run = await play(redis_url, config_for(provider, key={"limits": {"max_in_flight": 2}}), cases(20), workers=2)
    assert (run.summary.conversations.passed, provider.books.peak_in_flight) == (20, 2)


def two_keys(provider, monkeypatch):
    monkeypatch.setenv("SECOND_KEY", "sk-second-0123456789abcdef")
    config = config_for(provider, key={"limits": limits(20_000)})
    config["keys"]["second"] = config["keys"]["main"] | {"env": "SECOND_KEY", "limits": limits(20_000)}
    config["models"]["agent"]["key"] = ["main", "second"]
    return config


@pytest.mark.parametrize(("organisation", "allowances"), [("one", 1), ("two", 2)])
async def test_a_second_key_counts_only_in_another_organisation(
    redis_url, sandbox, monkeypatch, organisation, allowances
):
    provider = sandbox(**limits(20_000), secrets={SECRET: "one", "sk-second-0123456789abcdef": organisation})
    run = await play(redis_url, two_keys(provider, monkeypatch), suite_of(20, 3, agent={"max_tokens": 500}))
    assert not provider.books.refused
    assert len([a for a in run.summary.allowances if a.meter == "tokens"]) == allowances
    assert any("share one rate limit" in notice for notice in run.summary.notices) == (allowances == 1)
    placements = {(row.conversation, row.key) for row in run.ledger()}
    assert len(placements) == 20
    assert {key for _, key in placements} == {"main", "second"}


async def test_conversations_move_when_their_key_dies(redis_url, sandbox, monkeypatch):
    secrets = {SECRET: "one", "sk-second-0123456789abcdef": "two"}

    def revoke(_number, _body):
        if sum(call.account == "two" for call in provider.books.calls) == 3:
            secrets.pop("sk-second-0123456789abcdef", None)

    provider = sandbox(secrets=secrets, intercept=revoke)
    run = await play(redis_url, two_keys(provider, monkeypatch), suite_of(8, 3))
    assert (run.summary.conversations.passed, provider.books.answered_twice) == (8, 0)
    assert Counter(row.key for row in run.ledger() if row.status == "ok") == {"main": 21, "second": 3}
    assert any("moved to another key from key 'second'" in notice for notice in run.summary.notices)


async def test_one_early_429_sets_no_pace(redis_url, sandbox):
    refusal = RawResponse(429, {"retry-after-ms": "20"}, THROTTLED)
    provider = sandbox(headers=False, intercept=lambda number, _: refusal if number == 2 else None)
    run = await play(redis_url, config_for(provider), cases(20))
    assert (run.summary.conversations.passed, run.summary.allowances) == (20, ())
