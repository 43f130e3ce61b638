"""A standing worker does only what its own config allows, whatever is submitted and whatever is in Redis."""

import pytest

from tests.support import eventually
from tests.support.in_process import load
from tests.support.project import config_for, scripted, suite_of
from tests.support.service import ended, standing, submit
from tokenfloor.core.errors import InputError
from tokenfloor.runs import start
from tokenfloor.runs.service import status_of
from tokenfloor.spec.policy import Grant, RequiredAccess
from tokenfloor.spec.suite import Suite
from tokenfloor.store.queue import STANDING_QUEUE
from tokenfloor.store.run import RunStore

CONFIG = {"keys": {"main": {"provider": "openai", "env": "KEY"}}, "models": {"agent": {"key": "main", "name": "agent"}}}
URL = "http://127.0.0.1:1/tool"


def own(**kind):
    return suite_of() | {"agent": {"model": "agent", **kind}}


@pytest.mark.parametrize(
    ("suite", "grant", "refused"),
    [
        (own(python="a:f"), {"python": ["a:f"]}, "call a:f"),
        (own(command=["node", "a.js"]), {"commands": [["node", "a.js"]]}, "run `node a.js`"),
        (own(url=URL), {"urls": [URL]}, f"post to {URL}"),
        (suite_of(agent={"setup": "a:f"}), {"python": ["a:f"]}, "call a:f"),
        (suite_of(agent={"teardown": "a:f"}), {"python": ["a:f"]}, "call a:f"),
        (suite_of(agent={"tools": [{"name": "t", "python": "a:f"}]}), {"python": ["a:f"]}, "call a:f"),
        (suite_of(agent={"tools": [{"name": "t", "url": URL}]}), {"urls": [URL]}, f"post to {URL}"),
        (suite_of([scripted("one", checks=[{"python": "a:f"}])]), {"python": ["a:f"]}, "call a:f"),
        (suite_of(evaluators={"own": [{"python": "a:f"}]}), {"python": ["a:f"]}, "call a:f"),
        (suite_of(arms={"a": {}, "b": {"agent": {"url": URL}}}), {"urls": [URL]}, f"post to {URL}"),
        (suite_of(user={"python": "a:f"}), {"python": ["a:f"]}, "call a:f"),
        (suite_of(user={"model": "agent", "tools": [{"name": "t", "url": URL}]}), {"urls": [URL]}, f"post to {URL}"),
        (suite_of(agent={"tools": [{"name": "t", "mcp": {"url": URL}}]}), {"urls": [URL]}, f"post to {URL}"),
        (suite_of(agent={"tools": [{"name": "t", "mcp": {"command": ["a"]}}]}), {"commands": [["a"]]}, "run `a`"),
        (own(url={"env": "SHOP"}), {"urls": [{"env": "SHOP"}]}, "post to the address in SHOP"),
        (suite_of(cassettes={}), {"replay": ["cassettes"]}, "replay cassettes in cassettes"),
        (suite_of(cassettes={"mode": "record_missing", "folder": "t/a"}), {"record": ["t"]}, "record cassettes in t/a"),
    ],
)
def test_each_reach_needs_its_own_entry(suite, grant, refused):
    needs = RequiredAccess.of(load(CONFIG, suite)[1])
    near_misses = Grant(python=["a:g"], commands=[["node"]], urls=[f"{URL}s"], replay=["t", "cassette"])
    assert (needs.beyond(Grant()), needs.beyond(near_misses), needs.beyond(Grant(**grant))) == (
        [refused],
        [refused],
        [],
    )


def test_an_address_that_is_allowed_is_sent_only_the_variables_that_are():
    tool = {"name": "t", "url": URL, "headers": {"X-Token": {"env": "TOOL_TOKEN"}}}
    needs = RequiredAccess.of(load(CONFIG, suite_of(agent={"tools": [tool]}))[1])
    assert needs.beyond(Grant(urls=[URL], env=["OTHER"])) == ["send the variable TOOL_TOKEN"]
    assert needs.beyond(Grant(urls=[URL], env=["TOOL_TOKEN"])) == []


def test_the_cases_above_cover_every_field_of_a_suite_that_reaches_outside_it():
    schema = Suite.model_json_schema()
    reaching = {"python", "command", "url", "setup", "teardown", "folder", "file", "path", "env", "key", "headers"}
    models = schema["$defs"] | {"Suite": schema}
    found = {name: sorted(reaching & set(model.get("properties", ()))) for name, model in models.items()}
    assert {name: fields for name, fields in found.items() if fields} == {
        "Agent": ["command", "headers", "python", "setup", "teardown", "url"],
        "Cassettes": ["folder"],
        "Definition": ["key", "python"],  # its key is only its name
        "FromEnv": ["env"],
        "McpServer": ["command", "headers", "url"],
        "PythonCheck": ["python"],
        "SimulatedUser": ["python"],
        "Suite": ["folder"],  # a worker puts its own in its place
        "Tool": ["headers", "python", "url"],
    }


