"""Runs the recipes of docs/how-to/your-agent.md, and the agents that `init` writes, as they are written."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.books import assert_books_agree
from tests.support.in_process import play
from tests.support.mock_provider import Answer, read_request
from tests.support.project import Project, config_for
from tokenfloor.core.errors import InputError
from tokenfloor.spec.starter import write_starter

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/how-to/your-agent.md").read_text("utf-8")
RECIPES = PAGE.partition("\n## Use a framework\n")[2].partition("\n## ")[0]
BLOCKS = re.findall(r"```yaml\n(.*?)```", RECIPES, re.DOTALL)


def recipe(word, environment, folder):
    """Lay a project out as a user would, and return the `agent` that the page gives."""
    installed = ROOT / ".tools/frameworks" / environment
    if not (installed / ".installed").exists():
        pytest.skip("needs scripts/get-frameworks")
    shutil.copytree(ROOT / "config/agents/recipes", folder, dirs_exist_ok=True)
    if environment == "vercel":
        (folder / "node_modules").symlink_to(installed / "node_modules")
    else:
        (folder / ".venv").symlink_to(installed)
    [block] = (block for block in BLOCKS if word in block)
    return yaml.safe_load(block)["agent"] | {"model": "agent"}


def tracks_and_counts(body):
    messages = read_request(body).messages
    if body.get("tools") and messages[-1].text.startswith("Where"):
        return Answer(tool_calls=[("track", {"parcel": "P7"})])
    return f"I heard {sum(message.role == 'user' for message in messages)}: {messages[-1].text}"


def parcels(agent, turns=3, **fields):
    script = {1: "Where is parcel P7?"} | dict.fromkeys(range(2, turns + 1), "And now?")
    checks = [f"contains I heard {turns}: in turn {turns}"]
    checks += [] if "url" in agent else ["track parcel equals P7", "contains Ghent"]
    scenarios = [{"id": name, "script": script, "checks": checks} for name in "abc"]
    return {"name": "parcels", "agent": agent, "scenarios": scenarios, **fields}


@contextmanager
def serving(argv, folder, **options):
    with subprocess.Popen(argv, cwd=folder, **options) as server:
        try:
            yield server
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "environment"), [("pydantic_ai", "pydantic-ai"), ("agents_sdk", "agents-sdk"), ("vercel", "vercel")]
)
async def test_a_framework_remembers_calls_its_tool_and_is_billed(sandbox, redis_url, tmp_path, word, environment):
    suite = parcels(recipe(word, environment, tmp_path), folder=str(tmp_path))
    provider = sandbox(respond=tracks_and_counts)
    archive = await play(redis_url, config_for(provider), suite)
    assert archive.summary.conversations.passed == 3, archive.summary.problems
    assert archive.summary.usage.calls == 3 * 4
    assert_books_agree(archive, provider)


@pytest.mark.slow
async def test_the_fastapi_service(sandbox, redis_url, tmp_path):
    agent, provider = recipe("url:", "pydantic-ai", tmp_path), sandbox(respond=tracks_and_counts)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        agent["url"] = agent["url"].replace("8000", str(listener.getsockname()[1]))
        argv = [tmp_path / ".venv/bin/python", "-m", "uvicorn", "fastapi_service:app", "--fd", str(listener.fileno())]
        with serving(argv, tmp_path, pass_fds=[listener.fileno()]):
            archive = await play(redis_url, config_for(provider), parcels(agent))
    assert archive.summary.conversations.passed == 3, archive.summary.problems
    assert_books_agree(archive, provider)


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_langgraph_beside_an_old_redis_is_interrupted_and_resumed(sandbox, redis_url, tmp_path, wait_until):
    agent = recipe("langgraph", "langgraph", tmp_path)
    versions = "import importlib.metadata as m; print(*(f'{d.name}={d.version}' for d in m.distributions()))"
    installed = subprocess.check_output([tmp_path / agent["interpreter"], "-I", "-c", versions], text=True)
    assert " redis=5." in f" {installed}" and "tokenfloor" not in installed
    reached, interrupted = threading.Event(), threading.Event()

    def holds_turn_three(body):
        if sum(message.role == "user" for message in read_request(body).messages) == 3:
            reached.set()
            interrupted.wait(60)
        return tracks_and_counts(body)

    provider = sandbox(respond=holds_turn_three)
    with Project(tmp_path, config_for(provider, redis_url=redis_url), parcels(agent, turns=6)) as project:
        run = project.start_run()
        assert reached.wait(120), run.stderr
        run.signal_group(signal.SIGINT)
        wait_until(lambda: "Stopping" in run.stderr, 30)
        interrupted.set()
        assert (run.wait().json["state"], run.json["conversations"]["passed"]) == ("interrupted", 0)
        resumed = project.start_resume().wait(120)
        archive = project.archive()
    assert (resumed.status, archive.summary.conversations.passed) == (0, 3), archive.summary.problems
    assert archive.summary.usage.calls == 3 * 7
    assert_books_agree(archive, provider)


def looks_the_order_up(body):
    messages = read_request(body).messages
    return Answer(tool_calls=[("find_order", {"order": "A-1042"})]) if len(messages) == 1 else messages[-1].text


@pytest.mark.parametrize("kind", ["python", "command", "url"])
async def test_the_agent_that_init_writes_plays_the_starter_suite(sandbox, redis_url, tmp_path, kind):
    write_starter(tmp_path, kind)
    suite = yaml.safe_load((tmp_path / "suite.yaml").read_text("utf-8")) | {"folder": str(tmp_path)}
    suite["agent"]["model"] = "agent"
    suite["scenarios"] = [each for each in suite["scenarios"] if each["id"] in ("order-status", "remembers-a-wish")]
    provider = sandbox(respond=looks_the_order_up)
    if kind == "url":
        with serving([sys.executable, "service.py", "0"], tmp_path, stdout=subprocess.PIPE, text=True) as server:
            suite["agent"]["url"] = server.stdout.readline().split()[-1]
            archive = await play(redis_url, config_for(provider), suite)
    else:
        archive = await play(redis_url, config_for(provider), suite)
    # This model never says the price.
    assert [outcome.status for outcome in archive.outcomes()] == ["passed", "failed"], archive.summary.problems
    assert archive.summary.usage.calls == 2 + 4
    assert_books_agree(archive, provider)


def test_init_does_not_name_an_agent_file_that_it_did_not_write(tmp_path):
    (tmp_path / "agent.py").write_text("mine")
    with pytest.raises(InputError, match=r"agent\.py is there already"):
        write_starter(tmp_path, "python")
    assert [path.name for path in tmp_path.iterdir()] == ["agent.py"]
