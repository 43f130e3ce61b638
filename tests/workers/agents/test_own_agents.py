import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.books import assert_books_agree
from tests.support.in_process import play
from tests.support.mock_provider import Hang
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.runs import routing
from tokenfloor_workers.gateway import session

# No SDK, since importing one takes longer than all the rest.
ASK = """
import json, urllib.request

def ask(turn):
    body = json.dumps({"model": turn.model, "max_tokens": 50, "messages": turn.messages}).encode()
    headers = {"authorization": f"Bearer {turn.api_key}", "content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(f"{turn.base_url}/chat/completions", body, headers)) as answer:
        return json.load(answer)["choices"][0]["message"]["content"]
"""

BUILT_AT_IMPORT = """
import anthropic, openai

plain, azure, claude = openai.OpenAI(), openai.AsyncAzureOpenAI(api_version="2024-10-21"), anthropic.AsyncAnthropic()

async def reply(turn):
    import asyncio
    asked = {"model": turn.model, "max_tokens": 50, "messages": turn.messages}
    await asyncio.to_thread(plain.chat.completions.create, **asked)
    await azure.chat.completions.create(**asked)
    await claude.messages.create(**asked | {"model": "claude"})
    return "Done."
"""


def by_name(archive):
    return {outcome.conversation: outcome for outcome in archive.outcomes()}


@pytest.mark.slow
async def test_clients_built_at_import_bill_the_conversation_that_uses_them(own, sandbox, redis_url):
    provider = sandbox(latency_seconds=0.05)
    config = config_for(provider)
    config["keys"]["other"] = {"provider": "anthropic", "base_url": provider.url, "env": "SANDBOX_KEY"}
    config["models"]["claude"] = config["models"]["agent"] | {"key": "other", "name": "claude"}
    scenarios = [scripted("x" * 100 * n, checks=[{"contains": "Done"}]) for n in (1, 2)]
    archive = await play(redis_url, config, own(BUILT_AT_IMPORT, scenarios))
    assert archive.summary.conversations.passed == 2, archive.summary.problems
    assert_books_agree(archive, provider)
    short, long = (
        [row.usage.input_tokens for row in archive.ledger() if row.conversation == s["id"]] for s in scenarios
    )
    assert len(short) == len(long) == 3
    assert max(short) < min(long)


async def test_a_fault_fails_its_own_conversation_and_the_others_pay_once(own, sandbox, redis_url):
    code = f"""{ASK}
import ctypes, time

def reply(turn):
    text, fault = ask(turn), turn.data.get("fault") if turn.number == 2 else None
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    assert turn.state["turns"] == turn.number
    if fault == "raises": raise KeyError("order")
    if fault == "hangs": time.sleep(600)
    if fault == "crashes": ctypes.string_at(0)
    time.sleep(0.1)
    return 7 if fault == "rubbish" else text
"""
    told = {"raises": "KeyError: 'order'", "hangs": "no answer in 1 s", "crashes": "signal 11", "rubbish": "returned 7"}
    scenarios = [scripted(name, 3, data={"fault": name}) for name in (*told, "sound", "also-sound")]
    provider = sandbox()
    archive = await play(redis_url, config_for(provider), own(code, scenarios, agent={"turn_timeout_seconds": 1}))
    outcomes = by_name(archive)
    for name, words in told.items():
        assert outcomes[name].status == "failed"
        assert words in outcomes[name].problems[0]
        assert name == "rubbish" or "in reply" in outcomes[name].problems[0]
    assert archive.summary.conversations.passed == 2
    assert archive.summary.usage.calls == 4 * 2 + 2 * 3
    assert_books_agree(archive, provider)


async def test_a_slow_provider_fails_no_agent_and_an_endless_loop_still_does(own, sandbox, redis_url, monkeypatch):
    monkeypatch.setattr(session, "MAX_UNCOUNTED_CALLS", 2)
    code = f"""{ASK}
def reply(turn):
    while turn.data["loops"]:
        ask(turn)
    return ask(turn)
"""
    scenarios = [scripted(name, data={"loops": name == "loops"}) for name in ("waits", "loops")]
    provider = sandbox(intercept=lambda _, body: Hang(1.5 if "waits" in json.dumps(body) else 0.1))
    archive = await play(redis_url, config_for(provider), own(code, scenarios, agent={"turn_timeout_seconds": 1}))
    outcomes = by_name(archive)
    assert outcomes["waits"].status == "passed", outcomes["waits"].problems
    assert outcomes["loops"].status == "failed" and "no answer in 1 s" in outcomes["loops"].problems[0]


