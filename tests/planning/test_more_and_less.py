"""Properties of plans, on seeded random profiles and suites: which way each change may move the cost and the time."""

import random
from itertools import pairwise

import pytest
import yaml

from tests.planning import profiles
from tests.planning.suites import JUDGE, LOOK_UP, config_of, plan_of, small_suite
from tests.support.in_process import load
from tokenfloor.planning.pricing import price
from tokenfloor.planning.suite.workload import suite_workload

FIGURES = ("cost_usd", "floor_seconds", "wall_seconds")
PRICE = {"input": 3, "output": 15, "cache_read": 0.3}
CONTEXTS = ({}, {}, {"window": 3}, {"window_tokens": 2000}, {"summarise_after_tokens": 1500})


def random_profile(chance):
    def role():
        tokens = chance.randint(500, 9000)
        stated = {"instruction_tokens": chance.randrange(tokens)} if chance.random() < 0.3 else {}
        return {"input_tokens": tokens, "output_tokens": chance.randint(1, 600), "price": dict(PRICE), **stated}

    steps = [{"tool": "read", "repeat": chance.randint(1, 3)}]
    by_steps = {"output_tokens": 200, "price": dict(PRICE), "tools": {"read": {}}, "steps": steps}
    return {
        "name": "random",
        "scenarios": chance.randint(1, 300),
        "turns": chance.choice([1, 2, 7, 20]),
        "measured_at_turns": chance.choice([1, 2, 5, 12]),
        "provider": chance.choice(["openai", "anthropic", "azure"]),
        "limits": {"tokens_per_minute": chance.choice([30_000, 400_000])},
        "context": chance.choice(CONTEXTS),
        "roles": {"agent": chance.choice([role(), role(), by_steps]), "user": role(), "judge": role()},
    }


def random_suite(chance):
    agent = {
        "system": "Keep to the limit. " * chance.choice([5, 500]),
        "tools": chance.choice([[], [LOOK_UP]]),
        "context": chance.choice([{}, {}, {"window": 2}, {"summarise_after_tokens": 1000}]),
    }
    judge = JUDGE | chance.choice([{}, {"per_turn": False}, {"one_pass": True}, {"screen": {"model": "user"}}])
    suite = small_suite(3, agent=agent, judge=judge)
    for scenario in suite["scenarios"]:
        del scenario["turns"]
        scenario[chance.choice(["turns", "max_turns"])] = chance.randint(1, 7)
    config = config_of(provider=chance.choice(["openai", "anthropic"]), limits={"tokens_per_minute": 20_000})
    config["models"]["agent"]["cache"] = chance.random() < 0.7
    return load(config, suite)


def assert_never_falls(plans, what):
    for figure in FIGURES:
        found = [getattr(plan, figure) for plan in plans]
        assert all(a <= b for a, b in pairwise(found)), (what, figure, found)


@pytest.mark.parametrize("seed", range(25))
def test_profiles(seed):
    chance = random.Random(seed)
    profile = random_profile(chance)
    text = yaml.safe_dump(profile)
    cheapest_first = {
        "turns": (1, 2, 3, 13),
        "scenarios": (1, 2, 90),
        "repeats": (1, 2, 5),
        "limits.tokens_per_minute": (10**7, 100_001, 100_000, 9_000),
    }
    caller = chance.choice(["agent", "agent", "user", "judge"])
    most = profile["roles"][caller].get("input_tokens", 5000)
    cheapest_first[f"{caller}.cached_tokens"] = (most, chance.randrange(100, most), 100, 1, 0)

    for name, values in cheapest_first.items():
        assert_never_falls([price(profiles.workload_of(text, f"{name}={value}")) for value in values], name)


@pytest.mark.parametrize("seed", range(12))
def test_suites(seed):
    chance = random.Random(seed)
    config, suite = random_suite(chance)
    cheapest_first = {
        "turns": (1, 2, 3, 9),
        "scenarios": (1, 3, 50),
        "limits.tokens_per_minute": (10**7, 20_001, 20_000, 900),
        f"{chance.choice(['agent', 'agent', 'judge'])}.cache_hit_rate": (1, chance.uniform(0.1, 0.9), 0.01, 0),
    }

    for name, values in cheapest_first.items():
        assert_never_falls([price(suite_workload(suite, config, None, [f"{name}={value}"])) for value in values], name)
    repeated = [suite.model_copy(update={"repeats": count}) for count in (1, 2, 7)]
    assert_never_falls([price(suite_workload(each, config)) for each in repeated], "repeats")
    longer = [suite.model_copy(update={"scenarios": suite.scenarios[:count]}) for count in (1, 2, 3)]
    assert_never_falls([price(suite_workload(each, config)) for each in longer], "a scenario more")


def test_a_few_cached_tokens_lower_a_long_runs_cost():
    plain, cached = (profiles.plan_of(profiles.MEANS, "turns=30", f"agent.cached_tokens={n}") for n in (0, 100))

    assert float(plain.cost_usd - cached.cost_usd) == pytest.approx(
        plain.roles["agent"].calls * 100 * (3 - 0.3) / 10**6
    )


def test_a_cache_that_is_written_and_never_read_is_named():
    config = config_of(provider="anthropic", limits={"tokens_per_minute": 10_000})
    working, missing = (plan_of(small_suite(), f"agent.cache_hit_rate={rate}", config=config) for rate in (1, 0))

    assert working.notices == ()
    assert "Writing to the cache is planned to cost" in missing.notices[0]
