"""What stops a run, what is retried, and what `resume` pays for."""

import logging
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.books import assert_books_agree, leaked_keys, opening, said
from tests.support.in_process import play
from tests.support.mock_provider import Answer, Hang, RawResponse
from tests.support.project import SECRET, config_for, scripted, suite_of
from tests.web.rig import scrape, served
from tokenfloor.metering import attempt


def error(status, message, code=None, headers=None):
    return RawResponse(status, headers or {}, {"error": {"message": message, "code": code}})


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_a_wrong_secret_stops_the_run_after_one_call_and_it_resumes(sandbox, redis_url, wire):
    provider = sandbox(secrets={SECRET: "org"})
    config = config_for(provider, wire)
    summary = (await play(redis_url, config, suite_of(6), secret="sk-wrong-0123456789abcdef")).summary
    assert (summary.state, summary.exit_status, summary.conversations.done) == ("stopped", 3, 0)
    assert "key 'main'" in summary.reason and "401" in summary.reason and "sk-wrong" not in summary.reason
    assert len(provider.books.calls) <= 2

    archive = await play(redis_url, config)
    assert (archive.summary.conversations.passed, archive.summary.reason) == (6, "")
    assert_books_agree(archive, provider)


@pytest.mark.parametrize(
    ("refusal", "told"),
    [
        (error(429, "You exceeded your current quota.", "insufficient_quota"), "exceeded your current quota"),
        (error(429, "The daily allowance is spent.", headers={"retry-after": "28800"}), "resets in 8 h"),
    ],
)
async def test_an_exhausted_quota_stops_the_run_and_fails_nothing(sandbox, redis_url, refusal, told):
    """Field report 9. The next test retries an ordinary 429."""
    provider = sandbox(intercept=lambda number, body: refusal if number > 20 else None)
    summary = (await play(redis_url, config_for(provider), suite_of(10, 4), workers=2)).summary
    assert (summary.state, summary.usage.calls, summary.exit_status) == ("stopped", 20, 3)
    assert told in summary.reason
    assert summary.conversations.failed == summary.conversations.errored == 0
    assert leaked_keys(redis_url) == []

    provider.intercept = None
    archive = await play(redis_url, config_for(provider))
    assert (archive.summary.conversations.passed, archive.summary.usage.calls) == (10, 40)
    assert_books_agree(archive, provider)


async def test_passing_faults_are_retried_and_each_attempt_has_a_row(sandbox, redis_url):
    faults = {1: error(500, "Oops."), 2: Hang(), 4: error(429, "Slow down.", headers={"retry-after-ms": "20"})}
    provider = sandbox(intercept=lambda number, body: faults.get(number), tokens_per_minute=10**6)
    archive = await play(redis_url, config_for(provider, key={"timeout_seconds": 0.5}), suite_of(1, 2))
    assert [row.status for row in archive.ledger()] == ["error", "unconfirmed", "ok", "refused", "ok"]
    assert dict(archive.summary.attempts) == {"refused": 1, "errors": 1, "unconfirmed": 1}
    assert archive.summary.exit_status == 0
    assert_books_agree(archive, provider)


@pytest.mark.parametrize(("fault", "most"), [(error(500, "Oops."), 8), (Hang(), 3)])
async def test_a_call_that_always_breaks_is_given_up(sandbox, redis_url, monkeypatch, fault, most):
    monkeypatch.setattr(attempt, "MAX_BACKOFF_SECONDS", 0.02)
    provider = sandbox(intercept=lambda number, body: fault if said(body).text == "case-0 says 2" else None)
    archive = await play(redis_url, config_for(provider, key={"timeout_seconds": 0.3}), suite_of(3, 2))
    assert (archive.summary.conversations.passed, archive.summary.conversations.errored) == (2, 1)
    assert len(provider.books.calls) - len(provider.books.answered) == most
    assert f"no reply after {most} attempts" in archive.summary.problems[0].reasons[0]


