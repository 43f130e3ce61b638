import json
import sys
from contextlib import nullcontext

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.grading.evaluators.test_judging_again import again
from tests.support.books import calls_by
from tests.support.in_process import load, play
from tests.support.mock_provider import RawResponse
from tests.support.project import config_for, scripted, suite_of
from tests.workers.agents.test_own_agents import by_name
from tokenfloor.archive import HEAD_FILE, Archive
from tokenfloor.core.errors import InputError
from tokenfloor.reports.summary import gate_words, unexercised_checks
from tokenfloor.runs.regrade import Changes, Regrading
from tokenfloor.runs.repeated_errors import MAX_ALIKE
from tokenfloor.runs.routing import MAX_UNPROVEN
from tokenfloor.runs.start import id_in_use
from tokenfloor.runs.tool_evidence import is_typo_of

CALL = """
import contextlib, json, os, urllib.request

def call(turn, path="chat/completions", key=None, **fields):
    body = json.dumps({"model": turn.model, "max_tokens": 50, "messages": turn.messages} | fields).encode()
    headers = {"authorization": f"Bearer {key or turn.api_key}", "content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(f"{turn.base_url}/{path}", body, headers)) as answer:
        return json.load(answer)["choices"][0]["message"]["content"]
"""
BUDGET = {"input_tokens": 100, "output_tokens": 9}


def assert_outcomes(archive, expected):
    """`expected` has each conversation's status, and words from its first problem."""
    outcomes = by_name(archive)
    assert {name: outcome.status for name, outcome in outcomes.items()} == {n: e[0] for n, e in expected.items()}
    for name, (_, words) in expected.items():
        assert words in "".join(outcomes[name].problems[:1]), name


async def test_wiring_and_swallowed_refusals_are_errors_and_the_agents_own_faults_are_not(own, sandbox, redis_url):
    code = f"""{CALL}
def reply(turn):
    with contextlib.suppress(OSError):
        call(turn, **turn.data.get("swallows", {{}}))
    exec(turn.data.get("does", ""))
    return call(turn, max_tokens=turn.data.get("cap", 50))

def two_arguments(turn, other): pass
def misshapen(turn): return {{"answer": "Hello"}}
"""
    cases = {
        "model": ({"swallows": {"model": "guard-mini"}}, "errored", "'guard-mini' is not in the config"),
        "sdk": ({"swallows": {"path": "messages"}}, "errored", "does not support the Messages API"),
        "path": ({"swallows": {"path": "batches"}}, "errored", "POST /v1/batches is not forwarded"),
        "malformed": ({"swallows": {"stream": "yes"}}, "passed", ""),
        "import": ({"does": "import not_installed"}, "errored", "No module named 'not_installed'"),
        "bug": ({"does": "len(7)"}, "failed", "raised TypeError"),
        "silent": ({"cap": 2}, "failed", "said nothing"),
        "cut-off": ({"cap": 1}, "errored", "was cut off"),
    }
    scenarios = [scripted(name, data=data) for name, (data, *_) in cases.items()]
    nothing = {"choices": [{"message": {"role": "assistant", "content": None}, "finish_reason": "stop"}]}
    provider = sandbox(intercept=lambda _, body: RawResponse(200, body=nothing) if body["max_tokens"] == 2 else None)
    archive = await play(redis_url, config_for(provider), own(code, scenarios))
    assert_outcomes(archive, {name: expected for name, (_, *expected) in cases.items()})

    program = {"python": None, "command": [sys.executable, "-S", "-c", "import not_installed"]}
    agents = {"signature": {"python": "mine:two_arguments"}, "shape": {"python": "mine:misshapen"}, "program": program}
    arms = {name: {"agent": agent} for name, agent in (agents | {"absent": {"python": "mine:absent"}}).items()}
    archive = await play(redis_url, config_for(sandbox()), own(code, arms=arms), run_id="arms")
    told = {"signature": "'other'", "shape": "no answer that could be read", "program": "lacks", "absent": "be loaded"}
    assert_outcomes(archive, {f"case-0@{arm}": ("errored", words) for arm, words in told.items()})


async def test_a_swallowed_call_with_the_processs_own_key_errors_the_turn(own, sandbox, redis_url):
    code = f"""{CALL}
def reply(turn):
    with contextlib.suppress(OSError):
        call(turn, key=os.environ["OPENAI_API_KEY"])
    return call(turn) + os.environ["OPENAI_AGENTS_DISABLE_TRACING"]
"""
    archive = await play(redis_url, config_for(sandbox()), own(code))
    assert_outcomes(archive, {"case-0": ("errored", "belongs to no conversation")})


