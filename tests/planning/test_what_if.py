import pytest

from tests.planning.suites import config_of, plan_of, small_suite
from tests.support.in_process import load
from tests.support.project import Project
from tokenfloor.cli.commands.keys import what_if
from tokenfloor.core.errors import InputError
from tokenfloor.planning.what_if import what_if_for_suite

SUITE = small_suite(20, 8)
LIMITS = {"tokens_per_minute": 100_000, "requests_per_minute": 500}


def answer_for(config, minutes=None):
    config, suite = load(config, SUITE)
    return what_if_for_suite(suite, config, minutes)


def floors(answer):
    """As parts of the floor as it is."""
    return {
        each.name: round(each.floor_seconds / answer.alternatives[0].floor_seconds, 3) for each in answer.alternatives
    }


def test_a_separate_key_helps_beside_one_that_nothing_else_uses():
    answer = answer_for(config_of(limits=LIMITS))

    assert floors(answer) == {"now": 1, "separate_key": 1, "both_keys": 0.5, "limit_x2": 0.5, "limit_x5": 0.2}
    assert not answer.shared


def test_a_separate_key_is_not_held_to_a_share():
    answer = answer_for(config_of(limits=LIMITS, hold_to={"tokens_per_minute": 25_000}))

    assert (answer.shared, floors(answer)["separate_key"], floors(answer)["both_keys"]) == (True, 0.25, 0.2)


def test_caching_saves_time_where_cache_reads_are_free():
    config = config_of(provider="anthropic", limits={"input_tokens_per_minute": 100_000})
    for model in config["models"].values():
        model["cache"] = False

    assert floors(answer_for(config))["caching"] < 0.4


@pytest.mark.parametrize(("provider", "limits"), [("openai", LIMITS), ("openai", {}), ("anthropic", {}), ("azure", {})])
def test_the_needed_allowance_finishes_in_time_and_a_little_less_does_not(provider, limits):
    answer = answer_for(config_of(provider=provider, limits=limits), minutes=5)

    def wall(need, part):
        limits = {name: int(limit * part) for name, limit in need.limits["main"].items()}
        return plan_of(SUITE, config=config_of(provider=provider, limits=limits)).wall_seconds

    assert wall(answer.wanted, 1) <= 300 < wall(answer.wanted, 0.97)
    assert wall(answer.enough, 100) == pytest.approx(wall(answer.enough, 1), abs=0.01)
    assert wall(answer.enough, 0.97) > answer.enough.wall_seconds


@pytest.mark.parametrize(
    ("name", "minutes", "complaint"),
    [("nightly", None, "neither a suite's file nor a run"), ("no/such.yaml", None, "such.yaml"), ("x", 0, "--minutes")],
)
def test_bad_input_is_named(tmp_path, name, minutes, complaint):
    Project(tmp_path, config_of())
    with pytest.raises(InputError, match=complaint):
        what_if(name, minutes, tmp_path / "tokenfloor.yaml")
