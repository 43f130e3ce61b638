"""Whole runs against a provider that refuses, throttles and bills as real vendors do."""

import json
from decimal import Decimal

import openai
import pytest

from tests.support.in_process import load, play
from tests.support.mock_provider import Answer, RawResponse
from tests.support.project import config_for, scripted, suite_of
from tests.workers.gateway.rig import rigged, say
from tokenfloor.metering.providers import open_providers
from tokenfloor.providers.workarounds import NO_SCHEMA
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

OLD_NAME = RawResponse(400, {}, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}})
BAD_CALL = RawResponse(400, {}, {"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}})
FIND = {"name": "find", "result": "x"}


async def test_a_workaround_gets_a_notice_and_is_kept_on_resume_but_not_for_another_run(sandbox, redis_url):
    broken = RawResponse(400, {}, {"error": {"message": "No."}})
    provider = sandbox(intercept=lambda _, body: OLD_NAME if "max_tokens" in body else broken)
    config = config_for(provider)
    first = (await play(redis_url, config, suite_of())).summary
    assert [notice for notice in first.notices if "max_completion_tokens" in notice and "'agent'" in notice]

    provider.intercept = lambda *_: None
    assert (await play(redis_url, config)).summary.conversations.passed == 1
    other = (await play(redis_url, config, suite_of(), run_id="other")).summary
    assert ["max_tokens" in call.body for call in provider.books.calls] == [True, False, False, True]
    assert not [notice for notice in other.notices if "max_completion_tokens" in notice]


async def test_a_workaround_reaches_the_runs_other_workers_and_no_other_run_on_the_same_worker(sandbox, redis_url):
    config, _ = load(config_for(sandbox()))
    async with (
        connected(redis_url, True, 15) as db,
        open_providers(config, db) as one,
        open_providers(config, db) as two,
    ):
        ours = one.workarounds("a", RunStore(db, "a"))
        await ours.adopt(one.routes["agent"]["main"], NO_SCHEMA, "HTTP 400")
        seen = []
        for worker, run, model in ((two, "a", "agent"), (two, "a", "judge"), (one, "b", "agent")):
            adopted = worker.workarounds(run, RunStore(db, run))
            await adopted.refresh()
            seen.append(adopted.history(worker.routes[model]["main"])[-1])
    assert seen == [{NO_SCHEMA}, set(), set()]


async def test_a_reply_from_before_a_workaround_is_not_paid_for_again(sandbox, redis_url):
    def answer(body):
        return "Found." if body["messages"][-1]["role"] == "tool" else Answer(tool_calls=[("find", {})])

    refusals = {2: OLD_NAME, 3: RawResponse(400, {}, {"error": {"message": "No."}})}
    provider = sandbox(respond=answer, intercept=lambda number, _: refusals.get(number))
    config = config_for(provider)
    assert (await play(redis_url, config, suite_of(agent={"tools": [FIND]}))).summary.conversations.errored == 1
    assert (await play(redis_url, config)).summary.conversations.passed == 1
    assert [call.status for call in provider.books.calls] == [200, 400, 400, 200]


async def test_a_malformed_tool_call_fails_the_agent_and_is_an_error_in_the_user(sandbox, redis_url):
    provider = sandbox(intercept=lambda *_: BAD_CALL)
    unscripted = scripted("user") | {"script": {}, "max_turns": 1}
    suite = suite_of([scripted("agent"), unscripted], agent={"tools": [FIND]}, user={"model": "user"})
    outcomes = (await play(redis_url, config_for(provider), suite)).outcomes()
    assert [outcome.status for outcome in outcomes] == ["failed", "errored"]


async def test_a_402_that_passes_is_waited_out_and_a_stated_cost_needs_no_price(sandbox, redis_url):
    held = RawResponse(402, {"retry-after": "0.05"}, {"error": {"message": "Too much in flight."}})
    choice = {"message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
    reply = RawResponse(
        200, {}, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.25}}
    )
    config = config_for(sandbox(intercept=lambda number, _: held if number == 1 else reply))
    del config["models"]["agent"]["price"]
    archive = await play(redis_url, config, suite_of(2))
    assert (archive.summary.conversations.passed, archive.summary.cost_usd) == (2, Decimal("0.5"))
    assert sorted(row.status for row in archive.ledger()) == ["ok", "ok", "refused"]


@pytest.mark.parametrize("when", ["at once", "in mid-stream"])
async def test_an_own_agent_is_handed_its_models_malformed_call_and_no_error_is_ours(redis_url, when):
    events = ({"choices": [{"index": 0, "delta": {"content": "Let me look."}}]}, BAD_CALL.body)
    stream = RawResponse(
        200, {"content-type": "text/event-stream"}, "".join(f"data: {json.dumps(e)}\n\n" for e in events)
    )
    async with rigged(redis_url, intercept=lambda *_: BAD_CALL if when == "at once" else stream) as rig:
        async with rig.turn() as seen:
            with pytest.raises(openai.APIError) as raised:
                await say(rig.client(), stream=True)
        assert (raised.value.code, seen.fault, len(rig.books.calls)) == ("tool_use_failed", None, 1)
