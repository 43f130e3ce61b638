"""Signals, crashes and outages, on the real command with real worker processes."""

import asyncio
import os
import signal
import time

import pytest

from tests.support import wait_until
from tests.support.books import assert_books_agree, leaked_keys
from tests.support.in_process import play
from tests.support.mock_provider import Hang
from tests.support.project import SECRET, Project, config_for, suite_of
from tokenfloor import api
from tokenfloor.app.redis_server import private_redis
from tokenfloor.ratelimit.scripts import read_levels
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

CASES, TURNS = 12, 4


@pytest.fixture
def provider(sandbox):
    return sandbox(latency_seconds=0.05)


@pytest.fixture
def project(tmp_path, provider, redis_url):
    with Project(
        tmp_path, config_for(provider, redis_url=redis_url, lease_seconds=2), suite_of(CASES, TURNS)
    ) as project:
        yield project


def hold_third_turns(provider, seconds=None):
    """Returns a wait for all of them to be in flight. Each is held once."""
    held = []

    def intercept(number, body):
        if body["messages"][-1]["content"].endswith("says 3") and len(held) < CASES:
            held.append(number)
            return Hang(seconds)
        return None

    provider.intercept = intercept
    return lambda: wait_until(lambda: len(held) == CASES, 60)


def assert_finished(command, project, provider, most_paid_twice=0):
    assert (command.wait().status, command.json["conversations"]["passed"]) == (0, CASES), command.stderr
    assert "Traceback" not in command.stderr and SECRET not in command.stdout + command.stderr
    archive = project.archive()
    assert [len(transcript.turns) for transcript in archive.transcripts()] == [TURNS] * CASES
    assert provider.books.answered_twice <= most_paid_twice
    assert sum(row.status in ("ok", "unconfirmed") for row in archive.ledger()) >= len(provider.books.answered)
    assert command.workers() == []


def assert_resumed_at_no_extra_cost(archive, provider):
    assert (archive.summary.exit_status, archive.summary.conversations.passed) == (0, CASES)
    assert [len(transcript.turns) for transcript in archive.transcripts()] == [TURNS] * CASES
    assert (len(provider.books.answered), provider.books.answered_twice) == (CASES * TURNS, 0)
    assert_books_agree(archive, provider)


def private_redis_is_gone(home):
    return not (home / "redis" / "redis.pid").exists()


@pytest.mark.slow
def test_ctrl_c_during_start_up_then_once_then_twice(project, provider, home):
    project.write(config_for(provider))

    def interrupted(command):
        command.signal_group(signal.SIGINT)
        assert (command.wait().status, command.json["state"]) == (3, "interrupted"), command.stderr
        assert "Traceback" not in command.stderr
        assert command.workers() == [] and private_redis_is_gone(home)
        return command.json

    command = project.start_run()
    wait_until(command.workers, 60)
    assert interrupted(command)["usage"]["calls"] == len(provider.books.calls) == 0

    all_held = hold_third_turns(provider)
    command = project.start_resume()
    all_held()
    command.signal_group(signal.SIGINT)
    wait_until(lambda: "Ctrl-C again" in command.stderr)
    assert interrupted(command)["attempts"]["unconfirmed"] == CASES

    all_held = hold_third_turns(provider, 1.5)
    command = project.start_resume()
    all_held()
    assert interrupted(command)["usage"]["calls"] == CASES * 3

    with private_redis(home) as url:
        assert_resumed_at_no_extra_cost(asyncio.run(play(url, config_for(provider))), provider)


@pytest.mark.slow
def test_the_group_is_killed_and_of_two_resumes_one_plays(project, provider, redis_url, monkeypatch):
    """Field report 14, with every worker killed."""
    monkeypatch.setenv("SANDBOX_KEY", SECRET)
    all_held = hold_third_turns(provider)
    command = project.start_run()
    all_held()
    command.signal_group(signal.SIGKILL)

    resumes = [project.start_resume(), project.start_resume()]
    with pytest.raises(api.InputError, match="is in use"):
        api.run(project.folder / "suite.yaml", run_id="trial", config=project.folder / "tokenfloor.yaml")
    for resume in resumes:
        if resume.wait().status == 2:
            assert "still running" in resume.stderr
        else:
            assert_finished(resume, project, provider)
    assert project.archive().summary.attempts.unconfirmed == CASES
    assert len(provider.books.answered) == CASES * TURNS
    assert_books_agree(project.archive(), provider)
    assert leaked_keys(redis_url) == []


@pytest.mark.slow
async def test_workers_record_their_calls_in_flight_and_leave_when_the_command_is_killed(project, provider, redis_url):
    all_held = hold_third_turns(provider, 1)
    command = project.start_run()
    all_held()
    command.process.kill()
    wait_until(lambda: not command.workers())
    assert len(provider.books.calls) == CASES * 3

    assert_resumed_at_no_extra_cost(await play(redis_url, config_for(provider)), provider)


@pytest.mark.slow
async def test_a_killed_workers_places_come_back_and_only_its_calls_in_flight_are_sent_again(
    project, provider, redis_url
):
    """Field reports 4 and 14. It dies holding every place in flight, so nothing can be sent until they are back."""
    key = {"limits": {"max_in_flight": CASES}}
    project.write(config_for(provider, key=key, redis_url=redis_url, lease_seconds=1.5))
    all_held = hold_third_turns(provider)
    command = project.start_run()
    all_held()
    os.kill(*command.workers(), signal.SIGKILL)
    assert_finished(command, project, provider)
    assert len(provider.books.calls) == CASES * TURNS + CASES
    assert leaked_keys(redis_url) == []
    async with connected(redis_url) as db:
        (account,) = {name[2] for name, _, _ in await RunStore(db, "trial").draws()}
        assert (await read_levels(db, [account]))[account]["all"]["in_flight"] == 0


@pytest.mark.slow
def test_a_frozen_worker_loses_its_conversations_and_holds_nothing_up(project, provider, redis_url):
    """One that wakes is in tests/faults."""
    project.write(config_for(provider, redis_url=redis_url, lease_seconds=1.5))
    all_held = hold_third_turns(provider, 0.5)
    command = project.start_run(workers=2)
    all_held()
    os.kill(command.workers()[0], signal.SIGSTOP)
    assert_finished(command, project, provider, most_paid_twice=CASES)
    assert leaked_keys(redis_url) == []


@pytest.mark.slow
def test_nothing_is_sent_or_lost_while_redis_is_away(project, provider, own_redis):
    """Field report 3."""
    project.write(config_for(provider, redis_url=own_redis.url, lease_seconds=2))
    all_held = hold_third_turns(provider, 2.5)
    command = project.start_run(workers=2)
    all_held()
    own_redis.stop()
    wait_until(lambda: len(provider.books.answered) == CASES * 3 and not provider.books.in_flight)
    time.sleep(0.3)  # for any call that would follow those replies
    assert len(provider.books.calls) == CASES * 3
    assert "Redis is unreachable" in command.stderr
    own_redis.start()

    assert_finished(command, project, provider)
    assert any("Redis was unreachable" in notice for notice in command.json["notices"])
    assert_books_agree(project.archive(), provider)
    assert leaked_keys(own_redis.url) == []
