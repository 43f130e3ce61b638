"""A run's first calls: the opening call, and how conversations are dealt to accounts."""

import asyncio
from collections import Counter

import pytest

from tests.support.in_process import load, play
from tests.support.mock_provider import RawResponse
from tests.support.project import SECRET, config_for, suite_of
from tokenfloor.core.prompt import Prompt
from tokenfloor.metering import opening_call
from tokenfloor.metering.opening_call import OPENING_CALL, is_worth_opening, opening_prompt
from tokenfloor.planning.planner import plan_to_freeze

LIMITS = {"tokens_per_minute": 1_200_000, "burst_seconds": 0.5}
SYSTEM = "Keep to the rules. " * 300


@pytest.fixture
def counts_as_large(monkeypatch):
    monkeypatch.setattr(opening_call, "MIN_CALLS", 0)
    monkeypatch.setattr(opening_call, "MIN_BUCKETS", 0)


def four_keys_on_three_accounts(sandbox, monkeypatch):
    secrets = {"main": SECRET} | {name: f"sk-{name}-0123456789abcdef" for name in ("twin", "b", "c")}
    provider = sandbox(**LIMITS, latency_seconds=0.05, secrets=dict(zip(secrets.values(), "aabc", strict=True)))
    config = config_for(provider, key={"limits": LIMITS})
    for name, secret in secrets.items():
        monkeypatch.setenv(f"KEY_{name.upper()}", secret)
        config["keys"][name] = config["keys"]["main"] | {"env": f"KEY_{name.upper()}"}
    config["models"]["agent"]["key"] = list(secrets)
    return provider, config


async def test_conversations_are_dealt_by_account_and_not_by_key(redis_url, sandbox, monkeypatch):
    provider, config = four_keys_on_three_accounts(sandbox, monkeypatch)
    await play(redis_url, config, suite_of(24), workers=2)
    assert Counter(call.account for call in provider.books.calls) == {"a": 8, "b": 8, "c": 8}


@pytest.mark.usefixtures("counts_as_large")
async def test_each_key_gets_its_own_opening_call_which_warms_the_cache_and_is_billed(redis_url, sandbox, monkeypatch):
    provider, config = four_keys_on_three_accounts(sandbox, monkeypatch)
    run = await play(redis_url, config, suite_of(9, agent={"system": SYSTEM}), workers=2)
    opening = [row for row in run.ledger() if row.conversation == OPENING_CALL]
    assert sorted(row.key for row in opening) == ["b", "c", "main", "twin"]
    assert all(row.usage.cache_read_tokens for row in run.ledger() if row not in opening)
    assert (run.summary.conversations.passed, run.summary.usage.calls, provider.books.answered_twice) == (9, 13, 0)
    assert run.summary.usage.input_tokens == provider.books.usage.input_tokens


@pytest.mark.usefixtures("counts_as_large")
async def test_a_rejected_opening_call_holds_nothing_up(redis_url, sandbox):
    too_few = RawResponse(400, body={"error": {"message": "max_tokens or model output limit was reached"}})
    provider = sandbox(**LIMITS, intercept=lambda _, body: too_few if body["max_tokens"] == 16 else None)
    run = await asyncio.wait_for(play(redis_url, config_for(provider, key={"limits": LIMITS}), suite_of(5)), 9)
    assert run.summary.conversations.passed == 5
    assert [row.conversation for row in run.ledger() if row.status != "ok"] == [OPENING_CALL]


@pytest.mark.parametrize(
    ("scenarios", "limits", "worth"),
    [
        (60, {"tokens_per_minute": 30_000}, True),
        (6, {"tokens_per_minute": 3_000}, False),
        (60, {"tokens_per_minute": 30_000_000}, False),
        (60, {}, False),
    ],
)
def test_only_a_large_run_that_a_limit_binds_is_opened(sandbox, scenarios, limits, worth):
    config, suite = load(config_for(sandbox(), key={"limits": limits}), suite_of(scenarios, 10, {"system": SYSTEM}))
    assert is_worth_opening(plan_to_freeze(suite, config)) == worth


def test_an_opening_prompt_has_no_thinking_budget_and_no_prefix_that_cannot_be_cached():
    real = Prompt(SYSTEM, (), 9000, params={"thinking": {"type": "enabled", "budget_tokens": 4000}, "top_k": 5})
    assert opening_prompt(real, caches=True).params == {"top_k": 5}
    assert opening_prompt(real, caches=False).system == ""


@pytest.mark.usefixtures("counts_as_large")
@pytest.mark.slow
@pytest.mark.parametrize("readable", [True, False])
async def test_a_judge_that_answers_last_is_tried_on_a_first_turn_before_all_may_play(redis_url, sandbox, readable):
    garbled = None if readable else "Hmm."
    provider = sandbox(latency_seconds=0.2, respond=lambda body: garbled if body["model"] == "judge" else None)
    config = config_for(provider, key={"limits": {"tokens_per_minute": 10**9}})
    judge = {"model": "judge", "rubric": "5: kind. 1: rude.", "one_pass": True}
    run = await play(redis_url, config, suite_of(30, 8, judge=judge), workers=1)
    rows = sorted(run.ledger(), key=lambda row: row.at)
    opening, first_verdict = [place for place, row in enumerate(rows) if row.role == "judge"][:2]
    assert (rows[opening].conversation, rows[first_verdict].turn) == (OPENING_CALL, 8)
    begun = {row.conversation for row in rows[:first_verdict]} - {OPENING_CALL}
    assert len(begun) > 10 if readable else len(begun) == 10
