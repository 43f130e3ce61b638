"""An own agent's answer is held to the same rule as the built-in agent's."""

from tests.support.books import opening
from tests.support.in_process import play
from tests.support.project import config_for, scripted
from tests.workers.agents.test_own_agents import ASK


async def test_silence_fails_and_a_cut_off_reply_is_an_error(own, sandbox, redis_url):
    code = f"""{ASK}
def reply(turn):
    text = ask(turn)
    if "crashes" in turn.data:
        raise ValueError(text)
    return turn.data.get("returns", text)
"""
    provider = sandbox(respond=lambda body: "word " * 500 if "cut" in opening(body) else "Yes.")
    hides = {"data": {"returns": ""}}
    scenarios = [scripted("whole"), scripted("silent", **hides), scripted("cut"), scripted("cut-silent", **hides)]
    scenarios += [scripted(name, data={"crashes": True}) for name in ("crash", "cut-crash")]
    scenarios += [scripted("cut-unreadable", data={"returns": 7})]
    archive = await play(redis_url, config_for(provider), own(code, scenarios))
    statuses = [outcome.status for outcome in archive.outcomes()]
    assert statuses == ["passed", "failed", "errored", "errored", "failed", "errored", "errored"]
    counts = archive.summary.incomplete_replies["agent"]
    assert (counts.cut_off, counts.empty) == (4, 1)
