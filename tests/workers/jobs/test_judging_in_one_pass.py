"""`judge.one_pass`: every turn's score and the verdict from one call."""

import json

import pytest

from tests.planning.suites import plan_of, small_suite
from tests.support.books import calls_by
from tests.support.in_process import load, play
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.prompt import Reply
from tokenfloor.core.transcript import Message
from tokenfloor.grading.judge import read_scores

JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude.", "one_pass": True}


def answer(scores, **more):
    turns = {f"turn_{turn}": {"reason": "It was curt.", "score": score} for turn, score in scores.items()}
    return json.dumps({"turns": turns, "reason": "Because.", "score": 5, "verdict": "pass"} | more)


async def test_one_call_gives_scores_criteria_and_verdict(sandbox, redis_url):
    reply = answer({2: 2, 3: 4}, criteria={"criterion_1": {"reason": "No price.", "verdict": "fail"}})
    provider = sandbox(respond=lambda body: reply if body["model"] == "judge" else None)
    suite = suite_of([scripted("a", 3, criteria=["Gives the price."])], judge=JUDGE | {"from_turn": 2})
    (outcome,) = (await play(redis_url, config_for(provider), suite)).outcomes()
    assert [(score.turn, score.score) for score in outcome.scores] == [(2, 2), (3, 4)]
    assert (outcome.status, [each.met for each in outcome.verdict.criteria]) == ("failed", [False])
    assert len(calls_by("judge", provider)) == 1


async def test_a_skipped_turn_is_asked_for_again_and_never_given_the_overall_score(sandbox, redis_url):
    provider = sandbox(respond=lambda body: answer({1: 3}) if body["model"] == "judge" else None)
    (outcome,) = (await play(redis_url, config_for(provider), suite_of(1, 2, judge=JUDGE))).outcomes()
    assert ([score.score for score in outcome.scores], len(calls_by("judge", provider))) == ([3, None], 2)


@pytest.mark.parametrize(
    ("turns", "scores"),
    [
        ({"2": 4, "Turn 3": {"score": "1"}}, [4, 1]),
        ([{"score": 4}, {"score": 1}], [4, 1]),
        ([{"turn": 3, "score": 4}, {"turn": 2, "score": 1}], [1, 4]),
        ([{"score": 4}], [None, None]),
        ({"turn_2": {"score": 9}, "turn_3": {"reason": "one sentence", "score": 3}}, [None, None]),
    ],
)
def test_scores_from_a_server_that_ignores_the_schema(turns, scores):
    reply = Reply(message=Message(role="assistant", text=json.dumps({"turns": turns})), finish="stop", usage=None)
    assert [each.score for each in read_scores(reply, [2, 3])] == scores


@pytest.mark.parametrize("other", [{"per_turn": False}, {"screen": {"model": "user"}}])
def test_settings_that_contradict_it_are_refused(sandbox, other):
    with pytest.raises(InputError, match="one_pass"):
        load(config_for(sandbox()), suite_of(judge=JUDGE | other))


def test_the_lever_is_near_the_plan_of_a_suite_that_has_pulled_it():
    pulled = plan_of(small_suite(10, 8, judge=JUDGE))
    levers = {lever.name: lever for lever in plan_of(small_suite(10, 8, judge=JUDGE | {"one_pass": False})).levers}
    assert pulled.roles["judge"].calls == 10
    assert float(levers["one_pass"].cost_usd) == pytest.approx(float(pulled.cost_usd), rel=0.05)
    assert "one_pass" not in [lever.name for lever in pulled.levers]
