"""Who speaks, what the agent's tools return, and how a conversation ends."""

import json

import pytest

from tests.support.books import assert_books_agree, calls_by, opening, said
from tests.support.in_process import play
from tests.support.mock_provider import Answer, RawResponse, read_request
from tests.support.project import config_for, scripted, suite_of

both_wires = pytest.mark.parametrize("wire", ["openai", "anthropic"])
TOOLS = [
    {"name": "move_table", "result": {"moved": "to 8 pm"}},
    {"name": "hand_off", "result": "done"},
    {"name": "refund", "error": "Refunds are closed."},
]
USER = {"model": "user"}


def by_name(rows):
    return {row.conversation: row for row in rows}


@both_wires
async def test_scripted_turns_are_said_verbatim_and_the_rest_are_simulated(sandbox, redis_url, wire):
    provider = sandbox(respond=lambda body: "And then?" if body["model"] == "user" else None, cache_minimum_tokens=50)
    scenario = scripted("mixed") | {"turns": 4, "script": {1: "Hei, Tromsø", 3: "My ceiling is €600."}}
    suite = suite_of([scenario], user=USER, agent={"system": "You help. " * 300})
    archive = await play(redis_url, config_for(provider, wire), suite)

    (transcript,), (outcome,) = archive.transcripts(), archive.outcomes()
    words = ["Hei, Tromsø", "And then?", "My ceiling is €600.", "And then?"]
    assert [(turn.user, turn.scripted) for turn in transcript.turns] == list(zip(words, [True, False] * 2, strict=True))
    last = read_request(calls_by("agent", provider)[-1].body)
    assert [m.text for m in last.messages] == [t for turn in transcript.turns for t in (turn.user, turn.reply)][:-1]
    assert (outcome.status, outcome.ending.by) == ("passed", "turn_limit")
    assert {role: spend.calls for role, spend in archive.summary.roles.items()} == {"agent": 4, "user": 2}
    assert archive.summary.usage.cache_read_tokens > 0
    assert_books_agree(archive, provider)


@both_wires
async def test_the_stop_marker_never_cuts_the_agent_or_the_script_short(sandbox, redis_url, wire):
    """Field report 13."""

    def respond(body):
        if body["model"] == "user":
            return "###STOP###" if "bare" in opening(body) else "Yes, do that. ###STOP###"
        return Answer(tool_calls=[("move_table", {})]) if said(body).text == "Yes, do that." else None

    scenarios = [
        scripted("words", max_turns=5, checks=[{"called": "move_table"}]),
        scripted("bare", max_turns=5, goal="bare"),
        scripted("script-to-come", max_turns=5) | {"script": {1: "One.", 3: "Three."}},
        scripted("fixed") | {"turns": 3},
    ]
    suite = suite_of(scenarios, user=USER, agent={"tools": TOOLS})
    archive = await play(redis_url, config_for(sandbox(respond=respond), wire), suite)

    turns = {transcript.conversation: transcript.turns for transcript in archive.transcripts()}
    assert {o.conversation: (o.status, o.ending.by, len(turns[o.conversation])) for o in archive.outcomes()} == {
        "words": ("passed", "user", 2),
        "bare": ("passed", "user", 1),
        "script-to-come": ("passed", "user", 4),
        "fixed": ("passed", "turn_limit", 3),
    }
    assert [message.role for message in turns["words"][1].messages] == ["assistant", "tool", "assistant"]
    assert archive.summary.progress == 1


