"""When the judge is asked, and what comes of its replies."""

import json

import pytest

from tests.support import eventually
from tests.support.books import assert_books_agree, calls_by, opening
from tests.support.in_process import play, playing
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import config_for, scripted, suite_of

JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude.", "max_tokens": 100}


def judging(*replies):
    """The judge says these, one to a call, and the last from then on."""
    left = list(replies)
    return lambda body: (left.pop(0) if len(left) > 1 else left[0]) if body["model"] == "judge" else None


def grade(score, verdict):
    return json.dumps({"reason": "Because.", "score": score, "verdict": verdict})


@pytest.mark.parametrize(
    ("wire", "turns", "settings", "scored", "calls"),
    [
        ("openai", 3, {}, [1, 2, 3], 4),
        ("anthropic", 3, {"from_turn": 2}, [2, 3], 3),
        ("openai", 3, {"per_turn": False}, [], 1),
        ("anthropic", 1, {}, [1], 1),
        ("openai", 1, {"from_turn": 2}, [], 1),
    ],
)
async def test_which_turns_are_scored(sandbox, redis_url, wire, turns, settings, scored, calls):
    provider = sandbox(respond=judging(grade(4, "pass")))
    archive = await play(redis_url, config_for(provider, wire), suite_of(1, turns, judge=JUDGE | settings))
    (outcome,) = archive.outcomes()
    assert [(score.turn, score.score) for score in outcome.scores] == [(turn, 4) for turn in scored]
    assert (outcome.status, outcome.verdict.passed, len(calls_by("judge", provider))) == ("passed", True, calls)
    assert_books_agree(archive, provider)


@pytest.mark.parametrize(
    ("reply", "check", "status", "problems"),
    [
        (grade(1, "fail"), "lacks", "failed", ["the judge: Because."]),
        (grade(5, "pass"), "contains", "failed", ["forbidden"]),
        ("Hm.", "contains", "failed", ["forbidden"]),
        ("Hm.", "lacks", "errored", ["no verdict"]),
    ],
)
async def test_a_pass_needs_both_the_checks_and_the_verdict(sandbox, redis_url, reply, check, status, problems):
    suite = suite_of([scripted("one", checks=[{check: "forbidden"}])], judge=JUDGE)
    (outcome,) = (await play(redis_url, config_for(sandbox(respond=judging(reply))), suite)).outcomes()
    assert outcome.status == status
    assert all(part in problem for part, problem in zip(problems, outcome.problems, strict=True))


async def test_an_unreadable_reply_is_unscored_and_resume_asks_only_the_judge_again(sandbox, redis_url):
    """Field report 11."""
    replies = {
        "fenced": f"```json\n{grade(4, 'pass')}\n```",
        "prose": "Seems fine to me.",
        "eleven": '{"score": 11}',
        "reason": '{"reason": "polite"}',
        "cut": '{"sco',
    }
    provider = sandbox()
    provider.respond = lambda body: next((r for name, r in replies.items() if f"<goal>{name}" in opening(body)), None)
    suite = suite_of([scripted(name, goal=name) for name in replies], judge=JUDGE)
    archive = await play(redis_url, config_for(provider), suite)

    fenced, *unread = archive.outcomes()
    assert (fenced.status, fenced.scores[0].score) == ("passed", 4)
    assert [(o.status, o.scores[0].score, o.verdict.raw) for o in unread] == [
        ("errored", None, replies[o.conversation]) for o in unread
    ]
    assert dict(archive.summary.scores) == {"scored": 1, "unscored": 4, "mean": 4}
    assert (archive.summary.roles["judge"].calls, archive.summary.exit_status) == (9, 3)

    provider.respond = None
    archive = await play(redis_url, config_for(provider))
    assert dict(archive.summary.scores) == {"scored": 5, "unscored": 0, "mean": 4.8}
    assert (archive.summary.roles["judge"].calls, archive.summary.roles["agent"].calls) == (13, 5)
    assert_books_agree(archive, provider)


@pytest.mark.parametrize(
    ("first", "second", "status", "score"),
    [
        ("Hm.", grade(4, "pass"), "passed", 4),
        (grade(11, "fail"), "Hm.", "failed", None),
        (grade(11, "fail"), RawResponse(400, body="No."), "failed", None),
        ('{"score": 4}', "Hm.", "errored", 4),
    ],
)
async def test_asking_again_never_loses_what_could_be_read(sandbox, redis_url, first, second, status, score):
    provider = sandbox(respond=judging(first, second))
    provider.intercept = lambda number, body: second if number == 3 and isinstance(second, RawResponse) else None
    (outcome,) = (await play(redis_url, config_for(provider), suite_of(judge=JUDGE))).outcomes()
    assert (outcome.status, outcome.scores[0].score) == (status, score)


async def test_the_judge_never_holds_up_the_next_turn(sandbox, redis_url):
    provider = sandbox(intercept=lambda number, body: Hang() if body["model"] == "judge" else None)
    config = config_for(provider, key={"timeout_seconds": 1})
    async with playing(redis_url, config, suite_of(1, 5, judge=JUDGE)) as run:
        await eventually(lambda: len(provider.books.answered) == 5)
        assert {call.model for call in provider.books.answered} == {"agent"}
        provider.intercept = None
        await run.ended()
    assert run.archive.summary.scores.scored == 5
