"""Real captured responses give the right usage, cost and decision."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.providers.builders import ANTHROPIC, AZURE, OPENAI, model, read_usage, streamed_usage
from tokenfloor.core.limits import LimitReading
from tokenfloor.core.usage import Usage
from tokenfloor.providers.errors import classify_error
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.prices import price_of

RECORDED = Path(__file__).parents[3] / "shared" / "data" / "recorded"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="the recordings in ../shared/data are absent")


def responses(name):
    return json.loads((RECORDED / f"{name}.json").read_text())["responses"]


def streamed(api, body):
    return streamed_usage(api, [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: {")])


def decision(key, name):
    (response,) = responses(name)
    return classify_error(key, response["status"], response["headers"], response["body"].encode())


def costs(key, name, usages):
    return [price_of(key, model(name)).cost(usage) for usage in usages]


def limits(key, name):
    readings = read_limits(key, responses(name)[0]["headers"], 60).readings
    return {r.dimension: (r.period, r.limit, r.remaining, r.coarseness) for r in readings}


def test_openai_cache():
    usages = [read_usage("chat", json.loads(r["body"])) for r in responses("openai-cache")]
    assert [(u.input_tokens, u.cache_read_tokens, u.output_tokens) for u in usages] == [
        (1149, 0, 315),
        (1149, 1024, 353),
        (1149, 0, 297),
        (1149, 0, 339),
    ]
    assert costs(OPENAI, "gpt-4o-mini-2024-07-18", usages[:2]) == [Decimal("0.00036135"), Decimal("0.00030735")]
    assert limits(OPENAI, "openai-cache") == {
        "requests": ("minute", 30000, 29999, 1),
        "tokens": ("minute", 150000000, 149998386, 1),
    }


def test_openai_responses_cache():
    usages = [read_usage("responses", json.loads(r["body"])) for r in responses("openai-responses-cache")]
    assert usages == [Usage(input_tokens=6165, cache_read_tokens=read, output_tokens=5) for read in (0, 6016)]
    assert costs(OPENAI, "gpt-5.2-2025-12-11", usages) == [Decimal("0.01085875"), Decimal("0.00138355")]
    assert limits(OPENAI, "openai-responses-cache")["requests"] == ("minute", 5000, 4999, 1)


def test_anthropic_cache_stream():
    usages = [streamed("messages", r["body"]) for r in responses("anthropic-cache-stream")]
    assert usages == [
        Usage(input_tokens=1169, cache_write_tokens=1165, output_tokens=201),
        Usage(input_tokens=1169, cache_read_tokens=1165, output_tokens=221),
    ]
    assert costs(ANTHROPIC, "claude-3-5-sonnet-20240620", usages) == [Decimal("0.00739575"), Decimal("0.0036765")]
    assert limits(ANTHROPIC, "anthropic-cache-stream") == {
        "requests": ("minute", 4000, 3999, 1),
        "input_tokens": ("minute", 400000, 399000, 500),
        "output_tokens": ("minute", 80000, 79000, 500),
    }


def test_a_stream_without_usage_is_unknown_and_not_free():
    assert streamed("chat", responses("openai-stream-no-usage")[0]["body"]) is None


def test_openai_too_large():
    refusal = decision(OPENAI, "openai-too-large")
    assert (refusal.action, refusal.reading) == ("fail", LimitReading("tokens", limit=2000000))
    assert "Limit 2000000, Requested 2500013" in refusal.reason


def test_anthropic_too_large():
    refusal = decision(ANTHROPIC, "anthropic-too-large")
    assert (refusal.action, refusal.reading) == ("fail", LimitReading("input_tokens", limit=450000))


def test_azure_retry_after_ms_zero():
    refusal = decision(AZURE, "azure-retry-after-ms-zero")
    assert (refusal.action, refusal.retry_after_seconds) == ("wait", 1)