@both_wires
async def test_the_tool_loop(sandbox, redis_url, wire):
    wanted = {"ends": ["hand_off"], "loops": ["move_table"], "errs": ["refund", "teleport", "move_table"]}

    def respond(body):
        name = opening(body).split()[0]
        if said(body).role == "user" or name == "loops":
            return Answer(tool_calls=[(tool, {}) for tool in wanted[name]])
        return "Done."

    provider = sandbox(respond=respond)
    scenarios = [scripted("ends", 3, end_on_tool=["hand_off"]), scripted("loops", 3), scripted("errs")]
    archive = await play(
        redis_url, config_for(provider, wire), suite_of(scenarios, agent={"tools": TOOLS, "max_steps": 3})
    )

    outcomes, transcripts = by_name(archive.outcomes()), by_name(archive.transcripts())
    assert (outcomes["ends"].ending.by, [turn.reply for turn in transcripts["ends"].turns]) == ("tool", ["Done."])
    assert (outcomes["loops"].status, outcomes["loops"].ending.by) == ("failed", "agent_failure")
    assert outcomes["loops"].problems == ("turn 1: the agent was still calling tools after 3 steps (agent.max_steps)",)
    assert [(turn.broken, len(turn.tool_calls)) for turn in transcripts["loops"].turns] == [(True, 3)]
    assert [(m.text, m.is_error) for m in transcripts["errs"].turns[0].messages if m.role == "tool"] == [
        ("Refunds are closed.", True),
        ("There is no tool named teleport.", True),
        ('{"moved": "to 8 pm"}', None),
    ]
    assert outcomes["errs"].ending.by == "script"
    assert_books_agree(archive, provider)


def chat_reply(**message):
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return RawResponse(
        200, body=json.dumps({"choices": [{"message": {"role": "assistant", **message}}], "usage": usage})
    )


@pytest.mark.parametrize("written", ['{"price": 61', "[610]"])
async def test_arguments_that_are_not_an_object_are_an_error_and_never_pass_a_check(sandbox, redis_url, written):
    call = {"id": "a", "type": "function", "function": {"name": "move_table", "arguments": written}}
    provider = sandbox(intercept=lambda number, body: chat_reply(tool_calls=[call]) if number == 1 else None)
    scenario = scripted("bad", checks=[{"tool": "move_table", "argument": "price", "at_most": 600}])
    archive = await play(redis_url, config_for(provider), suite_of([scenario], agent={"tools": TOOLS}))

    ((turn,),) = (transcript.turns for transcript in archive.transcripts())
    assert (turn.tool_calls[0].raw_arguments, turn.messages[1].is_error) == (written, True)
    assert archive.summary.conversations.failed == 1


async def test_repeats_are_separate_conversations_that_share_no_reply(sandbox, redis_url):
    provider = sandbox()
    archive = await play(redis_url, config_for(provider), suite_of(2, turns=2, repeats=3), workers=2)
    expected = {(f"case-{case}#{repeat}", f"case-{case}", repeat) for case in (0, 1) for repeat in (1, 2, 3)}
    assert {(o.conversation, o.scenario, o.repeat) for o in archive.outcomes()} == expected
    assert len(provider.books.answered) == 12
    assert_books_agree(archive, provider)


@both_wires
async def test_odd_text_is_kept_as_it_was_said(sandbox, redis_url, wire):
    texts = {
        "nul": "a\0b\x1b[2J",
        "lines": "a\u2028b\r\nc\x85",
        "wide": "🛫é\\u0041",
        "huge": "long " * 200_000,
    }
    provider = sandbox(respond=lambda body: texts[opening(body).split()[0]])
    suite = suite_of([scripted(name, 2) for name in texts], agent={"max_tokens": 300_000})
    archive = await play(redis_url, config_for(provider, wire), suite)
    assert {t.conversation: t.turns[1].reply for t in archive.transcripts()} == texts
    assert archive.summary.conversations.passed == len(texts)
    assert_books_agree(archive, provider)


async def test_half_a_surrogate_pair_is_paid_for_once(sandbox, redis_url):
    provider = sandbox(intercept=lambda number, body: chat_reply(content="Bon voyage \ud83d") if number < 3 else None)
    archive = await play(redis_url, config_for(provider), suite_of())
    assert len(provider.books.calls) == 1
    assert next(archive.transcripts()).turns[0].reply.startswith("Bon voyage ")
