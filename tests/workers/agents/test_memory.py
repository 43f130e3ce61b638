import threading

from tests.support.books import calls_by
from tests.support.in_process import play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, scripted
from tests.workers.agents.test_no_pass_by_blindness import CALL, assert_outcomes

AGENT = f"""{CALL}
import ctypes, pathlib, time
MEMORY = {{}}

def reply(turn):
    kind = turn.data["kind"]
    heard = (turn.state if kind == "state" else MEMORY).setdefault(turn.conversation_id, [])
    heard.append(turn.messages[-1])
    if turn.data.get("writes"):
        with open("log", "a") as log:
            log.write(f"{{kind}} {{turn.number}}\\n")
    call(turn, messages=turn.messages if kind in ("stateless", "counter") else heard)
    if kind == "crash" and turn.number == 3:
        time.sleep(0.3)
        ctypes.string_at(0)
    if kind == "bystander" and turn.number == 3:
        time.sleep(0.6)
    return f"I heard {{turn.number if kind == 'stateless' else len(heard)}}."
"""


def scenario(kind, **data):
    """Its third turn is the simulated user's."""
    checks = ["contains heard 3 in turn 3"]
    return scripted(kind, 2, checks=checks, data={"kind": kind, **data}) | {"turns": 3}


async def resumed_before_turn_three(sandbox, redis_url, suite):
    down = threading.Event()
    down.set()
    refusal = RawResponse(400, body={"error": {"message": "no"}})
    provider = sandbox(intercept=lambda _, body: refusal if down.is_set() and body["model"] == "user" else None)
    first = await play(redis_url, config_for(provider), suite)
    assert first.summary.conversations.errored == first.summary.conversations.total
    down.clear()
    return await play(redis_url, config_for(provider)), provider


async def test_memory_comes_back_from_the_journal_at_no_cost(own, sandbox, redis_url):
    kinds = ("process", "counter", "state", "stateless")
    suite = own(AGENT, [scenario(kind) for kind in kinds], user={"model": "user"})
    archive, provider = await resumed_before_turn_three(sandbox, redis_url, suite)
    assert_outcomes(archive, dict.fromkeys(kinds, ("passed", "")))
    assert len(calls_by("agent", provider)) == 3 * len(kinds)


async def test_an_agent_with_side_effects_is_not_replayed_and_never_failed_for_it(own, sandbox, redis_url, tmp_path):
    expected = {
        "process": ("errored", "has forgotten the earlier turns"),
        "counter": ("errored", "may have failed only because it lost its memory"),
        "state": ("passed", ""),
        "stateless": ("passed", ""),
    }
    suite = own(AGENT, [scenario(kind, writes=True) for kind in expected], user={"model": "user"})
    archive, _ = await resumed_before_turn_three(sandbox, redis_url, suite)
    assert_outcomes(archive, expected)
    log = (tmp_path / "log").read_text().splitlines()
    assert len(log) == len(set(log)) == 3 * len(expected)


async def test_memory_comes_back_when_another_conversation_crashes_the_child(own, sandbox, redis_url):
    provider = sandbox()
    suite = own(AGENT, [scenario("crash"), scenario("bystander")], user={"model": "user"})
    archive = await play(redis_url, config_for(provider), suite)
    assert_outcomes(archive, {"crash": ("failed", "signal 11"), "bystander": ("passed", "")})
    assert len(calls_by("agent", provider)) == 6
