"""tau2-bench's results and Inspect's logs."""

import json
import tracemalloc

import pytest

from tokenfloor.core.errors import InputError
from tokenfloor.importing.run import import_run

HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
TOKENS = {"prompt_tokens": 100, "completion_tokens": 5}


def simulation(trial, reason="user_stop", reward=1.0, messages=HELLO):
    grade = {"reward_info": {"reward": reward}, "termination_reason": reason}
    return {"id": f"sim-{trial}", "task_id": "roaming", "trial": trial, "messages": messages, **grade}


def sample(name, scores=None, **fields):
    scored = {scorer: {"value": value} for scorer, value in (scores or {}).items()}
    return {"id": name, "epoch": 1, "messages": HELLO, "scores": scored, **fields}


def log(*samples, status="success"):
    return {"version": 2, "status": status, "eval": {"model": "lab/agent"}, "samples": list(samples)}


def test_tau2_leaves_out_the_users_own_tool_calls(imported):
    messages = [
        {"role": "assistant", "content": "How can I help?", "usage": None},
        {"role": "user", "content": "No signal."},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "get_line", "arguments": {"n": 1}}], "usage": TOKENS},
        {"role": "tool", "id": "a", "content": "No such line", "requestor": "assistant", "error": True},
        {"role": "assistant", "content": "Restart it.", "usage": TOKENS, "raw_data": {"finish_reason": "stop"}},
        {"role": "user", "tool_calls": [{"id": "u", "name": "reboot", "arguments": {}, "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "Restarted", "requestor": "user", "error": False},
        {"role": "user", "content": "It works. ###STOP###", "usage": TOKENS},
    ]
    task = {"id": "roaming", "user_scenario": {"instructions": {"reason_for_call": "Get a signal."}}}
    run = imported({"simulations": [simulation(0, messages=messages)], "tasks": [task]})
    [turn] = next(run.transcripts()).turns
    [call] = turn.tool_calls
    assert (call.name, turn.result_of(call).is_error, turn.messages[-1].finish) == ("get_line", True, "stop")
    assert [(o.conversation, o.status, o.ending.by) for o in run.outcomes] == [("roaming#1", "passed", "user")]
    assert run.summary.usage.input_tokens == 200


def test_tau2_tells_the_agents_failures_from_errors(imported):
    endings = [("max_steps", 0), ("too_many_errors", 0), ("infrastructure_error", 1), ("user_error", 0)]
    run = imported([simulation(trial, *ending) for trial, ending in enumerate(endings)])
    assert [outcome.status for outcome in run.outcomes] == ["failed", "failed", "errored", "errored"]
    assert (run.summary.conversations.errored, len(run.summary.problems)) == (2, 4)


def test_inspects_scores_are_grades_and_its_errors_are_not(imported):
    run = imported(
        log(
            sample("right", {"match": "C", "parts": {"a": True, "b": 1.0}, "stars": 1}),
            sample("right", {"match": "P", "stars": 4}, epoch=2),
            sample("one part wrong", {"match": "C", "parts": {"a": True, "b": 0}}),
            sample("only stars", {"stars": 1}),
            sample("half scored", {"match": "C", "parts": float("nan")}),
            sample("crashed", {"match": "C"}, error={"message": "No sandbox."}),
            sample("stopped", limit={"type": "token"}),
            status="cancelled",
        )
    )
    assert {outcome.conversation: outcome.status for outcome in run.outcomes} == {
        "right#1": "passed",
        "right#2": "failed",
        "one part wrong#1": "failed",
        "only stars#1": "ungraded",
        "half scored#1": "ungraded",
        "crashed#1": "errored",
        "stopped#1": "errored",
    }
    assert "'stars' is not from 0 to 1" in run.summary.notices[1]
    assert "'cancelled'" in run.summary.notices[2]


def test_inspects_messages_and_the_agents_usage(imported):
    search = {"type": "tool_use", "id": "h", "name": "web_search", "arguments": '{"q": "x"}', "result": "found"}
    answer = {"id": "m", "role": "assistant", "content": [search, {"type": "text", "text": "attachment://long"}]}
    messages = [
        {"role": "user", "content": [{"type": "image", "image": "attachment://left-out"}]},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": "ls", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "c", "content": "", "error": {"type": "timeout", "message": "Too slow"}},
        answer,
    ]
    usage = {"input_tokens": 60, "input_tokens_cache_read": 40, "output_tokens": 5}
    output = {"usage": usage, "choices": [{"message": answer, "stop_reason": "max_tokens"}]}
    call = {"event": "model", "model": "lab/agent", "output": output}
    events = [call, call, {"event": "span_begin", "type": "scorers"}, call]
    run = imported(log(sample(1, messages=messages, events=events, attachments={"long": "All of it."})))
    [turn] = next(run.transcripts()).turns
    assert (turn.user, turn.reply, turn.messages[-1].finish) == ("[image]", "All of it.", "length")
    calls = [(c.name, c.hosted, turn.result_of(c).text, turn.result_of(c).is_error) for c in turn.tool_calls]
    assert calls == [("ls", False, "Too slow", True), ("web_search", True, "found", False)]
    assert (run.summary.usage.input_tokens, run.summary.usage.cache_read_tokens) == (200, 80)


def test_a_fault_in_a_log_names_the_samples_line(imported):
    broken = sample(2, messages=[{"role": "user", "content": "attachment://gone"}])
    with pytest.raises(InputError, match=r"chats\.json:3: message 1 has a reference to an attachment"):
        imported(f'{{"eval": {{}}, "samples": [\n{json.dumps(sample(1))},\n{json.dumps(broken)}]}}')


def test_a_log_is_never_held_whole(tmp_path):
    (path := tmp_path / "log.json").write_text(json.dumps(log(*(sample(n, input="x" * 70_000) for n in range(300)))))
    tracemalloc.start()
    try:
        assert import_run([path], "large").summary.conversations.total == 300
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_a_log_that_inspect_published(shared):
    summary = import_run([shared / "data/exports/inspect-log.json"], "published").summary
    assert (summary.conversations.failed, summary.usage.input_tokens, summary.usage.output_tokens) == (1, 66, 2)
