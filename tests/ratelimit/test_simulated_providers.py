"""The rate limiter against providers that enforce, charge and report their limits in many ways."""

import asyncio
import random

import pytest

from tests.ratelimit.simulation import Traits, simulate
from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tokenfloor.reports.wording import limit_as_config

BY_THE_SECOND = Traits(requests=600, by_the_second=True, tokens=10**8)
FIVE_AT_ONCE = Traits(at_once=5, tokens=10**7)


def random_traits(seed):
    chance = random.Random(seed)
    shape = chance.choice(["bucket", "bucket", "fixed", "sliding"])
    return Traits(
        shape=shape,
        rule=chance.choice(["max", "sum", "usage", "late", "bytes"]),
        # With no reset header a fixed window is paced as a sliding one, and its charging rule may not be found.
        headers=chance.choice(["full", "full", "full" if shape == "fixed" else "no reset"]),
        header_age=chance.choice([0, 0, 2, 5]),
        header_noise=chance.choice([0, 0, 0.1, 0.25]),
    )


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 16))])
@on_a_skipping_clock
async def test_the_floor_is_true_and_held_on_a_random_provider(redis_url, seed):
    traits = random_traits(seed)
    result = await simulate(redis_url, traits, seed)
    assert result.floor_told_over_true == pytest.approx(1, abs=0.05)
    assert not any(allowance.other_traffic for allowance in result.allowances)
    # Finding things out is paid for once, and so is the last window, which the run only begins.
    assert result.seconds - result.provider.bound_seconds < (25 if traits.shape == "bucket" else 150)
    assert result.provider.refused <= (8 if traits.shape == "bucket" else 25)


@on_a_skipping_clock
async def test_production_is_served_and_is_not_in_the_floor(redis_url):
    result = await simulate(redis_url, Traits(others=0.4), calls=150)
    assert result.allowances[0].other_traffic and result.allowances[0].charging_rule is None
    assert result.floor_told_over_true == pytest.approx(1, abs=0.001)
    assert result.provider.refused + result.provider.others_refused <= 1  # before a header has shown the traffic


@pytest.mark.parametrize(
    ("traits", "line", "stated"),
    [
        (BY_THE_SECOND, "requests_per_minute: 600, request_burst_seconds: 1", {"request_burst_seconds": 1}),
        (FIVE_AT_ONCE, "max_in_flight: 5", {"max_in_flight": 5}),
        (Traits(shape="sliding", headers="none"), "tokens_per_minute: 100000, window: sliding", {"window": "sliding"}),
    ],
)
@on_a_skipping_clock
async def test_a_limit_that_only_429s_show_is_named_kept_and_can_be_stated(redis_url, traits, line, stated):
    first = await simulate(redis_url, traits, calls=100, conversations=24)
    assert limit_as_config(first.allowances[0]) == f"keys.main.limits: {{{line}}}"
    assert 0 < first.provider.refused <= 16

    await asyncio.sleep(3_600)
    later = await simulate(redis_url, traits, calls=60, conversations=24)
    assert later.provider.refused <= (traits is FIVE_AT_ONCE)  # one try of a higher limit

    elsewhere = await simulate(redis_url, traits, calls=60, conversations=24, limits=stated, secret="OTHER_KEY")
    assert elsewhere.provider.refused == 0


@on_a_skipping_clock
async def test_calls_at_once_are_found_when_the_429s_do_not_say_why(redis_url):
    result = await simulate(redis_url, Traits(at_once=5, tokens=10**7, explains=False), calls=150)
    assert (result.allowances[0].meter, result.allowances[0].limit) == ("in_flight", 5)
    assert result.provider.refused <= 20
