"""The commands, with real standing workers."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

import tokenfloor
from tests.support import eventually, wait_until
from tests.support.books import assert_books_agree, leaked_keys
from tests.support.project import config_for, suite_of
from tests.support.service import ended, standing, start_workers
from tokenfloor import api
from tokenfloor.store.run import RunStore


def calls_so_far(run_id):
    try:
        return api.status(run_id).usage.calls
    except api.InputError:
        return 0


@pytest.mark.slow
def test_a_run_outlives_a_submitter_without_secrets_and_is_cancelled_and_resumed(project, provider, pace, redis_url):
    with pytest.raises(api.InputError, match="no standing worker is running"):
        api.submit("suite.yaml")
    (worker,) = start_workers(project, redis_url)
    (project.folder / ".env").unlink()
    os.environ.pop("SANDBOX_KEY")
    submitted = project.cli("submit", "suite.yaml", "--id", "trial", "--json")
    assert (submitted.status, submitted.json["state"]) == (0, "running")

    watch = project.start("watch", "trial")
    wait_until(lambda: "playing" in watch.stderr)
    watch.signal_group(signal.SIGTERM)
    assert watch.wait().status and api.status("trial").state == "running"
    with pytest.raises(api.InputError, match="still running"):
        api.resubmit("trial")

    assert project.cli("cancel", "trial", "--json").json["state"] == "cancelled"
    assert api.wait("trial").exit_status == 3
    assert_books_agree(project.archive(), provider)

    pace.hurry.set()
    resumed = project.cli("resume", "trial", "--submit", "--wait", "--json")
    assert (resumed.status, resumed.json["conversations"]["passed"], resumed.json["usage"]["calls"]) == (0, 2, 120)
    assert_books_agree(project.archive(), provider)
    assert api.cancel("trial").state == "finished"
    worker.signal_group(signal.SIGTERM)
    assert worker.wait().status == 0
    assert leaked_keys(redis_url) == []


@pytest.mark.slow
async def test_a_cancelled_ci_job_cancels_its_run_and_a_laptop_that_dies_does_not(
    project, provider, redis_url, db, monkeypatch
):
    """A closed terminal is in tests/faults."""
    project.write(config := config_for(provider, redis_url=redis_url, lease_seconds=1))
    async with standing(redis_url, config):
        laptop = project.start("submit", "suite.yaml", "--id", "laptop", "--wait")
        monkeypatch.setenv("CI", "true")
        stopped, killed = (project.start("submit", "suite.yaml", "--id", name, "--wait", "--json") for name in "ab")
        for command, number in ((laptop, signal.SIGKILL), (killed, signal.SIGKILL), (stopped, signal.SIGTERM)):
            await eventually(lambda command=command: "standing workers" in command.stderr, 40)
            command.signal_group(number)
        assert (await asyncio.to_thread(stopped.wait)).status == 3
        assert (stopped.json["state"], stopped.json["attempts"]["unconfirmed"]) == ("cancelled", 0)
        assert "killed" in (await ended(RunStore(db, "b"))).reason
        assert await RunStore(db, "laptop").state() == "running"


@pytest.mark.slow
def test_a_run_with_workers_of_its_own_can_be_cancelled_and_finished_from_python(project, provider, pace):
    command = project.start_run()
    wait_until(lambda: calls_so_far("trial"))
    with pytest.raises(TimeoutError):
        tokenfloor.wait("trial", seconds=0.1)
    assert tokenfloor.cancel("trial").state == "cancelled"
    assert (command.wait().status, command.json["state"]) == (3, "cancelled")
    assert_books_agree(project.archive(), provider)
    pace.hurry.set()
    assert tokenfloor.resume("trial", workers=1).usage.calls == len(provider.books.calls) == 120


@pytest.mark.slow
def test_workers_hold_one_revision_of_an_agent_until_it_is_deployed_again(project, provider, redis_url):
    def deploy(folder, answer):
        folder.mkdir(exist_ok=True)
        (folder / "clerk.py").write_text(f"def reply(turn):\n    return {answer!r} + __file__\n")

    agent = {"model": "agent", "python": "clerk:reply", "budget": {"input_tokens": 10, "output_tokens": 10}}
    allow = [{"folder": "deployed", "python": ["clerk:reply"]}]
    project.write(
        config_for(provider, redis_url=redis_url, lease_seconds=2, allow=allow), suite_of() | {"agent": agent}
    )
    deploy(project.folder / "deployed", "old")
    deploy(project.folder, "newer")
    (worker,) = start_workers(project, redis_url)
    with pytest.raises(api.InputError, match=r"has another revision of the agent, \w+: it differs in clerk\.py"):
        api.submit("suite.yaml", run_id="trial")
    deploy(project.folder / "deployed", "newer")
    wait_until(lambda: "new revision" in worker.stderr)
    api.submit("suite.yaml", run_id="trial")
    assert api.wait("trial", seconds=20).conversations.passed == 1
    assert next(project.archive().transcripts()).turns[0].reply.endswith(f"deployed{os.sep}clerk.py")


def test_the_package_exports_the_api_and_loads_it_only_on_use():
    assert all(getattr(tokenfloor, name) is getattr(api, name) for name in api.__all__)
    subprocess.run([sys.executable, "-c", "import sys, tokenfloor; assert 'redis' not in sys.modules"], check=True)
