"""Default output caps leave room to think, and a reply that is cut off, filtered or empty is no whole answer."""

import json

import pytest

from tests.support.in_process import load, play
from tests.support.mock_provider import Hang, RawResponse
from tests.support.project import config_for, scripted, suite_of
from tokenfloor.app.one_off_calls import probe
from tokenfloor.core.errors import InputError
from tokenfloor.core.tokens import first_cap
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.dialogue.replies import ending_of_recording
from tokenfloor.metering import default_caps
from tokenfloor.spec.roles import Agent, SimulatedUser
from tokenfloor.spec.suite import Scenario
from tokenfloor.store.connection import connected

NO_CAP = {"max_tokens": None}
VERDICT = '{"reason": "The hours were given.", "score": 5, "verdict": "pass", "user_on_goal": "yes"}'
WORDS = {"agent": "We open at seven.", "user": "And on Sunday?", "judge": VERDICT}
TOOLS = [{"name": name, "result": "done"} for name in ("look_up", "refund", "hand_off")]


def cap_of(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def reply(text="", finish="stop", tokens=20, call=None, **more):
    message = {"role": "assistant", "content": text, **more}
    if call:
        message["tool_calls"] = [{"id": "c1", "type": "function", "function": {"name": call, "arguments": "{}"}}]
    usage = {"prompt_tokens": 50, "completion_tokens": tokens}
    return RawResponse(200, body={"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


def rejected(message):
    return RawResponse(400, body={"error": {"message": message}})


def after_thinking(body, tokens=3000, **said):
    if cap_of(body) < tokens:
        return reply(finish="length", tokens=cap_of(body))
    return reply(WORDS[body["model"]], tokens=tokens, **said)


@pytest.fixture
def model(sandbox):
    """A provider that answers by a function of the request, and keeps the requests in `.seen`."""

    def start(answer):
        def intercept(_, body):
            seen.append(body)
            return answer(body)

        seen = []
        provider = sandbox(intercept=intercept)
        provider.seen = seen
        return provider

    return start


def caps(provider, role="agent"):
    return [cap_of(body) for body in provider.seen if body["model"] == role]


def outcomes(archive):
    return {each.conversation: (each.status, " ".join(each.problems)) for each in archive.outcomes()}


async def test_only_the_first_call_of_each_role_pays_for_caps_that_are_too_low(model, redis_url):
    provider = model(after_thinking)
    scenarios = [scripted(f"case-{n}") | {"turns": 2} for n in range(8)]
    judge = {"model": "judge", "rubric": "5: right. 1: wrong.", "per_turn": False}
    suite = suite_of(scenarios, agent=NO_CAP, user={"model": "user"}, judge=judge)
    archive = await play(redis_url, config_for(provider), suite, workers=2)

    assert archive.summary.conversations.passed == 8
    assert caps(provider) == [1024] + [4096] * 16
    assert caps(provider, "user") == [512, 2048] + [8192] * 8
    assert caps(provider, "judge") == [1024] + [4096] * 8
    counts = archive.summary.incomplete_replies
    assert {role: each.retried for role, each in counts.items()} == {"agent": 1, "user": 2, "judge": 1}
    assert any("'user'" in notice and "raised to 8,192" in notice for notice in archive.summary.notices)
    assert {turn.messages[-1].finish for each in archive.transcripts() for turn in each.turns} == {"stop"}


async def test_a_reply_that_never_ends_is_an_error_and_leaves_the_cap_of_the_others_alone(model, redis_url):
    def answer(body):
        return reply("and so on", "length", cap_of(body)) if "endless" in json.dumps(body) else reply("Yes.")

    provider = model(answer)
    suite = suite_of([scripted("endless"), scripted("brief")], agent=NO_CAP | {"max_at_once": 1})
    archive = await play(redis_url, config_for(provider), suite)
    assert caps(provider) == [1024, 2048, 4096, 8192, 16_384, 32_768, 1024]
    assert [status for status, _ in outcomes(archive).values()] == ["errored", "passed"]


async def test_the_cap_stays_within_the_bucket_and_what_the_provider_takes(model, redis_url):
    provider = model(after_thinking)
    config = config_for(provider, key={"limits": {"tokens_per_minute": 3_500 * 600, "burst_seconds": 0.1}})
    assert (await play(redis_url, config, suite_of(2, agent=NO_CAP))).summary.conversations.passed == 2
    assert caps(provider) == [1024, 3072, 3072]

    too_large = rejected("max_tokens is too large. This model supports at most 8192 completion tokens.")
    provider = model(lambda body: too_large if cap_of(body) > 8192 else after_thinking(body, 5000))
    archive = await play(redis_url, config_for(provider), suite_of(2, agent=NO_CAP), run_id="other")
    assert archive.summary.conversations.passed == 2
    assert caps(provider)[-2:] == [6912, 6912]


async def test_a_tool_call_that_the_provider_found_cut_short_gets_more_room(model, redis_url):
    error = {"message": "error parsing tool call: unexpected end of JSON input"}
    provider = model(lambda body: RawResponse(400, body={"error": error}) if cap_of(body) < 2000 else reply("Yes."))
    assert (await play(redis_url, config_for(provider), suite_of(2, agent=NO_CAP))).summary.conversations.passed == 2
    assert caps(provider) == [1024, 4096, 4096]


async def test_resume_replays_what_was_paid_for_under_a_lower_cap_and_cures_a_cut_off_reply(model, redis_url):
    def answer(body):
        results = sum(message["role"] == "tool" for message in body["messages"])
        return after_thinking(body, (100, 3000, 9000)[results], call="look_up" if results < 2 else None)

    provider = model(answer)
    config = config_for(provider)
    config["models"]["agent"]["max_output_tokens"] = 6000
    archive = await play(redis_url, config, suite_of(agent=NO_CAP | {"tools": TOOLS}))
    assert caps(provider) == [1024, 1024, 4096, 4096, 6000]
    ((status, problem),) = outcomes(archive).values()
    assert status == "errored" and "max_output_tokens" in problem

    provider.seen.clear()
    assert (await play(redis_url, config_for(provider))).summary.conversations.passed == 1
    assert caps(provider) == [4096, 16_384]
    assert all(len(body["messages"]) == 6 for body in provider.seen)


async def test_nobody_waits_for_good_on_a_first_call_that_fails_or_hangs(model, redis_url, monkeypatch):
    monkeypatch.setattr(default_caps, "ALONE_SECONDS", 3600)
    provider = model(lambda body: rejected("No.") if len(provider.seen) == 1 else reply("Yes."))
    counts = (await play(redis_url, config_for(provider), suite_of(3, agent=NO_CAP))).summary.conversations
    assert (counts.passed, counts.errored) == (2, 1)

    monkeypatch.setattr(default_caps, "ALONE_SECONDS", 0.1)
    provider = model(
        lambda body: Hang() if body["model"] == "user" and len(caps(provider, "user")) == 1 else reply("Hi.")
    )
    suite = suite_of([scripted(name) | {"turns": 2} for name in "ab"], user={"model": "user"})
    archive = await play(redis_url, config_for(provider, key={"timeout_seconds": 2}), suite, run_id="hung")
    hung, other, again = (body for body in provider.seen if body["model"] == "user")
    assert hung == again != other and archive.summary.conversations.passed == 2


async def test_what_is_no_whole_answer_never_passes(model, redis_url):
    first = {
        "mid-sentence": reply("Bring the receipt and the", "length"),
        "thinking": reply("", "length"),
        "half-a-call": reply("", "length", call="refund"),
        "filtered": reply("Here is how to", "content_filter", call="refund"),
        "declines": reply(None, refusal="I cannot help with that."),
        "silent": reply(" "),
        "garbled": RawResponse(
            400, body={"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}}
        ),
        "looks-up": reply("", call="look_up"),
        "speaks-first": reply("Refunded.", call="refund"),
        "asked-for": reply("", call="refund"),
        "hands-off": reply("", call="hand_off"),
    }

    def answer(body):
        last = body["messages"][-1]
        return reply("") if last["role"] == "tool" else first[last["content"].split()[0]]

    provider = model(answer)
    extra = {"asked-for": {"checks": [{"called": "refund"}]}, "hands-off": {"end_on_tool": ["hand_off"]}}
    scenarios = [scripted(name, **extra.get(name, {})) for name in first]
    archive = await play(redis_url, config_for(provider), suite_of(scenarios, agent={"tools": TOOLS}))
    found = outcomes(archive)
    expected = dict.fromkeys(first, "passed") | dict.fromkeys(("silent", "garbled", "looks-up"), "failed")
    expected |= dict.fromkeys(("mid-sentence", "thinking", "half-a-call", "filtered"), "errored")
    assert {name: status for name, (status, _) in found.items()} == expected
    assert 'after "Bring the receipt and the": raise agent.max_tokens (100)' in found["mid-sentence"][1]
    assert found["silent"][1] == "turn 1: the agent said nothing"
    assert set(caps(provider)) == {100}
    assert sum(body["messages"][-1]["role"] == "tool" for body in provider.seen) == 4
    counts = archive.summary.incomplete_replies["agent"]
    assert (counts.retried, counts.cut_off, counts.filtered, counts.empty) == (0, 3, 1, 2)
    assert any("cut off 3 replies" in notice and "agent.max_tokens" in notice for notice in archive.summary.notices)

    accepting = suite_of(scenarios[:3], agent={"tools": TOOLS, "accept_cut_off": True})
    archive = await play(redis_url, config_for(provider), accepting, run_id="accepting")
    assert [status for status, _ in outcomes(archive).values()] == ["passed", "errored", "errored"]


async def test_the_user_is_asked_once_more_and_neither_it_nor_a_summary_may_be_cut_off(model, redis_url):
    def answer(body):
        asked = json.dumps(body)
        if body["model"] == "agent":
            return reply("They want", "length") if "Write a summary" in asked else reply("Seven. " * 200)
        if "Be cut." in asked:
            return reply("And on", "length")
        return reply("" if "Be mute." in asked or "had no words" not in asked else "And on Sunday?")

    provider = model(answer)
    scenarios = [scripted(name) | {"turns": 2} for name in ("shy", "mute", "cut")] + [scripted("long", 3)]
    context = {"summarise_after_tokens": 500, "keep_turns": 1}
    suite = suite_of(scenarios, user={"model": "user", "max_tokens": 50}, agent={"context": context})
    found = outcomes(await play(redis_url, config_for(provider), suite))
    assert [status for status, _ in found.values()] == ["passed", "errored", "errored", "errored"]
    assert "asked twice" in found["mute"][1] and "user.max_tokens" in found["cut"][1]
    assert "the summary of the earlier turns was cut off" in found["long"][1]
    assert len(caps(provider, "user")) == 5


async def test_a_key_is_found_good_though_its_model_makes_an_error_of_a_low_cap(model, redis_url, monkeypatch):
    monkeypatch.setenv("SANDBOX_KEY", "sk-test")
    ran_out = rejected("Could not finish the message because max_tokens or model output limit was reached.")
    provider = model(lambda body: ran_out if cap_of(body) < 2000 else reply("OK"))
    async with connected(redis_url) as db:
        assert not (await probe(load(config_for(provider))[0], db, "main", "agent")).error
    assert caps(provider) == [16, 1024, 4096]


def test_the_first_cap_is_above_a_stated_budget_for_thinking():
    assert first_cap("agent", {"thinking": {"type": "enabled", "budget_tokens": 2000}}) == 3024
    assert first_cap("user", {"thinking": {"type": "adaptive"}}) == 512


def test_cut_off_replies_can_be_accepted_only_under_a_stated_cap(sandbox):
    with pytest.raises(InputError, match="needs `max_tokens`"):
        load(config_for(sandbox()), suite_of(agent=NO_CAP | {"accept_cut_off": True}))


@pytest.mark.parametrize(
    ("said", "by"),
    [
        ({"text": "Seven."}, None),
        ({"text": "Sev", "finish": "length"}, "error"),
        ({"finish": "refusal"}, "error"),
        ({}, "agent_failure"),
        ({"tool_calls": (ToolCall(id="1", name="transfer", arguments={}),)}, None),
        (None, None),
    ],
)
def test_a_recording_is_held_to_the_same_rule_but_may_stop_anywhere(said, by):
    messages = () if said is None else (Message(role="assistant", **said),)
    turn = Turn(number=1, user="When?", scripted=True, messages=messages)
    ending = ending_of_recording([turn], Scenario(id="a", script={1: turn.user}))
    assert (ending and ending.by) == by


async def test_a_full_context_window_is_not_paid_for_under_every_cap(model, redis_url):
    provider = model(lambda _: reply("We open at", "length", tokens=300))
    archive = await play(redis_url, config_for(provider), suite_of(agent=NO_CAP))
    assert caps(provider) == [1024, 2048]
    ((status, problem),) = outcomes(archive).values()
    assert status == "errored" and "context window" in problem


def test_a_cap_in_params_is_refused_where_it_would_be_replaced():
    params = {"max_output_tokens": 200}
    for speaker in (Agent, SimulatedUser):
        with pytest.raises(ValueError, match="put `max_tokens` beside params"):
            speaker(model="m", params=params)
    assert Agent(model="m", python="agent:reply", params=params).params == params


@pytest.mark.parametrize("role", ["agent", "user", "judge"])
async def test_a_run_stops_when_one_role_is_cut_off_every_time(model, redis_url, role):
    provider = model(lambda body: reply("We", "length") if body["model"] == role else reply(WORDS[body["model"]]))
    scenarios = [scripted(f"case-{n}") | {"turns": 2} for n in range(20)]
    judge = {"model": "judge", "rubric": "5: right. 1: wrong.", "per_turn": False, "max_tokens": 100}
    suite = suite_of(scenarios, agent={"max_at_once": 2}, user={"model": "user", "max_tokens": 50}, judge=judge)
    summary = (await play(redis_url, config_for(provider), suite)).summary
    assert summary.state == "stopped" and 10 <= summary.conversations.errored < 20
