"""Hung calls, scores that an outage took, jobs that break early, and an archive that could not be written."""

import math

import pytest

from tests.support import eventually
from tests.support.books import assert_books_agree, calls_by
from tests.support.in_process import load, play, playing, working
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import Project, config_for, suite_of
from tokenfloor.core.errors import TokenfloorError
from tokenfloor.metering import attempt, slow_calls
from tokenfloor.runs import start
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore
from tokenfloor_workers.jobs import open_run

JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude.", "max_tokens": 100}
DOWN = RawResponse(500, {}, {"error": {"message": "Oops."}})


@pytest.mark.parametrize(
    ("latencies", "streaming", "seconds"),
    [
        ([], False, math.inf),
        ([0.4, 0.4], False, math.inf),
        ([0.4, 0.5, 2], False, 120),
        ([5, 9, 70], False, 700),
        ([], True, 120),
        ([70], True, 700),
    ],
)
def test_how_much_silence_shows_a_call_to_be_dead(latencies, streaming, seconds):
    assert slow_calls.dead_after(latencies, streaming) == seconds


async def test_a_hung_call_is_named_and_given_up_and_its_retry_gets_the_full_timeout(sandbox, redis_url, monkeypatch):
    for name, value in {
        "CHECK_SECONDS": 0.1,
        "MIN_SLOW_SECONDS": 0.1,
        "MIN_DEAD_SECONDS": 0.8,
        "DEAD_FACTOR": 1,
    }.items():
        monkeypatch.setattr(slow_calls, name, value)
    provider = sandbox(intercept=lambda number, body: {4: Hang(), 5: Hang(1.5)}.get(number))
    async with playing(redis_url, config_for(provider), suite_of(1, 4)) as run:

        async def told():
            return "on the agent's call in turn 4 of case-0 (others took" in (await run.summary()).reason

        await eventually(told)
        await run.ended()
    rows = list(run.archive.ledger())
    assert [row.status for row in rows] == ["ok", "ok", "ok", "unconfirmed", "ok"]
    assert "s of silence" in rows[3].detail and run.archive.summary.exit_status == 0


async def test_a_score_that_an_outage_took_is_asked_for_again_after_the_verdict(sandbox, redis_url, monkeypatch):
    monkeypatch.setattr(attempt, "MAX_FAULTS", 1)
    faults = [DOWN]
    provider = sandbox(intercept=lambda _, body: faults.pop() if faults and body["model"] == "judge" else None)
    summary = (await play(redis_url, config_for(provider), suite_of(1, 2, judge=JUDGE))).summary
    assert (summary.scores.scored, summary.scores.unscored, summary.complete) == (2, 0, True)


async def test_resume_asks_for_only_the_scores_that_an_outage_took(sandbox, redis_url, monkeypatch):
    """The judge's first call is for turn 1. Its fourth is for an evaluator, or turn 1 again."""
    monkeypatch.setattr(attempt, "MAX_FAULTS", 1)
    answers = [DOWN, None, None, DOWN, DOWN]
    provider = sandbox(intercept=lambda _, body: answers.pop(0) if answers and body["model"] == "judge" else None)
    suite = suite_of(1, 2, judge=JUDGE, evaluators={"include": ["turn_coherence"]})
    first = (await play(redis_url, config_for(provider), suite)).summary
    assert (first.conversations.passed, first.scores.unscored, first.unanswered, first.complete) == (1, 1, 1, False)
    assert any("`tokenfloor resume` asks" in notice for notice in first.notices)

    archive = await play(redis_url, config_for(provider))
    summary = archive.summary
    assert (summary.conversations.passed, summary.scores.scored, summary.scores.unscored) == (1, 2, 0)
    assert summary.complete and not summary.evaluations.evaluators["turn_coherence"].unscored
    assert (summary.usage.calls - first.usage.calls, len(calls_by("agent", provider))) == (2, 2)
    assert_books_agree(archive, provider)


async def break_down(*_):
    raise OSError("Too many open files")


async def test_a_job_that_breaks_before_it_plays_errors_its_conversation(sandbox, redis_url, monkeypatch):
    config = config_for(sandbox())
    with monkeypatch.context() as broken:
        broken.setattr(open_run.OpenRun, "prepare", break_down)
        summary = (await play(redis_url, config, suite_of(2))).summary
    assert (summary.state, summary.conversations.errored, summary.exit_status) == ("finished", 2, 3)
    assert "Too many open files" in summary.problems[0].reasons[0]
    assert (await play(redis_url, config)).summary.conversations.passed == 2


async def test_a_job_that_cannot_even_store_its_error_stops_the_run(sandbox, redis_url, monkeypatch):
    monkeypatch.setattr(ConversationClaim, "claim", break_down)
    summary = (await play(redis_url, config_for(sandbox()), suite_of())).summary
    assert summary.state == "stopped" and "Too many open files" in summary.reason


def test_a_home_that_cannot_take_the_archive_is_found_before_anything_is_spent(sandbox, redis_url, tmp_path, home):
    (home / "runs").touch()  # unlike a folder's mode, this stops root too
    with Project(tmp_path, config_for(provider := sandbox(), redis_url=redis_url), suite_of()) as project:
        command = project.run()
        assert (command.status, provider.books.calls) == (2, [])
        assert "Cannot write the run's archive" in command.stderr and "TOKENFLOOR_HOME" in command.stderr


async def test_a_manifest_that_cannot_be_read_back_is_not_stored_and_stops_a_run_that_has_one(
    redis_url, sandbox, monkeypatch
):
    monkeypatch.setenv("SANDBOX_KEY", "unused")
    config, suite = load(config_for(sandbox()), suite_of(1))
    sound = start.freeze(suite, config, "trial")
    endless = sound.model_copy(update={"plan": sound.plan.model_copy(update={"least_wall_seconds": math.inf})})
    async with connected(redis_url) as db:
        store = RunStore(db, "trial")
        with pytest.raises(TokenfloorError, match=r"was not started.*plan\.least_wall_seconds"):
            await store.create(endless, suite.scenarios)
        assert not await db.exists(store.keys.manifest)

        await store.create(sound, suite.scenarios)
        await db.set(store.keys.lock, "command", ex=60)
        await start.start(store, sound, "own", 0)
        await db.hset(store.keys.manifest, "run", endless.model_dump_json())

        async def stopped():
            return await store.state() == "stopped"

        async with working(redis_url, config, "own"):
            await eventually(stopped)
        assert "cannot read its stored settings: plan.least_wall_seconds" in (await store.header())["reason"]
