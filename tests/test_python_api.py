"""The Python API: suites built in code, and the async forms."""

import asyncio
import json
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest

import tokenfloor
from tests.conftest import ROOT
from tests.support.project import SECRET, Project, config_for, scripted, suite_of
from tokenfloor import api
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import load_suite
from tokenfloor.spec.suite_in_code import suite_from_code


@pytest.fixture
def project(tmp_path, monkeypatch, redis_url):
    """`project(provider, suite)` writes the files into the current folder, and returns the config."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SANDBOX_KEY", SECRET)

    def write(provider, suite=None):
        Project(tmp_path, config_for(provider, redis_url=redis_url), suite)
        return load_config()

    return write


def test_the_package_has_every_name_and_each_function_has_an_async_form():
    assert sorted(tokenfloor._NAMES) == sorted(api.__all__)
    assert all(asyncio.iscoroutinefunction(getattr(tokenfloor.aio, name)) for name in api.__all__ if name.islower())


def test_a_dict_or_a_model_reads_as_the_file_does(sandbox, project):
    checks = ["book price at most 600.5", {"exactly": [{"tool": "book", "arguments": {"ref": "1e3", "n": 1e-7}}]}]
    tools = [{"name": "book", "result": "007"}, {"name": "find", "read_only": True, "result": [None, True]}]
    scenario = scripted("a", 2, checks=checks, data={"code": "610", "note": "Tromsø 🙂\n#1: yes"})
    arms = {"long": {}, "bare": {"agent": {"system": "", "context": {"window": 1}}}}
    written = suite_of([scenario], agent={"tools": tools}, arms=arms, clock="2026-03-03T09:00:00Z")
    config = project(sandbox())
    Path("suite.yaml").write_text(json.dumps(written, ensure_ascii=False), "utf-8")
    from_file = load_suite(Path("suite.yaml"), config)
    assert suite_from_code(written, config) == suite_from_code(from_file, config) == from_file

    by_hand = tokenfloor.Suite.model_validate(suite_of([{"id": "a", "script": {1: "Hello."}}], agent={"tools": tools}))
    by_hand.scenarios[0].checks.append({"exactly": []})
    assert suite_from_code(by_hand, config).scenarios[0].checks[0].ignore == ["find"]


@pytest.mark.parametrize(
    "path", ["suites/travel.yaml", "tools/suite.yaml", "telecom/suite.yaml", "evaluators/suite.yaml"]
)
def test_a_loaded_suite_is_taken_unchanged(path):
    config = load_config(ROOT / "config/tokenfloor.yaml")
    loaded = load_suite(ROOT / "config" / path, config)
    assert suite_from_code(loaded, config) == loaded


def test_a_mistake_is_named_by_its_keys_and_a_function_by_its_module(sandbox, project):
    config = project(sandbox())

    def with_agent(function, **fields):
        return suite_of(**fields) | {"agent": {"model": "agent", "python": function}}

    for suite, said in [
        (suite_of([scripted("a"), scripted("b", turns=1, gaol="x")]), r"suite\['scenarios'\]\[1\]\['gaol'\]: .*goal"),
        (suite_of([scripted("a", data={"when": {1}})]), r"\['data'\]\['when'\]: is a set"),
        (with_agent(lambda turn: ""), "at the top of a module"),
        (with_agent(partial(scripted, "a")), "at the top of a module"),
        (with_agent(scripted, folder="elsewhere"), "Keep its functions under one folder"),
    ]:
        with pytest.raises(tokenfloor.InputError, match=said):
            suite_from_code(suite, config)
    named = suite_from_code(with_agent(scripted), config)
    assert (named.agent.python, named.folder) == ("tests.support.project:scripted", ROOT)


@pytest.mark.slow
async def test_cancelling_the_task_leaves_a_run_to_resume_and_no_process(sandbox, project):
    asked, released = threading.Event(), threading.Event()

    def respond(body):
        asked.set()
        assert released.wait(60)

    provider = sandbox(respond=respond)
    project(provider)
    before = set(psutil.Process().children(recursive=True))
    task = asyncio.create_task(tokenfloor.aio.run(suite_of(1, 3), run_id="trial", workers=1))
    assert await asyncio.to_thread(asked.wait, 60)
    waiting = asyncio.create_task(tokenfloor.aio.wait("trial"))
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled() and (await tokenfloor.aio.status("trial")).state == "running"
    task.cancel()
    while (await tokenfloor.aio.status("trial")).state == "running":
        await asyncio.sleep(0.05)
    released.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert set(psutil.Process().children(recursive=True)) <= before
    assert (await tokenfloor.aio.status("trial")).state == "interrupted"
    assert (await tokenfloor.aio.resume("trial", workers=1)).conversations.passed == 1
    assert len(provider.books.calls) == 3
