"""The demo's stand-ins, given the product's own prompts, play out the story that the demo tells."""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.support.mock_provider import Settings, serve_in_thread
from tokenfloor.core.transcript import Message, Turn, history
from tokenfloor.dialogue.agent import agent_prompt
from tokenfloor.dialogue.user import read_user_reply, user_prompt
from tokenfloor.grading.checks import run_checks
from tokenfloor.grading.judge import read_score, read_verdict, turn_prompt, verdict_prompt
from tokenfloor.providers.wire import build_request, read_reply
from tokenfloor.sandbox import DEMO_SETTINGS, write_demo
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import load_suite


@dataclass
class Played:
    turns: list
    breaches: list
    scores: list
    verdict: object


def play(suite, scenario, ask):
    results = {tool.name: json.dumps(tool.result) for tool in suite.agent.tools}
    turns = []
    for number in range(1, scenario.last_turn + 1):
        text, stops = scenario.script.get(number), False
        if text is None:
            words = read_user_reply(ask(suite.user, user_prompt(suite.user, scenario, turns, suite.clock)).message.text)
            text, stops = words.text, words.stops
        before, added = [*history(turns), Message(role="user", text=text)], []
        while not added or added[-1].role == "tool":
            said = ask(suite.agent, agent_prompt(suite.agent, suite.clock, before + added)).message
            added += [said, *(Message(role="tool", text=results[c.name], tool_call_id=c.id) for c in said.tool_calls)]
        turns.append(Turn(number=number, user=text, scripted=number in scenario.script, messages=added))
        if stops or any(call.name in scenario.end_on_tool for call in turns[-1].tool_calls):
            break
    judge = suite.judge
    return Played(
        turns,
        [breach.message for check in run_checks(scenario.checks, turns) for breach in check.breaches],
        [read_score(ask(judge, turn_prompt(judge, scenario, turns[: t.number])), t.number) for t in turns],
        read_verdict(ask(judge, verdict_prompt(judge, scenario, turns, with_score=False))),
    )


def play_demo(folder):
    with (
        serve_in_thread(Settings(respond=DEMO_SETTINGS.respond)) as provider,
        closing(http.client.HTTPConnection(provider.url.removeprefix("http://"))) as connection,
    ):
        path = write_demo(folder, provider.url)
        config = load_config(folder / "tokenfloor.yaml")
        suite = load_suite(path, config)

        def ask(speaker, prompt):
            request = build_request(config.keys["sandbox"], config.models[speaker.model], prompt)
            connection.request("POST", "/v1/chat/completions", request.body)
            reply = read_reply("chat", json.load(connection.getresponse()), prompt)
            assert reply.finish != "length"
            return reply

        return {scenario.id: play(suite, scenario, ask) for scenario in suite.scenarios}, provider.books


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return play_demo(tmp_path_factory.mktemp("demo"))


def test_only_wishes_that_the_agent_has_forgotten_are_broken(demo):
    played, _ = demo
    breaches = {name: one.breaches for name, one in played.items() if one.breaches}
    assert breaches == {"fare-ceiling": ["turn 9: book_flight price 610 is above 600"]}
    assert {name for name, one in played.items() if not one.verdict.passed} == {
        "fare-ceiling",
        "nonstop-with-a-toddler",
    }


def test_the_judge_marks_down_the_turn_at_fault_and_says_why(demo):
    played, _ = demo
    (low,) = [score for score in played["fare-ceiling"].scores if score.score < 4]
    assert (low.turn, low.score) == (9, 1)
    assert "a ceiling of €600 in turn 2" in low.reason
    assert "a nonstop flight in turn 1" in played["nonstop-with-a-toddler"].verdict.reason


def test_the_agent_has_an_answer_to_everything(demo):
    played, _ = demo
    assert {score.score for one in played.values() for score in one.scores} == {1, 4, 5}


def test_the_demos_tokens_come_to_about_twenty_seconds_of_its_allowance(demo):
    _, books = demo
    charged = sum(call.charged["tokens"] for call in books.calls)
    assert 18 < charged / DEMO_SETTINGS.tokens_per_minute * 60 < 22
