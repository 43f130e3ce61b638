"""A plan charges the cap that the run will come to."""

import pytest

from tests.planning.suites import config_of, small_suite
from tests.support.in_process import load
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.planner import workload_of


@pytest.mark.parametrize(("output", "cap"), [(200, 1024), (3000, 4096)])
def test_an_unstated_cap_is_planned_as_the_one_that_holds_the_replies(output, cap):
    def floor(max_tokens):
        config = config_of(limits={"tokens_per_minute": 10_000})
        config, suite = load(config, small_suite(2, 1, {"system": "Help.", "tools": [], "max_tokens": max_tokens}))
        return whole_plan(workload_of(suite, config, [f"agent.output_tokens={output}"]), suite.costs).floor_seconds

    assert floor(None) == floor(cap) < floor(2 * cap)