async def test_resume_finishes_a_broken_conversation_without_paying_again(sandbox, redis_url):
    def intercept(number, body):
        mid_turn_2 = body["model"] == "agent" and said(body).role == "tool" and len(body["messages"]) > 5
        return error(400, "Not today.") if mid_turn_2 and opening(body).startswith("case-1") else None

    def respond(body):
        return Answer(tool_calls=[("look", {})]) if body["model"] == "agent" and said(body).role == "user" else None

    provider = sandbox(intercept=intercept, respond=respond)
    scenarios = [scripted(f"case-{number}") | {"turns": 3} for number in range(3)]
    roles = {"user": {"model": "user"}, "judge": {"model": "judge", "rubric": "5: kind."}}
    suite = suite_of(scenarios, agent={"tools": [{"name": "look"}]}, **roles)
    summary = (await play(redis_url, config_for(provider), suite)).summary
    assert (summary.state, summary.conversations.passed, summary.exit_status) == ("finished", 2, 3)
    assert summary.problems[0].reasons == ("turn 2, the agent's call: HTTP 400: Not today.",)

    provider.intercept = None
    archive = await play(redis_url, config_for(provider))
    summary = archive.summary
    assert (summary.conversations.passed, summary.conversations.errored, summary.scores.scored) == (3, 0, 9)
    assert (summary.usage.calls, provider.books.answered_twice) == (3 * (6 + 2 + 4), 0)
    assert_books_agree(archive, provider)


CHAT_USAGE = {"prompt_tokens": 12000, "prompt_tokens_details": {"cached_tokens": 9000}, "completion_tokens": 500}
MESSAGES_USAGE = {"input_tokens": 3000, "cache_read_input_tokens": 9000, "output_tokens": 500}


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("openai", {"choices": [{"message": {"content": "Hi."}}], "usage": CHAT_USAGE}),
        ("anthropic", {"type": "message", "content": [{"type": "text", "text": "Hi."}], "usage": MESSAGES_USAGE}),
    ],
)
async def test_cached_tokens_are_charged_once(sandbox, redis_url, wire, reply):
    """Field report 10. Streams and the gateway are in tests/workers/gateway/test_passing_through.py."""
    provider = sandbox(intercept=lambda number, body: RawResponse(200, body=reply))
    archive = await play(redis_url, config_for(provider, wire), suite_of())
    assert [(row.cost_usd, row.usage.input_tokens) for row in archive.ledger()] == [(Decimal("0.0118"), 12000)]
    assert archive.summary.cost_usd == Decimal("0.0118")
    async with served(redis_url) as client:
        assert (await scrape(client)).total("cost_usd_total") == 0.0118


async def test_a_secret_that_the_provider_echoes_is_kept_nowhere(sandbox, own_redis, home, caplog):
    caplog.set_level(logging.DEBUG)
    echoes = {
        2: error(500, f"Upstream saw Bearer {SECRET}"),
        3: error(429, f"{SECRET} is too fast", headers={"retry-after-ms": "10"}),
        4: RawResponse(200, body=f"<html>{SECRET}</html>"),
        6: error(400, "x" * 285 + SECRET),
        9: error(401, f"Incorrect API key provided: {SECRET}."),
    }
    provider = sandbox(intercept=lambda number, body: echoes.get(number), tokens_per_minute=10**6)
    provider.respond = lambda body: f"Yours is {SECRET}."
    archive = await play(own_redis.url, config_for(provider), suite_of(2, 6), capacity=1)
    assert (archive.summary.state, archive.summary.conversations.errored) == ("stopped", 1)

    with own_redis.client() as client:
        data = Path(client.config_get("dir")["dir"])
    own_redis.stop()
    ever_written = b"".join(path.read_bytes() for path in [*data.rglob("*.aof"), *home.rglob("*.json*")])
    assert b"Yours is [secret]" in ever_written
    assert SECRET[:14] not in ever_written.decode(errors="replace") + caplog.text