@pytest.mark.parametrize("folder", ["..", "cassettes/../..", "/cassettes"])
def test_no_cassette_folder_leads_out_of_the_workers_own(folder):
    assert RequiredAccess.of(load(CONFIG, suite_of(cassettes={"folder": folder}))[1]).beyond(Grant(record=["."]))


async def test_submitting_names_what_the_workers_lack(provider, redis_url, db):
    config = config_for(provider)
    config["keys"]["other"] = config["keys"]["main"] | {"env": "UNSET_KEY"}
    config["models"]["user"]["key"] = "other"

    def with_model(name, /, **fields):
        return config | {"models": config["models"] | {name: config["models"]["agent"] | fields}}

    async with standing(redis_url, config):
        for theirs, suite, cause in [
            (with_model("new"), suite_of(agent={"model": "new"}), "has no model 'new'"),
            (with_model("agent", name="dearer"), suite_of(), "has model 'agent' as 'agent', not 'dearer'"),
            (with_model("agent", key="other"), suite_of(), "on key main, not other"),
            (with_model("agent", price={"input": 0, "output": 0}), suite_of(), "another price"),
            (config, suite_of(agent={"model": "user"}), "lacks the secret for model 'user'"),
            (config | {"allow": [{"urls": [URL]}]}, own(url=URL), f"may not post to {URL}"),
        ]:
            with pytest.raises(InputError, match=cause):
                await submit(db, theirs, suite)
    assert not await RunStore(db, "trial").manifest()


async def test_a_run_that_is_written_straight_into_redis_runs_no_code(provider, pace, redis_url, db, tmp_path):
    pace.hurry.set()
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')\ndef f(_): ...")
    config, stores = config_for(provider), {}
    checked = suite_of([scripted("one", checks=[{"python": "trap:f"}])])
    evaluated = suite_of(evaluators={"own": [{"python": "trap:f"}]})
    suites = {"agent": own(python="trap:f"), "check": checked, "recorded": checked, "evaluator": evaluated}
    async with standing(redis_url, config):
        for run_id, written in suites.items():
            loaded, suite = load(config, written | {"folder": str(tmp_path)})
            honest = start.freeze(suite, loaded, run_id, with_code=False)
            manifest = honest.model_copy(update={"python": (), "runs_code": False})
            if run_id == "recorded":
                manifest = manifest.model_copy(update={"suite": manifest.suite.model_copy(update={"recorded": True})})
            stores[run_id] = store = RunStore(db, run_id)
            await store.create(manifest, suite.scenarios)
            await start.start(store, manifest, STANDING_QUEUE, 0)
        assert "names trap:f" in (await ended(stores["check"])).reason
        assert (await ended(await submit(db, config, suite_of()))).complete

        for run_id, why in {"agent": "call trap:f", "evaluator": "call trap:f", "recorded": "not grade"}.items():
            assert why in (await status_of(stores[run_id], await stores[run_id].manifest())).reason
    assert not (tmp_path / "sprung").exists()


async def test_a_worker_that_cannot_serve_a_run_leaves_it_to_one_that_can(provider, pace, redis_url, db):
    able = config_for(provider)
    unable = able | {"models": {"user": able["models"]["user"]}}
    async with standing(redis_url, unable):
        async with standing(redis_url, able):
            store = await submit(db, able, suite_of(6, turns=20))
            await eventually(lambda: provider.books.answered)
        summary = await status_of(store, await store.manifest())
        assert (summary.state, summary.binding) == ("running", "workers") and "has no model 'agent'" in summary.reason
        pace.hurry.set()
        async with standing(redis_url, able):
            assert (await ended(store)).conversations.passed == 6
    assert len(provider.books.calls) == 120


async def test_a_worker_tells_a_run_from_an_earlier_one_of_the_same_id(provider, pace, redis_url, db):
    config = config_for(provider)
    async with standing(redis_url, config):
        old = await submit(db, config, suite_of(1, turns=100, agent={"system": "You are old."}))
        await eventually(lambda: provider.books.answered)
        await db.delete(*old.keys.all(1))
        pace.hurry.set()
        summary = await ended(await submit(db, config, suite_of([scripted("new", 3)], agent={"system": "Be new."})))
    bodies = [str(call.body) for call in provider.books.calls]
    assert [("Be new." in body) for body in bodies if "new says" in body] == [True] * 3
    assert summary.conversations.passed == 1