async def test_an_agent_that_bypasses_the_gateway_stops_the_run_early(own, sandbox, redis_url, tmp_path):
    code = "def reply(turn):\n    with open('turns', 'a') as log: log.write('x')\n    return 'From elsewhere.'"
    archive = await play(redis_url, config_for(sandbox()), own(code, 50, 3))
    assert (archive.summary.state, archive.summary.exit_status) == ("stopped", 3)
    assert "none of its calls reached the gateway" in archive.summary.reason
    assert len((tmp_path / "turns").read_text()) <= routing.MAX_SILENT_TURNS + routing.MAX_UNPROVEN


async def test_a_run_too_short_to_be_stopped_does_not_pass_unmetered(own, sandbox, redis_url):
    summary = (await play(redis_url, config_for(sandbox()), own("def reply(turn): return 'From elsewhere.'"))).summary
    assert (summary.state, summary.exit_status, summary.gate) == ("stopped", 3, None)
    assert "none of its calls reached the gateway" in summary.reason


async def test_arms_get_their_params_side_by_side_and_a_canned_greeting_is_no_fault(own, sandbox, redis_url):
    code = f"{ASK}\ndef reply(turn):\n    return ask(turn) if turn.number > 1 else '{{a}} {{b}}'.format(**turn.params)"
    arms = {"kind": {}, "rude": {"agent": {"params": {"b": "forbidden"}}}}
    suite = own(code, 4, 2, {"params": {"a": "Hello", "b": "there"}}, arms=arms, repeats=2)
    archive = await play(redis_url, config_for(sandbox()), suite)
    counts = {arm: (of.total, of.passed, of.failed) for arm, of in archive.summary.arms.items()}
    assert counts == {"kind": (8, 8, 0), "rude": (8, 0, 8)}
    outcomes = list(archive.outcomes())
    assert [outcome.arm for outcome in outcomes[:4]] == ["kind", "rude", "rude", "kind"]
    assert len(by_name(archive)) == 16
    assert {t.conversation: t.turns[0].reply for t in archive.transcripts()}["case-3@rude#2"] == "Hello forbidden"


async def test_a_deployed_agent_is_billed_by_its_own_word_and_labelled(sandbox, redis_url, monkeypatch):
    monkeypatch.setenv("STAGING_AUTH", "Bearer staging-secret")

    async def reply(request):
        turn = await request.json()
        if "case-2" in turn["messages"][0]["content"]:
            return web.Response(status=500, text=f"the stack trace, {request.headers['authorization']}")
        if status := {"case-3": 429, "case-4": 308}.get(turn["messages"][0]["content"][:6]):
            return web.Response(status=status)
        usage = {"prompt_tokens": 70, "completion_tokens": 5}
        return web.json_response({"reply": json.dumps(turn["state"]), "state": {"n": turn["number"]}, "usage": usage})

    app = web.Application()
    app.router.add_post("/", reply)
    async with TestServer(app) as server:
        agent = {
            "model": "agent",
            "url": str(server.make_url("/")),
            "headers": {"Authorization": {"env": "STAGING_AUTH"}},
            "budget": {"input_tokens": 1000, "output_tokens": 9},
        }
        archive = await play(redis_url, config_for(sandbox()), suite_of(5, 2) | {"agent": agent})
    assert [turn.reply for turn in next(archive.transcripts()).turns] == ["{}", '{"n": 1}']
    assert by_name(archive)["case-2"].problems == (
        "turn 1: the agent answered HTTP 500\nthe stack trace, Bearer [secret]",
    )
    assert [by_name(archive)[f"case-{n}"].status for n in (2, 3, 4)] == ["failed", "errored", "errored"]
    assert archive.summary.usage.input_tokens == 4 * 70 + 3 * 1000
    assert any("4 turns are what it reported" in notice for notice in archive.summary.notices)
