"""The flex tier: its price, and a call that finds it short of capacity."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.planning.suites import small_suite
from tests.support.in_process import load, play, playing
from tests.support.mock_provider import RawResponse
from tests.support.project import PRICE, config_for, suite_of
from tokenfloor.core.errors import CallFailed
from tokenfloor.metering import flex
from tokenfloor.planning.levers import levers
from tokenfloor.planning.planner import workload_of
from tokenfloor.planning.pricing import price

FULL = {"error": {"message": "Resource Unavailable", "code": "resource_unavailable"}}


async def test_a_full_tier_pauses_nobody_and_uses_up_no_retries(sandbox, redis_url, monkeypatch):
    monkeypatch.setattr(flex, "_FIRST_BACKOFF_SECONDS", 0)
    refusals = [RawResponse(429, body=FULL)] * 60
    provider = sandbox(intercept=lambda _, body: refusals.pop() if refusals else None)
    config = config_for(provider)
    config["models"]["agent"]["flex"] = True
    async with playing(redis_url, config, suite_of(6)) as run:
        await run.ended()
        assert not (await run.store.totals())["paused_ms"]
    summary = run.archive.summary
    assert (summary.conversations.passed, summary.attempts.refused) == (6, 60)


async def test_a_call_falls_back_to_the_usual_tier(sandbox, redis_url):
    provider = sandbox(
        intercept=lambda _, body: RawResponse(429, body=FULL) if body.get("service_tier") == "flex" else None
    )
    config = config_for(provider)
    config["models"]["agent"] |= {"flex": True, "flex_fallback_seconds": 0}
    archive = await play(redis_url, config, suite_of(1, 2))
    assert [row.status for row in archive.ledger()] == ["refused", "ok", "refused", "ok"]


def test_a_call_gives_up_after_a_quarter_of_an_hour(monkeypatch):
    route, wait = SimpleNamespace(model=SimpleNamespace(flex_fallback_seconds=None)), flex.FlexWait()
    assert wait.after_refusal(route, "full", 7) == 7
    monkeypatch.setattr(flex, "MAX_WAIT_SECONDS", -1)
    with pytest.raises(CallFailed, match="flex_fallback_seconds"):
        wait.after_refusal(route, "full", None)


def test_the_plan_and_the_lever_halve_the_price():
    def plan_and_lever(**settings):
        models = {
            role: {"key": "main", "name": role, "price": dict(PRICE), **settings} for role in ("agent", "user", "judge")
        }
        config, suite = load(
            {"keys": {"main": {"provider": "openai", "env": "SANDBOX_KEY"}}, "models": models}, small_suite()
        )
        workload = workload_of(suite, config)
        plan = price(workload)
        return plan.cost_usd, next((each.cost_usd for each in levers(workload, plan) if each.name == "flex"), None)

    usual, lever = plan_and_lever()
    assert plan_and_lever(flex=True) == (lever, None)
    assert lever == pytest.approx(usual / 2, abs=Decimal("0.0001"))
