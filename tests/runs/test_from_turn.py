"""`run --from`: a stored conversation is played again from one of its turns."""

import json
from pathlib import Path

import pytest

from tests.support.books import calls_by
from tests.support.in_process import load, play
from tests.support.project import Project, config_for, scripted, suite_of
from tests.workers.agents.test_no_pass_by_blindness import CALL
from tests.workers.tools.rig import asking, live_calls, obeying, replies, shop_suite
from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.grading.checks import after_turns, run_checks
from tokenfloor.planning.planner import calibration_from
from tokenfloor.runs import code, start
from tokenfloor.runs.from_turn import FromTurn
from tokenfloor.spec.checks import parse_check

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
JUDGE = {"model": "judge", "rubric": "5: kind. 1: rude."}
OWN = f"""{CALL}
HEARD = {{}}

def reply(turn):
    kind, heard = turn.data["kind"], HEARD.setdefault(turn.conversation_id, [])
    heard.append(turn.messages[-1])
    call(turn, messages=heard if kind == "process" else turn.messages)
    if kind == "state":
        turn.state["seen"] = True
    return [{{"role": "assistant", "content": "Wait."}}, {{"role": "assistant", "content": str(len(turn.messages))}}]
"""


@pytest.fixture
def again(redis_url, monkeypatch):
    """Plays from a turn on the in-process workers. Returns the new run's archive."""
    monkeypatch.setattr(code, "fingerprint", lambda *_: {})

    async def again(earlier, conversation, turn, config, suite, stateless=False):
        loaded, freeze = load(config, suite), start.freeze
        chosen = FromTurn(earlier, conversation, turn, stateless, loaded[1])
        with monkeypatch.context() as patched:
            patched.setattr("tests.support.in_process.load", lambda *_: (loaded[0], chosen.suite))
            patched.setattr(start, "freeze", lambda *given: chosen.manifest(freeze(*given), loaded[0]))
            return await play(redis_url, config, suite, run_id=f"{conversation}-{turn}")

    return again


def booking(number, *prices):
    calls = [ToolCall(id=f"{number}-{price}", name="book", arguments={"price": price}) for price in prices]
    results = [Message(role="tool", tool_call_id=call.id, text="Done.") for call in calls]
    said = Message(role="assistant", text=f"Booked {prices}.", tool_calls=tuple(calls))
    return Turn(number=number, user="Book.", scripted=True, messages=(said, *results))


def exactly(*prices):
    return {"exactly": [{"tool": "book", "arguments": {"price": price}} for price in prices]}


@pytest.mark.parametrize(
    ("check", "kept", "new", "expected"),
    [
        ("book price at most 600", [610], [580], "holds"),
        ("book price at most 600", [580], [610], "breaks"),
        ("never calls book", [610], [], "holds"),
        ("lacks 610", [610], [580], "holds"),
        ("book price at most 600 in turn 1", [610], [610], "settled"),
        ("calls book", [580], [], "settled"),
        ("calls book", [], [], "breaks"),
        ("contains 580", [610], [580], "holds"),
        (exactly(580, 40), [40], [580], "holds"),
        (exactly(580, 40), [40], [580, 40], "breaks"),
        (exactly(580, 40), [40], [], "breaks"),
        (exactly(), [610], [], "holds"),
        (exactly(580), [610], [], "settled"),
    ],
)
def test_only_the_new_turns_can_break_a_check(check, kept, new, expected):
    turns = [booking(1, *kept), booking(2, *new)]
    rest = after_turns(parse_check(check), turns[:1], None)
    broken = any(result.breaches for result in run_checks([rest.check] if rest.check else [], turns))
    assert ("breaks" if broken else "settled" if rest.settled else "holds") == expected


async def test_earlier_turns_are_not_played_judged_or_planned_again(sandbox, redis_url, again):
    provider = sandbox(respond=lambda body: "forbidden" if body["messages"][-1]["content"] == "a says 1" else None)
    config = config_for(provider)
    suite = suite_of([scripted("a") | {"turns": 4}], user={"model": "user"}, judge=JUDGE)
    first = await play(redis_url, config, suite)
    assert first.summary.conversations.failed == 1
    before = len(provider.books.calls)

    later = await again(first, "a", 3, config, suite | {"repeats": 2})
    assert [(o.status, o.played_from.turn, [s.turn for s in o.scores]) for o in later.outcomes()] == [
        ("passed", 3, [3, 4])
    ] * 2
    (stored,) = first.transcripts()
    for transcript in later.transcripts():
        assert [turn.user for turn in transcript.turns[:3]] == [turn.user for turn in stored.turns[:3]]
        assert [turn.messages for turn in transcript.turns[:2]] == [turn.messages for turn in stored.turns[:2]]
    expected = {"agent": 4, "user": 2, "judge": 6}
    assert {role: spend.calls for role, spend in later.summary.roles.items()} == expected
    assert {role: spend.calls for role, spend in later.manifest.plan.roles.items()} == expected
    assert len(provider.books.calls) - before == 12
    assert "turns before turn 3 are background" in json.dumps(calls_by("judge", provider)[-1].body)
    assert later.manifest.total_turns == 4
    assert calibration_from(later, load(config)[0]) is None