async def test_errors_that_repeat_stop_the_run_and_it_resumes_once_the_config_has_the_model(own, sandbox, redis_url):
    config = config_for(provider := sandbox())
    suite = own(f"{CALL}\ndef reply(turn): return call(turn, model='other')", 30)
    summary = (await play(redis_url, config, suite)).summary
    assert (summary.state, summary.exit_status, summary.conversations.failed) == ("stopped", 3, 0)
    assert "the same error" in summary.reason
    assert "'other' is not in the config" in summary.reason
    assert MAX_ALIKE <= summary.conversations.errored <= MAX_ALIKE + MAX_UNPROVEN

    config["models"]["other"] = config["models"]["agent"]
    assert (await play(redis_url, config)).summary.conversations.passed == len(calls_by("agent", provider)) == 30


async def test_errors_between_graded_conversations_stop_nothing(own, sandbox, redis_url):
    code = f"{CALL}\ndef reply(turn): return call(turn, **turn.data)"
    scenarios = [scripted(f"case-{n}", data={"model": "other"} if n % 2 else {}) for n in range(2 * MAX_ALIKE + 2)]
    summary = (await play(redis_url, config_for(sandbox()), own(code, scenarios, agent={"max_at_once": 2}))).summary
    assert (summary.state, summary.conversations.errored) == ("finished", MAX_ALIKE + 1)


async def test_a_tool_name_must_be_offered_somewhere_in_the_run_and_an_arm_has_its_own_model(own, sandbox, redis_url):
    code = f"""{CALL}
def reply(turn):
    tools = [{{"type": "function", "function": {{"name": name}}}} for name in turn.data["tools"]]
    return call(turn, tools=tools, tool_choice="none")
"""
    checks = {"typo": "never calls refnud", "typo-2": "calls refnud", "elsewhere": "never calls refund"}
    scenarios = [scripted(name, checks=[check], data={"tools": ["search"]}) for name, check in checks.items()]
    scenarios.append(scripted("offers", data={"tools": ["refund"]}))
    config = config_for(sandbox(respond=lambda _: "Hello."))
    config["models"]["twin"] = config["models"]["agent"]
    suite = own(code, scenarios, agent={"max_at_once": 1}, arms={"a": {}, "b": {"agent": {"model": "twin"}}})
    archive = await play(redis_url, config, suite)
    expected = dict.fromkeys(("typo", "typo-2"), ("errored", "did you mean 'refund'?"))
    expected |= dict.fromkeys(("elsewhere", "offers"), ("passed", ""))
    assert_outcomes(archive, {f"{name}@{arm}": each for name, each in expected.items() for arm in "ab"})
    assert (archive.summary.exit_status, archive.summary.arms["b"].errored) == (3, 2)
    assert {(row.conversation[-1], row.model) for row in archive.ledger()} == {("a", "agent"), ("b", "twin")}

    again = await play(redis_url, config)
    assert (again.summary.conversations, again.summary.usage) == (archive.summary.conversations, archive.summary.usage)


async def test_an_agent_that_ignores_its_arms_model_gets_a_notice(own, sandbox, redis_url):
    arms = {"a": {}, "b": {"agent": {"model": "judge"}}}
    suite = own(f"{CALL}\ndef reply(turn): return call(turn, model='agent')", arms=arms)
    notices = (await play(redis_url, config_for(sandbox()), suite)).summary.notices
    assert [notice.partition(" called")[0] for notice in notices if "never the suite's model" in notice] == [
        "The agent of arm 'b'"
    ]


