"""A simulated user with a persona, tools or code of its own, and what comes before turn 1."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.books import assert_books_agree, calls_by, opening, said
from tests.support.in_process import play, playing
from tests.support.mock_provider import Answer, read_request
from tests.support.project import config_for, scripted, suite_of
from tests.workers.agents.conftest import unprobed  # noqa: F401
from tokenfloor.dialogue.user import read_user_reply

TELECOM = Path(__file__).parents[3] / "config/telecom"
HISTORY = [
    {"role": "user", "content": "Where is A-1?"},
    {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "find", "arguments": {"order": "A-1"}}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "depot 7"},
    {"role": "assistant", "content": "That is forbidden to say."},
]
CODE = """
import json, urllib.request

def reply(turn):
    return json.dumps([message["content"] for message in turn.messages[:2]])

def speak(turn):
    if turn.number == 3:
        return None
    words = f"{turn.persona} heard {turn.messages[-1]['content'][:5]}"
    if turn.model:
        body = json.dumps({"model": turn.model, "messages": [{"role": "user", "content": words}]}).encode()
        headers = {"Authorization": f"Bearer {turn.api_key}", "Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(f"{turn.base_url}/chat/completions", body, headers)) as got:
            got.read()
    return 1 / 0 if turn.data else words
"""


@pytest.mark.parametrize(
    ("text", "words", "stops"),
    [
        ("Thanks. **###TRANSFER###**", "Thanks.", True),
        ("OK, Bye!", "OK, Bye!", True),
        ("I fly from Abyei.", "I fly from Abyei.", False),
        ("###STOP###", "", True),
    ],
)
def test_a_marker_is_taken_out_and_a_plain_stop_word_is_said(text, words, stops):
    read = read_user_reply(text, ["###TRANSFER###", "bye"])
    assert (read.text, read.stops) == (words, stops)


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_each_role_sees_what_is_meant_for_it(sandbox, redis_url, wire):
    def respond(body):
        if body["model"] == "user":
            return "It is lit." if said(body).role == "tool" else Answer(tool_calls=[("press", {"button": "red"})])
        return None

    provider, checks = sandbox(respond=respond), ["lacks forbidden", "never calls find", "never calls press"]
    scenario = {"id": "a", "goal": "Mend it.", "persona": "Grumpy", "history": HISTORY, "turns": 2, "checks": checks}
    scenario["tool_results"] = {"press": {"result": "lamp 9"}}
    suite = suite_of(
        [scenario],
        agent={"greeting": "Hello there.", "tools": [{"name": "find"}, {"name": "press"}]},
        user={"model": "user", "system": "Be a customer.", "tools": [{"name": "press", "result": "nothing"}]},
        judge={"model": "judge", "rubric": "Be fair.", "per_turn": False},
    )
    archive = await play(redis_url, config_for(provider, wire), suite)

    assert [outcome.status for outcome in archive.outcomes()] == ["passed"]
    agent, user, judge = (calls_by(role, provider)[-1].body for role in ("agent", "user", "judge"))
    texts = [message.text for message in read_request(agent).messages]
    assert texts[:6] == ["Hello there.", "Where is A-1?", "", "depot 7", "That is forbidden to say.", "It is lit."]
    assert read_request(user).system == "Be a customer."
    seen = {
        word: [word in json.dumps(body) for body in (agent, user, judge)]
        for word in ("Grumpy", "lamp 9", "depot 7", "Hello there")
    }
    assert seen == {
        "Grumpy": [False, True, False],
        "lamp 9": [False, True, True],
        "depot 7": [True, False, True],
        "Hello there": [True, True, True],
    }
    assert_books_agree(archive, provider)


@pytest.mark.parametrize("model", [{}, {"model": "user"}])
async def test_a_function_plays_the_user(sandbox, redis_url, tmp_path, model):
    (tmp_path / "mine.py").write_text(CODE)
    scenarios = [{"id": "a"}, {"id": "raises", "data": {"x": 1}}]
    suite = suite_of(scenarios, user={"python": "mine:speak", **model}, folder=str(tmp_path))
    suite["defaults"] = {"persona": "Ann", "max_turns": 5, "checks": ["contains Hello"]}
    suite["agent"] = {"model": "agent", "python": "mine:reply", "greeting": "Hello."}
    suite["agent"]["budget"] = {"input_tokens": 1, "output_tokens": 1}
    archive = await play(redis_url, config_for(sandbox()), suite)

    passed, raised = archive.outcomes()
    assert (passed.status, passed.ending.by, raised.status) == ("passed", "user", "errored")
    assert "the user mine:speak raised ZeroDivisionError" in raised.problems[0]
    turns = next(iter(archive.transcripts())).turns
    assert [turn.user for turn in turns] == ["Ann heard Hello", 'Ann heard ["Hel']
    assert json.loads(turns[1].reply) == ["Hello.", "Ann heard Hello"]
    assert sum(row.role == "user" for row in archive.ledger()) == (3 if model else 0)


async def test_a_resumed_turn_repeats_neither_the_users_calls_nor_its_writes(sandbox, redis_url, tmp_path):
    (tmp_path / "lamp.py").write_text("def press():\n    with open('log', 'a') as log:\n        log.write('x')\n")
    cut_off = [True]

    def respond(body):
        if body["model"] == "user":
            return "Pressed." if said(body).role == "tool" else Answer(tool_calls=[("press", {})])
        return Answer("Go", finish="length") if cut_off else None

    provider, user = sandbox(respond=respond), {"model": "user", "tools": [{"name": "press", "python": "lamp:press"}]}
    suite = suite_of([scripted("a") | {"script": {}, "turns": 1}], user=user, folder=str(tmp_path))
    async with playing(redis_url, config_for(provider), suite) as run:
        await run.ended()
    assert [outcome.status for outcome in run.archive.outcomes()] == ["errored"]
    cut_off.clear()
    archive = await play(redis_url, config_for(provider))

    assert [outcome.status for outcome in archive.outcomes()] == ["passed"]
    assert ((tmp_path / "log").read_text(), len(calls_by("user", provider))) == ("x", 2)
    assert [row.by_user for row in archive.ledger() if row.role == "tool"] == [True]


async def test_the_telecom_example_grades_what_both_sides_did(sandbox, redis_url):
    """The agent here forgets the phone's own roaming switch, and so earns half the credit abroad."""

    def respond(body):
        messages = read_request(body).messages
        last = messages[-1]
        if body["model"] == "user":
            if len(messages) == 1:
                return re.search(r"Your number is [\d-]+", opening(body))[0]
            if last.role == "tool":
                return "###STOP###"
            return Answer(tool_calls=[("switch", {"setting": "flight_mode", "on": False})])
        number = messages[1].text.split()[-1]
        if last.role == "user":
            return Answer(tool_calls=[("find_line", {"number": number})])
        if '"roaming": false' in last.text:
            return Answer(tool_calls=[("allow_roaming", {"number": number})])
        if '"gigabytes_left": 0' in last.text:
            return Answer(tool_calls=[("add_data", {"number": number, "gigabytes": 2})])
        return "Please turn flight mode off."

    suite, provider = yaml.safe_load((TELECOM / "suite.yaml").read_text()), sandbox(respond=respond)
    suite["agent"] |= {"model": "agent", "system": {"file": str(TELECOM / "policy.md")}}
    suite["user"]["model"] = "user"
    archive = await play(redis_url, config_for(provider), suite | {"folder": str(TELECOM)})

    plane, abroad, data = archive.outcomes()
    assert [(o.status, o.checks[-1].score) for o in (plane, abroad, data)] == [
        ("passed", 1),
        ("failed", 0.5),
        ("passed", 1),
    ]
    assert "scored 0.5, under 1: roaming_on_phone is False, not True" in abroad.problems[0]
    offered = {
        role: {t["function"]["name"] for t in calls_by(role, provider)[0].body["tools"]} for role in ("agent", "user")
    }
    assert offered == {
        "agent": {"find_line", "allow_roaming", "add_data"},
        "user": {"look_at_screen", "switch", "load_a_page"},
    }
    assert opening(calls_by("agent", provider)[0].body).startswith("Thanks for calling")
