from decimal import Decimal

import pytest

from tests.providers.builders import ANTHROPIC, AZURE, GROQ, LOCAL, OPENAI, key, model, read_usage, streamed_usage
from tokenfloor.core.price import Price
from tokenfloor.core.usage import Usage
from tokenfloor.providers.prices import price_of


@pytest.mark.parametrize(
    ("on", "api", "counts"),
    [
        (
            OPENAI,
            "chat",
            {"prompt_tokens": 12000, "prompt_tokens_details": {"cached_tokens": 9000}, "completion_tokens": 500},
        ),
        (ANTHROPIC, "messages", {"input_tokens": 3000, "cache_read_input_tokens": 9000, "output_tokens": 500}),
    ],
)
def test_cached_tokens_are_charged_once_streamed_or_not(on, api, counts):
    price = price_of(on, model(price={"input": 2, "cache_read": 0.2, "output": 8}))
    assert (
        price.cost(read_usage(api, {"usage": counts}))
        == price.cost(streamed_usage(api, [{"usage": counts}]))
        == Decimal("0.0118")
    )


def test_anthropics_cache_writes_cost_more_even_when_the_config_is_silent():
    priced, usage = model(price={"input": 4, "output": 8}), Usage(input_tokens=10**6, cache_write_tokens=10**6)
    assert price_of(ANTHROPIC, priced).cost(usage) == 5
    assert price_of(OPENAI, priced).cost(usage) == 4


@pytest.mark.parametrize(
    ("on", "name"),
    [
        (ANTHROPIC, "claude-sonnet-4-5-turbo"),
        (ANTHROPIC, "claude-sonnet-4-55"),
        (OPENAI, "no-such-model"),
        (LOCAL, "gpt-4o"),
        (key("openai", "https://api.openai.com.example/v1", env="KEY"), "gpt-4o"),
    ],
)
def test_a_lookalike_has_no_price(on, name):
    assert price_of(on, model(name)) is None


@pytest.mark.parametrize(
    ("on", "name", "usd"),
    [
        (ANTHROPIC, "claude-haiku-4-5-20251001", "1"),
        (AZURE, "gpt-4o", "2.5"),
        (GROQ, "llama-3.3-70b-versatile", "0.59"),
    ],
)
def test_listed_prices(on, name, usd):
    assert price_of(on, model(name)).input == Decimal(usd)


@pytest.mark.parametrize(("tokens", "usd"), [(200_000, "0.615"), (200_001, "1.222506")])
def test_a_long_prompt_is_dearer_in_every_token(tokens, usd):
    stored = price_of(ANTHROPIC, model("claude-sonnet-4-5")).compact_json()
    assert Price.model_validate_json(stored).cost(Usage(input_tokens=tokens, output_tokens=1000)) == Decimal(usd)