async def test_tool_use_is_graded_only_for_a_deployed_agent_that_reports_it(sandbox, redis_url):
    async def reply(request):
        words = (await request.json())["messages"][0]["content"]
        calls = [{"id": "1", "function": {"name": "search", "arguments": "{}"}}]
        steps = [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": "Found."}]
        return web.json_response({"reply": steps if request.path == "/open" and "plain" in words else "Done."})

    app = web.Application()
    app.router.add_post("/{kind:open|closed}", reply)
    async with TestServer(app) as server:
        arms = {kind: {"agent": {"url": str(server.make_url(f"/{kind}"))}} for kind in ("open", "closed", "lost")}
        agent = {"model": "agent", "budget": BUDGET} | arms["closed"]["agent"]
        scenarios = [scripted("tools", checks=[{"exactly": []}]), scripted("plain")]
        archive = await play(redis_url, config_for(sandbox()), suite_of(scenarios, arms=arms) | {"agent": agent})
        many = suite_of(60, evaluators={"include": ["tool_call_success"]}) | {"agent": agent | {"max_at_once": 2}}
        stopped = (await play(redis_url, config_for(sandbox()), many, run_id="many")).summary
    expected = dict.fromkeys(("tools@open", "plain@open", "plain@closed"), ("passed", ""))
    expected |= dict.fromkeys(("tools@lost", "plain@lost"), ("errored", "HTTP 404"))
    assert_outcomes(archive, expected | {"tools@closed": ("errored", "cannot be seen")})
    assert (stopped.state, stopped.conversations.passed) == ("stopped", 0)
    assert "the evaluator tool_call_success needs" in stopped.reason


async def test_what_its_provider_may_have_caused_fails_no_agent_with_a_budget(own, sandbox, redis_url):
    code = "import time\nclass APITimeoutError(Exception): pass\ndef reply(turn): exec(turn.data['does'])"
    cases = {
        "slow": ("time.sleep(600)", "errored", "no answer in 2 s"),
        "gave-up": ("raise APITimeoutError('Request timed out.')", "errored", "the provider may be at fault"),
        "bug": ("len(7)", "failed", "raised TypeError"),
    }
    scenarios = [scripted(name, data={"does": does}) for name, (does, *_) in cases.items()]
    suite = own(code, scenarios, agent={"budget": BUDGET, "turn_timeout_seconds": 2})
    archive = await play(redis_url, config_for(sandbox()), suite)
    assert_outcomes(archive, {name: expected for name, (_, *expected) in cases.items()})


async def test_judging_again_refuses_a_new_check_of_calls_that_were_not_seen(own, sandbox, redis_url):
    code = f"""{CALL}
def reply(turn):
    return call(turn, tools=[{{"type": "function", "function": {{"name": "refund"}}}}], tool_choice="none")

def unseen(turn): return "Done."
def listed(turn): return [{{"role": "assistant", "content": "Done."}}]
"""
    config = config_for(sandbox(respond=lambda _: "Hello."))

    def checking(check):
        return Changes(suite=load(config, own(code, [scripted("case-0", checks=[check])]))[1])

    for name, check, refusal in (
        ("unseen", "never calls refund", "cannot be seen"),
        ("reply", "never calls refnud", "did you mean 'refund'"),
        ("listed", "never calls refund", None),
    ):
        agent = {"python": f"mine:{name}"} | ({} if name == "reply" else {"budget": BUDGET})
        played = await play(redis_url, config, own(code, agent=agent), run_id=name)
        judged = await again(redis_url, config, played, f"{name}-judged", checking("lacks sorry"))
        head = json.loads((played.folder / HEAD_FILE).read_text())
        del head["tool_evidence"]  # as 0.1.0 wrote it
        (played.folder / HEAD_FILE).write_text(json.dumps(head))
        for archive in (played, judged, *[Archive(played.folder)] * (name == "unseen")):
            with pytest.raises(InputError, match=refusal) if refusal else nullcontext():
                Regrading(archive, checking(check), load(config)[0], "new")
        if name == "reply":
            Regrading(Archive(played.folder), checking("never calls refund"), load(config)[0], "new")


def test_a_typo_is_told_from_a_sibling_tool():
    for typo in ("place_ordr", "place_orde", "plcae_order", "place_ordar", "place_orderr", "placeOrder", "place-order"):
        assert is_typo_of(typo, "place_order"), typo
    siblings = "cancel_order/place_order get_user/set_user get_user/get_users lock/unlock lock_user/block_user"
    for pair in f"{siblings} get_card/get_cart search_v1/search_v2 get_state/get_stats plan_a/plan_b".split():
        one, other = pair.split("/")
        assert not is_typo_of(one, other) and not is_typo_of(other, one), pair


async def test_an_agent_with_no_model_costs_nothing_and_its_misspelt_checks_are_errors(own, sandbox, redis_url):
    code = """
def reply(turn):
    calls = [{"id": "1", "function": {"name": "place_order", "arguments": '{"quantity": 50}'}}]
    return [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": "Ordered."}]
"""
    tools = {"typo": "place_ordr", "right": "place_order", "sibling": "cancel_order"}
    scenarios = [scripted(name, checks=[f"{tool} quantity at most 10"]) for name, tool in tools.items()]
    suite = own(code, scenarios, agent={"budget": {"calls": 0}}) | {"gate": {"pass_rate": 0.5, "max_errored": 0.5}}
    archive = await play(redis_url, config_for(sandbox()), suite)
    expected = {"typo": ("errored", "did you mean 'place_order'?"), "right": ("failed", "is above 10")}
    assert_outcomes(archive, expected | {"sibling": ("passed", "")})
    summary = archive.summary
    assert (summary.state, summary.cost_usd, summary.usage.calls) == ("finished", 0, 0)
    assert "cancel_order" in unexercised_checks(summary)
    assert gate_words(summary)[1].startswith("the pass rate is at least 50%")
    refusal = str(id_in_use(summary.run_id))
    assert f"a finished run of the suite {summary.suite!r}" in refusal and "resume" not in refusal
