import asyncio
import signal
import sys
import threading
from collections import Counter

import pytest

import tokenfloor
from tests.support.books import assert_books_agree, calls_by
from tests.support.in_process import play
from tests.support.mock_provider import RawResponse
from tests.support.project import Project, config_for
from tests.workers.agents.test_own_agents import ASK
from tokenfloor.core.errors import InputError

SHOP = f"""{ASK}
import pathlib, time

def note(what, conversation):
    with open("log", "a") as log:
        log.write(f"{{what}} {{conversation.conversation_id}}\\n")

def setup(conversation):
    note("setup", conversation)
    conversation.state["refunds"] = 0

def teardown(conversation):
    note("teardown", conversation)

def check(conversation):
    note("check", conversation)
    assert conversation.state["refunds"] == 1, "not one refund"

def reply(turn):
    text = ask(turn)
    if turn.number == 2:
        note("refund", turn)
        turn.state["refunds"] = turn.state.get("refunds", 0) + 1
        text += pathlib.Path("news").read_text() if pathlib.Path("news").exists() else ""
    if turn.number == 3 and pathlib.Path("pause").exists():  # in mid-tool
        note("charge", turn)
        note("paused", turn)
        time.sleep(600)
    return text
"""
WORLD = {"setup": "mine:setup", "teardown": "mine:teardown"}
SCENARIO = {"id": "refund", "goal": "Get a refund.", "turns": 4, "checks": [{"python": "mine:check"}]}
SPEAKERS = {"user": {"model": "user"}, "judge": {"model": "judge", "rubric": "5 is good."}}


def log_of(folder):
    """Each entry's event, with a number for its world."""
    entries = [line.split() for line in (folder / "log").read_text().splitlines()]
    worlds = list(dict.fromkeys(world for _, world in entries))
    return [f"{what} {worlds.index(world)}" for what, world in entries]


@pytest.mark.slow
def test_a_killed_run_resumes_without_paying_again_and_refunds_no_one_twice(
    own, sandbox, redis_url, tmp_path, wait_until
):
    provider = sandbox()
    arms = {"plain": {}, "world": {"agent": WORLD}}
    suite = own(SHOP, [SCENARIO], arms=arms, user=SPEAKERS["user"])
    (tmp_path / "pause").touch()
    with Project(tmp_path, config_for(provider, redis_url=redis_url), suite) as project:
        run = project.start_run()
        wait_until(lambda: (tmp_path / "log").exists() and (tmp_path / "log").read_text().count("paused") == 2, 30)
        run.signal_group(signal.SIGKILL)
        (tmp_path / "pause").unlink()

        (tmp_path / "mine.py").write_text(SHOP + "# edited")
        with pytest.raises(InputError, match="code has changed"):
            tokenfloor.resume("trial", config=tmp_path / "tokenfloor.yaml")

        (tmp_path / "mine.py").write_text(SHOP)
    archive = asyncio.run(play(redis_url, config_for(provider)))
    assert_books_agree(archive, provider)
    [problem] = archive.summary.problems
    assert (problem.conversation, problem.status) == ("refund@plain", "errored")
    assert "turn 3 was interrupted and may have taken effect, since the agent's code writes files" in problem.reasons[0]
    assert len(calls_by("agent", provider)) == len(calls_by("user", provider)) == 3 + 4
    stories = {}
    for what, world in map(str.split, log_of(tmp_path)):
        stories.setdefault(world, []).append(what)
    assert sorted(stories.values()) == [
        ["refund", "charge", "paused"],
        ["setup", "refund", "charge", "paused", "teardown"],
        ["setup", "refund", "check", "teardown"],
    ]