async def test_a_live_write_is_refused_unless_a_cassette_brings_it_back(sandbox, redis_url, again, tmp_path):
    config = config_for(sandbox(respond=obeying))
    scenario = asking("a", [("bookings", {})], [("book", {"city": "Oslo"})], [("bookings", {})])
    suite = shop_suite(tmp_path, [scenario])
    first = await play(redis_url, config, suite | {"cassettes": {"mode": "record"}})
    live_calls(tmp_path)
    with pytest.raises(InputError, match="book was called before then"):
        await again(first, "a", 3, config, suite)
    later = await again(first, "a", 3, config, suite | {"cassettes": {"mode": "replay"}})
    assert replies(later) == {"a": ["[]", "booked Oslo", '["Oslo"]']}
    assert not live_calls(tmp_path)


async def test_an_own_agent_goes_on_only_if_its_messages_are_all_it_needs(sandbox, redis_url, again, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    config = config_for(sandbox())
    scenarios = [scripted(kind, 2, data={"kind": kind}) for kind in ("plain", "process", "state")]
    suite = suite_of(scenarios, folder=str(tmp_path)) | {"agent": {"model": "agent", "python": "mine:reply"}}
    first = await play(redis_url, config, suite)
    with pytest.raises(InputError, match="add --stateless"):
        await again(first, "plain", 2, config, suite)
    with pytest.raises(InputError, match="keeps a `state`"):
        await again(first, "state", 2, config, suite, stateless=True)
    later = await again(first, "plain", 2, config, suite, stateless=True)
    assert replies(later) == {"plain": replies(first)["plain"]} == {"plain": ["Wait.\n\n1", "Wait.\n\n4"]}
    (forgetful,) = (await again(first, "process", 2, config, suite, stateless=True)).outcomes()
    assert forgetful.status == "errored"
    assert "its requests lack the turn before" in forgetful.problems[0]


def test_an_archive_of_format_1_goes_on_and_what_cannot_is_named(sandbox):
    config, earlier, name = config_for(sandbox()), Archive(FORMAT_1 / "archive"), "cheap@full#1"
    suite = suite_of([scripted("cheap", 2)])
    service = {"model": "agent", "url": "http://127.0.0.1:1/", "request": {"text": "{{message}}"}}
    for cause, conversation, turn, changed in [
        ("has turns 1 to 2", name, 3, {}),
        ("name one such as 'cheap@full#1'", "cheap", 2, {}),
        ("now ends at turn 1", name, 2, {"scenarios": [scripted("cheap")]}),
        ("has no scenario 'dear'", "dear@full#1", 1, {}),
        ("Nothing would grade", name, 2, {"scenarios": [scripted("cheap", 2, checks=["lacks x in turn 1"])]}),
        ("`setup` built", name, 2, {"agent": {"model": "agent", "setup": "shop:begin"}}),
        ("the service keeps the conversation", name, 2, {"agent": service}),
        ("which of the earlier tool calls", name, 2, {"agent": {"model": "agent", "python": "mine:reply"}}),
        ("recorded from whole conversations", name, 2, {"cassettes": {"mode": "record"}}),
    ]:
        with pytest.raises(InputError, match=cause):
            FromTurn(earlier, conversation, turn, True, load(config, suite | changed)[1])
    chosen = FromTurn(earlier, name, 2, False, load(config, suite)[1])
    stored = next(each for each in earlier.transcripts() if each.conversation == name)
    assert chosen.suite.scenarios[0].script == {turn.number: turn.user for turn in stored.turns}


@pytest.mark.slow
def test_the_command_plays_from_a_turn_and_its_run_is_no_whole_trial(sandbox, redis_url, tmp_path):
    provider = sandbox()
    with Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of([scripted("cheap", 2)])) as project:

        def run(run_id, *options):
            return project.cli("run", "suite.yaml", "--id", run_id, "--workers", 1, *options)

        done = run("b", "--from", f"{FORMAT_1 / 'archive'}:cheap@full#1", "--turn", 2, "--repeats", 3)
        assert (done.status, len(provider.books.calls)) == (0, 3), done.stderr
        assert "again from turn 2" in project.archive("b").summary.notices[0]
        assert "Reused 0 of 1" in run("c", "--reuse", "b").stderr
        for refused in (project.cli("compare", "c", "b"), run("d", "--against", "b"), project.cli("judge", "b")):
            assert refused.status == 2
            assert "from turn 2" in refused.stderr or "from a turn" in refused.stderr
