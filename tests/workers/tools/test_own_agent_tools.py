import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.in_process import play
from tests.support.project import config_for
from tests.workers.tools.rig import SHOP, asking, live_calls, obeying, problems, replies, serving
from tokenfloor import cassettes
from tokenfloor.spec.suite import load_suite

ROOT = Path(__file__).parents[3]
AGENT = """
import asyncio, inspect, json, sys, urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from shop import note
from tokenfloor import cassettes

class SoldOut(Exception):
    def __init__(self, city, seats):
        super().__init__(f"{city} has {seats} seats")

@dataclass
class Fare:
    price: int

@cassettes.recorded(read_only=True, ignore=["db"])
def fare(city, db=object()) -> Fare:
    note("fare")
    if city == "Rome":
        raise SoldOut(city, 0)
    return Fare(100 * len(city))

@cassettes.recorded
async def book(city):
    note("book")
    return f"{city} for {fare(city).price} in {cassettes.current().clock.year}"

@cassettes.recorded
def opaque():
    return object()

def on_a_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(fare, "Oslo").result()

async def use(name, arguments):
    try:
        value = globals()[name](**arguments)
        return repr(await value if inspect.isawaitable(value) else value)
    except Exception as error:
        return f"caught {type(error).__name__}: {error}"

async def reply(turn):
    ask = json.dumps({"model": turn.model, "messages": [{"role": "user", "content": "[]"}]}).encode()
    headers = {"Authorization": f"Bearer {turn.api_key}", "Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(f"{turn.base_url}/chat/completions", ask, headers)).close()
    return " | ".join([await use(*call) for call in json.loads(turn.messages[-1]["content"])])
"""
PROGRAM = """
import json, sys, urllib.parse, urllib.request
turn = json.load(sys.stdin)

def post(message):
    url = urllib.parse.urljoin(turn["base_url"], "/tokenfloor/cassette")
    request = urllib.request.Request(url, message.encode(), {"Authorization": "Bearer " + turn["api_key"]})
    return json.load(urllib.request.urlopen(request))

turn |= post('{"open": true}')
answer = post(turn["messages"][-1]["content"])
if answer["action"] == "call":
    post(json.dumps({"id": answer["id"], "result": "paid"}))
print(json.dumps(f"{answer['action']} {answer.get('result', '')}".strip()))
"""
LISBON = {"city": "Lisbon"}


@pytest.fixture
def run(redis_url, sandbox, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "mine.py").write_text(AGENT)
    config, count = config_for(sandbox(respond=obeying)), iter(range(99))

    async def run(scenarios, mode, **agent):
        suite = {"name": "own", "agent": {"model": "agent", **(agent or {"python": "mine:reply"})}}
        suite |= {"scenarios": scenarios, "folder": str(tmp_path), "clock": "2026-03-03T09:00:00Z"}
        return await play(redis_url, config, suite | {"cassettes": {"mode": mode}}, run_id=f"run-{next(count)}")

    return run


async def test_a_replayed_own_agent_makes_no_live_call_even_when_it_swallows_a_miss(run, tmp_path):
    trip = asking("trip", [("fare", LISBON), ("fare", {"city": "Rome"})], [("book", LISBON)])
    threaded = asking("threaded", [("on_a_thread", {})])
    recorded = await run([trip, threaded, asking("opaque", [("opaque", {})])], "record")
    expected = {
        "trip": ["Fare(price=600) | caught SoldOut: Rome has 0 seats", "'Lisbon for 600 in 2026'"],
        "threaded": ["Fare(price=400)"],
    }
    assert (replies(recorded), len(live_calls(tmp_path))) == (expected, 5)
    assert "cannot be played back" in problems(recorded)["opaque"]

    replayed = await run([trip, threaded, asking("new", [("book", LISBON)])], "replay")
    assert (replies(replayed), live_calls(tmp_path)) == (expected, [])
    assert problems(replayed).keys() == {"new"}
    assert problems(replayed)["new"].startswith("errored") and "is not recorded" in problems(replayed)["new"]
    assert any(notice.endswith("--cassettes record --only=new") for notice in replayed.summary.notices)


async def test_an_agent_behind_an_address_replays_too_and_cannot_go_live_by_mistake(run, monkeypatch):
    monkeypatch.setattr(cassettes, "_on_cassettes", False)
    made, heard = [], []

    @cassettes.recorded
    def refund(order):
        made.append(order)
        return {"refund": len(made)}

    def answer(turn):
        with cassettes.during(turn):
            return 200, json.dumps(refund(turn["data"]["order"]))

    def forgetful(turn):
        heard.append(turn)
        return 200, "Hello."

    scenarios, budget = [asking("a", [], data={"order": "A1"})], {"input_tokens": 1, "output_tokens": 1}
    with serving(answer) as url, serving(forgetful) as other:
        runs = [await run(scenarios, mode, url=url, budget=budget) for mode in ("record", "replay", "live")]
        unopened = await run(scenarios, "replay", url=other, budget=budget)
    assert [replies(run)["a"] for run in runs] == [['{"refund": 1}'], ['{"refund": 1}'], ['{"refund": 2}']]
    assert problems(unopened)["a"].startswith("errored") and "cassettes.during(turn)" in problems(unopened)["a"]
    assert [turn.keys() & {"messages", "data"} for turn in heard] == [set()]
    with pytest.raises(cassettes.NoConversation):  # as on a thread that was not given the turn
        refund("A1")
    assert made == ["A1", "A1"]


async def test_a_program_uses_the_route_and_a_message_that_cannot_be_read_errors_it(run, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-S", "program.py"]
    good, bad = (asking(name, {"tool": "pay", field: {}}) for name, field in (("good", "arguments"), ("bad", "args")))
    recorded = await run([good, bad], "record", command=command)
    assert (replies(recorded), list(problems(recorded))) == ({"good": ["call"]}, ["bad"])
    assert replies(await run([good], "replay", command=command)) == {"good": ["replay paid"]}


def test_outside_a_run_the_decorator_only_calls_and_imports_nothing_heavy():
    code = (
        "import sys; from tokenfloor.cassettes import recorded; thing = object();"
        "assert recorded(lambda x: x)(thing) is thing;"
        "print([name for name in ('pydantic', 'aiohttp', 'asyncio', 'urllib.request') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


async def test_the_example_records_and_replays(redis_url, sandbox, tmp_path):
    example = load_suite(ROOT / "config/tools/suite.yaml").model_dump(mode="json", exclude_defaults=True)
    calls = [("search_flights", LISBON | {"day": "2026-03-04"}), ("baggage_allowance", {"cabin": "economy"})]
    example |= {"scenarios": [asking("a", calls)], "agent": example["agent"] | {"model": "agent"}}
    config = config_for(sandbox(respond=obeying))
    for mode, live in (("record", 1), ("replay", 0)):
        example["cassettes"] |= {"folder": str(tmp_path), "mode": mode}
        run = await play(redis_url, config, example, run_id=mode)
        assert replies(run) == {"a": ['[{"flight": "LIS-2026-03-04", "price": 610}] | {"kilos": 23}']}
        assert run.summary.tools.calls == live
