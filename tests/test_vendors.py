"""Which vendor a key belongs to, and what follows from its record."""

import re
from decimal import Decimal
from pathlib import Path
from typing import get_args

import anthropic.types
import openai.types.shared.chat_model
import pytest
from anthropic._data.deprecated_models import DEPRECATED_MODELS

from tests.providers.builders import LOCAL, key
from tests.support.in_process import load
from tests.support.project import suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.limits import LimitReading
from tokenfloor.core.price import Price
from tokenfloor.core.usage import Usage
from tokenfloor.providers.headers import read_limits
from tokenfloor.providers.prices import read_price_modifiers
from tokenfloor.vendors import COMPATIBLE, vendor_of

ROOT = Path(__file__).parents[1]
PRICE = Price(input=2, output=10, cache_read=1)
USAGE = Usage(input_tokens=1000, output_tokens=100)  # $0.003


@pytest.mark.parametrize(
    ("provider", "url", "name", "api"),
    [
        ("openai", "https://api.openai.com/v1", "OpenAI", "responses"),
        ("openai", "https://r.openai.azure.com/openai/v1", "Azure", "responses"),
        ("azure", "https://r.openai.azure.com", "Azure", "responses"),
        ("azure", "https://r.openai.azure.com/openai/deployments/d", "Azure", "chat"),
        ("azure", "https://r.services.ai.azure.com/models", "Azure", "chat"),
        ("azure", "https://gateway.example/openai/v1", "Azure", "chat"),
        ("anthropic", "https://gateway.example", "Anthropic", "messages"),
        ("openai", "https://api.mistral.ai/v1", "Mistral", "chat"),
        ("openai", "https://notopenrouter.ai/v1", COMPATIBLE.name, "chat"),
    ],
)
def test_a_keys_vendor_and_its_default_api(provider, url, name, api):
    vendor = vendor_of(key(provider, url, env="KEY"))
    assert (vendor.name, vendor.default_api) == (name, api)


@pytest.mark.parametrize(
    ("headers", "reading"),
    [
        ({"x-ratelimit-limit-req-minute": "100"}, LimitReading("requests", limit=100, coarseness=1)),
        ({"x-ratelimit-limit-tokens-day": "900"}, LimitReading("tokens", "day", limit=900, coarseness=1)),
        ({"anthropic-ratelimit-requests-limit": "50"}, LimitReading("requests", limit=50, coarseness=1)),
        (
            {"x-ratelimit-limit-requests": "10", "x-ratelimit-renewalperiod-requests": "10"},
            LimitReading("requests", limit=60, coarseness=1),
        ),
    ],
)
def test_behind_a_proxy_the_reply_shows_whose_headers_they_are(headers, reading):
    assert read_limits(LOCAL, headers, 60).readings == (reading,)


@pytest.mark.parametrize(
    ("counts", "cost"),
    [
        ({"cost": 0.5}, "0.5"),
        ({"cost": {"total_cost": 0.25}}, "0.25"),
        ({"cost_in_usd_ticks": 6_306_000}, "0.0006306"),
        ({"cost": 0, "is_byok": False}, "0"),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, "0.21"),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 0}, None),
        ({"cost": 0}, None),
        ({"cost": -1}, None),
        ({"cost": True}, None),
        ({"cost": 1e300}, None),
    ],
)
def test_a_cost_that_the_reply_states_is_the_bill(counts, cost):
    terms = read_price_modifiers({"usage": counts})
    assert terms.bill(None, USAGE).cost == (cost and Decimal(cost))
    assert terms.bill(PRICE, USAGE).cost == Decimal(cost or "0.003")


def test_what_the_cache_saved_beside_a_stated_cost_is_known_only_with_a_price():
    terms, usage = read_price_modifiers({"usage": {"cost": 0.5}}), Usage(input_tokens=1000, cache_read_tokens=1000)
    assert (terms.bill(PRICE, usage).uncached_cost, terms.bill(None, usage).uncached_cost) == (Decimal("0.501"), None)


@pytest.mark.parametrize(
    ("category", "content", "billed"),
    [
        (None, [], False),
        ("cyber", [], False),
        ("cyber", [{"type": "text", "text": "First,"}], True),
        ("bio", [], True),
        ("reasoning_extraction", [], True),
        ("one_that_is_new", [], True),
    ],
)
def test_a_refusal_is_billed_by_its_category(category, content, billed):
    terms = read_price_modifiers({"stop_reason": "refusal", "stop_details": {"category": category}, "content": content})
    assert terms.bill(PRICE, Usage(input_tokens=1000)).cost == Decimal("0.002" if billed else 0)


def test_flex_is_half_price_where_that_is_known_and_flagged_elsewhere():
    terms = read_price_modifiers({"service_tier": "flex"})
    known, unknown = terms.bill(PRICE, USAGE, Decimal("0.5")), terms.bill(PRICE, USAGE)
    assert (known.cost, known.unpriced) == (Decimal("0.0015"), ())
    assert (unknown.cost, unknown.unpriced) == (Decimal("0.003"), ("the service tier 'flex'",))


def test_an_advisors_tokens_are_flagged_as_priced_by_the_wrong_model():
    terms = read_price_modifiers(
        {"model": "small", "usage": {"iterations": [{"type": "advisor_message", "model": "large"}]}}
    )
    assert "another model" in terms.bill(PRICE, USAGE).unpriced[0]


def test_a_long_tool_name_is_refused_on_loading_only_where_the_vendor_would_refuse_it():
    def loading(provider, length):
        config = {"keys": {"k": {"provider": provider, "env": "K"}}, "models": {"agent": {"key": "k", "name": "m"}}}
        return load(config, suite_of(agent={"tools": [{"name": "t" * length, "result": "x"}]}))[1]

    assert loading("openai", 64) and loading("anthropic", 65)
    with pytest.raises(InputError, match=r"suite.yaml: .* has 65 characters, and OpenAI .* at most 64"):
        loading("openai", 65)


def test_the_starter_and_the_examples_name_models_that_the_sdks_call_current():
    chat_models = openai.types.shared.chat_model
    _, heading, notes = Path(chat_models.__file__).read_text("utf-8").partition("Deprecated values:")
    assert heading, "the openai package no longer lists its deprecations there"
    listed = {*get_args(chat_models.ChatModel), *get_args(get_args(anthropic.types.Model)[0])}
    current = listed - set(re.findall(r'"([\w.-]+)"', notes)) - set(DEPRECATED_MODELS)

    folders = (ROOT / name for name in ("config", "docs", "deploy", "runner/tokenfloor/spec/starter_files"))
    files = [ROOT / "README.md", *(f for folder in folders for f in folder.rglob("*") if f.suffix in (".md", ".yaml"))]
    setting = re.compile(r"""\b(?:name|model)["']?\s*[:=]\s*["']?((?:gpt|claude)-[\w.-]*\w|o\d[\w-]*)""")
    named = {(file.name, name) for file in files for name in setting.findall(file.read_text("utf-8"))}
    assert named
    assert not [(file, name) for file, name in named if name not in current]
