"""A run stops early when a role's calls keep failing alike, and `Next` names what cures it."""

import sys

import pytest

from tests.support.books import calls_by, opening
from tests.support.in_process import play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, suite_of
from tokenfloor.cli.summary import next_command
from tokenfloor.runs.repeated_errors import LARGE_RUN, MAX_CUT_OFF
from tokenfloor.spec.config import is_switched_on

JUDGE = {"model": "judge", "rubric": "5: right.", "max_tokens": 100}
ROOMY = {"limits": {"tokens_per_minute": 10**8}}  # so that every conversation could start at once
REJECTED = RawResponse(400, body={"error": {"message": "Unsupported value: 'top_k'."}})
FILTERED = RawResponse(400, body={"error": {"message": "The prompt was filtered.", "code": "content_filter"}})
CUT_OFF = RawResponse(
    200,
    body={
        "choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": "length"}],
        "usage": {"prompt_tokens": 50, "completion_tokens": 100},
    },
)


def answering(model, response):
    return lambda _, body: response if body["model"] == model else None


@pytest.fixture(autouse=True)
def typed(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["tokenfloor", "run", "suite.yaml", "--id", "trial", "--max-cost", "9"])


@pytest.mark.parametrize(
    ("grading", "response"),
    [
        ({"judge": JUDGE}, CUT_OFF),
        ({"judge": JUDGE | {"per_turn": False}}, REJECTED),
        ({"evaluators": {"model": "judge", "include": ["coherence"], "max_tokens": 100}}, CUT_OFF),
    ],
)
async def test_a_grader_that_never_answers_stops_a_large_run_early(sandbox, redis_url, grading, response):
    provider = sandbox(intercept=answering("judge", response))
    conversations, turns = 2 * LARGE_RUN, 5
    summary = (
        await play(redis_url, config_for(provider, key=ROOMY), suite_of(conversations, turns, **grading))
    ).summary
    assert (summary.state, summary.exit_status) == ("stopped", 3)
    assert len(calls_by("agent", provider)) <= 0.6 * conversations * turns
    assert next_command(summary, None, False).startswith("tokenfloor run suite.yaml --max-cost 9  # ")


async def test_a_small_run_stops_for_a_judge_that_never_answers(sandbox, redis_url):
    provider = sandbox(intercept=answering("judge", CUT_OFF))
    summary = (await play(redis_url, config_for(provider), suite_of(2, 30, judge=JUDGE))).summary
    assert summary.state == "stopped" and "raise judge.max_tokens" in summary.reason
    assert len(calls_by("judge", provider)) <= 24


async def test_a_judge_that_no_default_cap_is_enough_for_stops_the_run_sooner(sandbox, redis_url):
    provider = sandbox(intercept=answering("judge", CUT_OFF))
    suite = suite_of(20, 3, judge={"model": "judge", "rubric": "5: right."})
    summary = (await play(redis_url, config_for(provider, key=ROOMY), suite)).summary
    assert summary.state == "stopped" and "cut off as the judge" in summary.reason
    assert summary.incomplete_replies["judge"].cut_off <= MAX_CUT_OFF + 1
    assert next_command(summary, None, False).startswith("tokenfloor run ")


async def test_an_agents_rejected_calls_stop_the_run_which_can_go_on(sandbox, redis_url):
    provider = sandbox(intercept=answering("agent", REJECTED))
    summary = (await play(redis_url, config_for(provider), suite_of(40, agent={"max_at_once": 4}))).summary
    assert summary.state == "stopped" and "top_k" in summary.reason and len(provider.books.calls) < 20
    assert summary.remedy == "change_suite"
    provider.intercept = None
    resumed = (await play(redis_url, config_for(provider))).summary
    assert (resumed.conversations.passed, resumed.remedy) == (40, "resume")


async def test_the_next_command_does_not_depend_on_the_words_of_an_error(sandbox, redis_url):
    misleading = {"error": {"message": "See ask_above_usd: the same error, so raise judge.max_tokens in a new run"}}
    provider = sandbox(intercept=answering("agent", RawResponse(401, body=misleading)))
    summary = (await play(redis_url, config_for(provider), suite_of(1))).summary
    assert summary.state == "stopped" and "in a new run" in summary.reason
    assert next_command(summary, None, False) == "tokenfloor resume trial"


@pytest.mark.parametrize(("value", "on"), [("1", True), (" Yes", True), ("TRUE", True), ("no", False), ("", False)])
def test_only_a_clear_yes_switches_a_variable_on(monkeypatch, value, on):
    monkeypatch.setenv("TOKENFLOOR_HOME_LASTS", value)
    assert is_switched_on("TOKENFLOOR_HOME_LASTS") is on


async def test_filtered_prompts_in_a_sound_suite_stop_nothing(sandbox, redis_url):
    provider = sandbox(intercept=lambda _, body: FILTERED if int(opening(body)[5:].split()[0]) < 12 else None)
    config = config_for(provider, key=ROOMY)
    for suite in (suite_of(40, 2), None):
        summary = (await play(redis_url, config, suite)).summary
        assert (summary.state, summary.conversations.passed, summary.conversations.errored) == ("finished", 28, 12)


async def test_a_finished_run_with_a_cut_off_judge_is_cured_by_judging_it_again(sandbox, redis_url):
    provider = sandbox(intercept=answering("judge", CUT_OFF))
    summary = (await play(redis_url, config_for(provider), suite_of(2, judge=JUDGE))).summary
    assert next_command(summary, None, False).startswith("tokenfloor judge trial --suite suite.yaml  # ")
    unpriced = summary.model_copy(update={"state": "stopped", "remedy": "add_price"})
    assert next_command(unpriced, None, False).startswith("tokenfloor run suite.yaml --max-cost 9  # ")
