import shlex
from urllib.parse import quote_plus

import pytest

from tests.support.in_process import play
from tests.support.project import Project, config_for
from tests.workers.tools.rig import asking, live_calls, obeying, problems, replies, serving, shop_suite

LISBON, OSLO = {"city": "Lisbon"}, {"city": "Oslo"}
TRIP = [("fare", LISBON), ("bookings", {}), ("book", LISBON)], [("bookings", {}), ("book", OSLO)]


@pytest.fixture
def run(redis_url, sandbox, tmp_path):
    config, count = config_for(sandbox(respond=obeying)), iter(range(99))

    async def run(scenarios, tools=None, repeats=1, **cassettes):
        suite = shop_suite(tmp_path, scenarios, tools, cassettes=cassettes, repeats=repeats)
        return await play(redis_url, config, suite, run_id=f"run-{next(count)}", workers=min(2, repeats))

    return run


async def test_a_replayed_run_makes_no_live_call_and_pays_no_fee(run, tmp_path):
    scenarios = [asking("trip", *TRIP)]
    recorded = await run(scenarios, repeats=3, mode="record")
    assert len(live_calls(tmp_path)) == 15
    replayed = await run(scenarios, repeats=3)
    assert live_calls(tmp_path) == []
    assert replies(replayed) == replies(recorded)
    assert replies(replayed)["trip#2"][1] == '["Lisbon"] | booked Oslo'
    assert dict(replayed.summary.tools) == {"calls": 0, "replayed": 15, "cost_usd": 0}


async def test_a_cassette_takes_no_secret(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "Zq81LmT0/pXw4Rk77aBcD")
    scenarios = [asking("given", [("t", {"key": secret})]), asking("got", [("t", {})]), asking("plain", [("t", OSLO)])]
    with serving(lambda call: (200, call["arguments"] or {"link": f"?key={quote_plus(secret)}"})) as url:
        found = problems(await run(scenarios, [{"name": "t", "url": url}], mode="record"))
    assert [name for name, why in found.items() if "errored" in why and "SHOP_API_KEY" in why] == ["given", "got"]
    assert [file.stem for file in tmp_path.rglob("*.json")] == ["plain"]


async def test_only_what_is_missing_is_called_and_never_behind_a_write_that_was_not_made(run, tmp_path):
    await run([asking(name, [("fare", LISBON | {"trace": 1}), ("book", LISBON)]) for name in "ab"], mode="record")
    live_calls(tmp_path)
    more = asking("a", [("fare", OSLO), ("fare", LISBON | {"trace": 2}), ("book", LISBON)])
    blind = asking("b", [("book", LISBON), ("bookings", {})])
    topped_up = await run([more, blind], mode="record_missing", ignore=["trace"])
    assert [call["tool"] for call in live_calls(tmp_path)] == ["fare"]
    assert list(problems(topped_up)) == ["b"]
    assert "would not see the effect of book" in problems(topped_up)["b"]
    assert replies(await run([more], ignore={"fare": ["trace"]})) == replies(topped_up)


async def test_a_changed_signature_errors_and_a_changed_description_does_not(run, tmp_path):
    def book(**city):
        return [{"name": "book", "python": "shop:book", "parameters": {"properties": {"city": city}}}]

    scenarios = [asking("a", [("book", LISBON)])]
    await run(scenarios, book(type="string"), mode="record")
    live_calls(tmp_path)
    assert problems(await run(scenarios, book(type="string", description="Where to."))) == {}
    assert "a different signature" in problems(await run(scenarios, book(enum=["Lisbon"])))["a"]
    assert live_calls(tmp_path) == []


@pytest.mark.slow
def test_a_miss_lists_a_command_that_mends_it(redis_url, sandbox, tmp_path):
    scenarios = [asking("it's new; really", [("book", LISBON)]), asking("quiet", [])]
    config = config_for(sandbox(respond=obeying), redis_url=redis_url)
    with Project(tmp_path, config, shop_suite(tmp_path, scenarios, cassettes=None)) as project:
        missed = project.run()
        assert (missed.status, missed.json["conversations"]["errored"], live_calls(tmp_path)) == (3, 1, [])
        command = shlex.split(missed.json["notices"][0].partition("tools: ")[2])
        assert command == ["tokenfloor", "run", "suite.yaml", "--cassettes", "record", "--only=it's new; really"]
        recording = project.cli(*command[1:], "--workers", 1)
        assert (recording.status, len(live_calls(tmp_path))) == (0, 1)
        assert "1 live, 0 from cassettes" in recording.stdout
