"""Small suites to plan, and a stand-in agent whose replies are of one size."""

import zlib
from types import SimpleNamespace

from tests.support.in_process import load
from tests.support.mock_provider import Answer
from tests.support.project import config_for, suite_of
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.planner import workload_of
from tokenfloor.sandbox.request import read_request

NEVER_CALLED = SimpleNamespace(url="http://127.0.0.1:9")
LOOK_UP = {"name": "look_up", "description": "Finds a fare.", "result": {"fares": list(range(100, 140))}}
JUDGE = {"model": "judge", "rubric": "5: helps. 1: does not."}


def config_of(sandbox=NEVER_CALLED, provider="openai", **key):
    config = config_for(sandbox, provider, key)
    config["models"]["agent"]["price"]["cache_write"] = 2.5
    return config


def small_suite(scenarios=4, turns=3, agent=None, **fields):
    cases = [
        {"id": f"trip-{n}", "goal": f"Book trip {n}.", "turns": turns, "script": {1: f"This is about trip {n}."}}
        for n in range(scenarios)
    ]
    agent = {"system": "Keep to the traveller's limit. " * 160, "tools": [LOOK_UP], "max_tokens": 400, **(agent or {})}
    return suite_of(cases, agent=agent, **{"user": {"model": "user"}, "judge": JUDGE} | fields)


def plan_of(suite, *overrides, config=None):
    config, suite = load(config or config_of(limits={"tokens_per_minute": 10_000}), suite)
    return whole_plan(workload_of(suite, config, overrides), suite.costs)


def assumed(plan, name):
    return next(assumption for assumption in plan.assumptions if assumption.name == name)


def respond(body):
    """One tool call and one long reply a turn. No two conversations say the same."""
    request = read_request(body)
    mark = f"{zlib.crc32(repr(request.messages).encode()):010}"
    if request.model == "user":
        return f"And what about fare {mark}, on another day?"
    if request.model != "agent":
        return None
    if request.messages[-1].role == "user":
        return Answer("Let me look.", [("look_up", {})])
    return f"Fare {mark}. " + "It has a bag and a seat by the window. " * 30
