import json

from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import play
from tests.support.mock_provider import Answer, RawResponse
from tests.support.project import config_for, suite_of
from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.dialogue.agent import Recap, shown, step_prompt, summary_prompts, turns_to_summarise
from tokenfloor.spec.roles import Agent, Context


def turn(number, calls=1):
    messages = []
    for index in range(calls):
        call = ToolCall(id=f"{number}.{index}", name="look", arguments={})
        messages += [Message(role="assistant", tool_calls=(call,)), Message(role="tool", tool_call_id=call.id)]
    reply = Message(role="assistant", text="x" * 400)
    return Turn(number=number, user=f"turn {number}", scripted=True, messages=(*messages, reply))


def asks_for_summary(body):
    return "Write a summary" in json.dumps(body["messages"][-1])


@given(st.lists(st.integers(0, 3), max_size=8), st.none() | st.integers(1, 9))
def test_a_window_holds_the_latest_turns_whole(calls, window):
    turns = [turn(number, count) for number, count in enumerate(calls, 1)]
    messages = shown(Context(window=window), turns, Recap(), "now")
    everything = [*(turn.user for turn in turns), "now"]
    assert [m.text for m in messages if m.role == "user"] == everything[-(window or 99) :]
    assert messages[0].role == "user"
    assert [m.tool_call_id for m in messages if m.role == "tool"] == [c.id for m in messages for c in m.tool_calls]


def test_a_summary_is_due_past_the_size_and_leaves_the_latest_turns():
    context, turns = Context(summarise_after_tokens=400, keep_turns=1), [turn(n) for n in range(1, 9)]
    assert [turns_to_summarise(context, turns[:n], Recap()) for n in (3, 4)] == [None, 3]
    assert [turns_to_summarise(context, turns[:n], Recap(text="So.", through_turn=3)) for n in (6, 7)] == [None, 6]


def test_the_cacheable_prefix_stays_first():
    agent = Agent(model="m", system="Rules.", tools=[{"name": "look"}], context={"summarise_after_tokens": 9})
    turns, recap = [turn(n) for n in range(1, 5)], Recap(text="So far.", through_turn=1)
    usual = step_prompt(agent, None, shown(agent.context, turns, recap, "now"), 5, 9)
    cached, plain = summary_prompts(agent, None, turns[:2], recap)
    assert (usual.system, cached.system, cached.tools, plain.tools) == ("Rules.", "Rules.", usual.tools, ())
    assert cached.messages[:-1] == usual.messages[: len(cached.messages) - 1]
    assert "So far." in usual.messages[0].text and "So far." in plain.messages[0].text


async def test_a_summary_is_billed_to_the_agent_once_however_often_the_run_is_resumed(redis_url, sandbox):
    bodies = []

    def respond(body):
        bodies.append(body)
        return "The gist." if asks_for_summary(body) else "x" * 400

    refusal = RawResponse(400, body={"error": {"message": "not now"}})
    config = config_for(sandbox(respond=respond, intercept=lambda number, _: refusal if number in (5, 7) else None))
    suite = suite_of(turns=5, agent={"context": {"summarise_after_tokens": 300, "keep_turns": 1}})
    runs = [await play(redis_url, config, suite), await play(redis_url, config), await play(redis_url, config)]
    assert [run.summary.conversations.passed for run in runs] == [0, 0, 1]
    assert (sum(map(asks_for_summary, bodies)), runs[-1].summary.roles["agent"].calls) == (1, 6)
    last = json.dumps(bodies[-1]["messages"])
    assert "The gist." in last and "says 3" in last and "says 2" not in last


async def test_a_model_that_calls_a_tool_in_place_of_summarising_is_asked_without_tools(redis_url, sandbox):
    def respond(body):
        if asks_for_summary(body):
            return Answer("Let me look.", [("look", {})]) if body.get("tools") else "The gist."
        return "I recall." if "The gist." in json.dumps(body) else "Hello."

    agent = {"tools": [{"name": "look"}], "context": {"summarise_after_tokens": 1, "keep_turns": 0}}
    run = await play(redis_url, config_for(sandbox(respond=respond)), suite_of(turns=2, agent=agent))
    assert [turn.reply for turn in next(run.transcripts()).turns] == ["Hello.", "I recall."]
    assert run.summary.usage.calls == 4