async def test_a_world_that_differs_is_live_from_there_and_scored_again(own, sandbox, redis_url, tmp_path):
    down = threading.Event()
    down.set()

    def refuse_the_last_turn(_, body):
        last = body["model"] == "user" and len(body["messages"]) > 7
        return RawResponse(400, body={"error": {"message": "no"}}) if last and down.is_set() else None

    provider = sandbox(intercept=refuse_the_last_turn)
    first = await play(redis_url, config_for(provider), own(SHOP, [SCENARIO], agent=WORLD, **SPEAKERS))
    assert first.summary.conversations.errored == 1
    down.clear()
    (tmp_path / "news").write_text(" It has changed.")
    archive = await play(redis_url, config_for(provider))
    assert archive.summary.conversations.passed == 1
    assert log_of(tmp_path) == ["setup 0", "refund 0", "teardown 0", "setup 1", "refund 1", "check 1", "teardown 1"]
    paid = Counter((row.role, row.turn) for row in archive.ledger() if row.status == "ok")
    twice = {("judge", 2), ("user", 3), ("agent", 3), ("judge", 3), ("judge", 4)}  # turn 4 has the verdict too
    assert {call for call, count in paid.items() if count > 1} == twice
    assert archive.summary.scores.scored == 4


async def test_the_cap_holds_over_workers_and_teardown_follows_every_ending(own, sandbox, redis_url, tmp_path):
    scenarios = [SCENARIO | {"id": f"case-{n}", "turns": turns} for n, turns in enumerate([1, 2, 2, 2, 2])]
    suite = own(SHOP, scenarios, agent=WORLD | {"max_at_once": 2}, user=SPEAKERS["user"])
    archive = await play(redis_url, config_for(sandbox(latency_seconds=0.03)), suite, workers=2)
    assert [problem.reasons for problem in archive.summary.problems] == [("mine:check: not one refund",)]
    standing = 0
    for entry in log_of(tmp_path):
        standing += entry.startswith("setup") - entry.startswith("teardown")
        assert standing <= 2
    assert (standing, archive.summary.conversations.passed) == (0, 4)


async def test_a_crash_tears_down_every_world_and_fails_only_its_own(own, sandbox, redis_url, tmp_path):
    code = f"""{SHOP}
import ctypes
answer = reply

def reply(turn):
    text = answer(turn)
    if turn.data and turn.number == 2:
        ctypes.string_at(0)
    return text
"""
    scenarios = [SCENARIO, SCENARIO | {"id": "crash", "goal": "Break it.", "data": {"crash": True}}]
    provider = sandbox(latency_seconds=0.03)
    archive = await play(redis_url, config_for(provider), own(code, scenarios, agent=WORLD, user=SPEAKERS["user"]))
    assert [outcome.status for outcome in archive.outcomes()] == ["passed", "failed"]
    assert len(calls_by("agent", provider)) == 4 + 2
    log = [entry.split() for entry in log_of(tmp_path)]
    built, removed, refunded = ([w for what, w in log if what == event] for event in ("setup", "teardown", "refund"))
    assert set(built) <= set(removed)
    assert len(refunded) == len(set(refunded))


async def test_a_broken_turn_is_played_again_only_if_it_can_have_changed_nothing(own, sandbox, redis_url, tmp_path):
    code = f"""{ASK}
def reply(turn):
    turn.messages.append({{"role": "user", "content": ask(turn) + " Once more."}})
    return ask(turn)

if __name__ == "__main__":
    import sys, types
    print(json.dumps(reply(types.SimpleNamespace(**json.load(sys.stdin)))))
"""
    down = threading.Event()
    down.set()
    refusal = RawResponse(500, {"x-should-retry": "false"})
    provider = sandbox(intercept=lambda _, body: refusal if down.is_set() and len(body["messages"]) > 1 else None)
    program = {"python": None, "command": [sys.executable, "-S", "mine.py"]}
    suite = own(
        code, arms={"pure": {}, "unwatched": {"agent": program}, "declared": {"agent": program | {"idempotent": True}}}
    )
    assert (await play(redis_url, config_for(provider), suite)).summary.conversations.errored == 3
    down.clear()
    archive = await play(redis_url, config_for(provider))
    assert {outcome.arm: outcome.status for outcome in archive.outcomes()} == {
        "pure": "passed",
        "unwatched": "errored",
        "declared": "passed",
    }
    assert archive.summary.usage.calls == 2 + 1 + 2
