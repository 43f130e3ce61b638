"""One conversation in each format of messages: a call that fails, a call that works, and an answer."""

import json

import pytest

from tokenfloor.archive import Archive
from tokenfloor.core.errors import InputError
from tokenfloor.importing.run import import_run
from tokenfloor.spec.suite import Suite
from tokenfloor_workers.agents.returned import read_returned

ASK, ANSWER, THOUGHT, BYTES = "Is room 4 free?", "It is free.", "Look it up first.", "QUJD" * 40
ROOM = {"room": 4}
USAGE = {"input_tokens": 100, "output_tokens": 5, "input_token_details": {"cache_read": 40}}


def text(words):
    return {"type": "text", "text": words}


RESPONSES = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASK}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}]},
    {"type": "mcp_call", "id": "a", "name": "look", "arguments": json.dumps(ROOM), "error": "down"},
    {"type": "function_call", "call_id": "b", "name": "look", "arguments": json.dumps(ROOM)},
    {"type": "function_call_output", "call_id": "b", "output": "free"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
LANGCHAIN = [
    {"type": "human", "content": ASK},
    {
        "type": "ai",
        "content": [{"type": "thinking", "thinking": THOUGHT}, {"type": "tool_use", "id": "a", "name": "look"}],
        "tool_calls": [{"id": "a", "name": "look", "args": ROOM}],
        "usage_metadata": USAGE,
    },
    {"type": "tool", "tool_call_id": "a", "content": "down", "status": "error"},
    {"type": "ai", "content": "", "tool_calls": [{"id": "b", "name": "look", "args": ROOM}], "usage_metadata": USAGE},
    {"type": "tool", "tool_call_id": "b", "content": [text("free"), {"type": "image", "base64": BYTES}]},
    {"type": "ai", "content": ANSWER, "usage_metadata": USAGE, "response_metadata": {"stop_reason": "end_turn"}},
]
CLASSES = {"human": "HumanMessage", "ai": "AIMessageChunk", "tool": "ToolMessage"}
LANGCHAIN_BLOCKS = [
    {"role": "user", "content": [text(ASK)]},
    {
        "role": "assistant",
        "content": [
            {"type": "reasoning", "reasoning": THOUGHT},
            {"type": "server_tool_call", "id": "a", "name": "look", "args": ROOM},
            {"type": "server_tool_result", "tool_call_id": "a", "status": "error", "output": "down"},
            {"type": "tool_call", "id": "b", "name": "look", "args": ROOM},
        ],
    },
    {"role": "tool", "tool_call_id": "b", "content": "free"},
    {"role": "assistant", "content": [text(ANSWER)]},
]


def model_messages(arguments, failed, worked):
    first, second = ({"type": "tool-call", "toolCallId": each, "toolName": "look", arguments: ROOM} for each in "ab")
    results = [{"type": "tool-result", "toolCallId": "a"} | failed, {"type": "tool-result", "toolCallId": "b"} | worked]
    return [
        {"role": "user", "content": ASK},
        {"role": "assistant", "content": [{"type": "reasoning", "text": THOUGHT}, first, second]},
        {"role": "tool", "content": results},
        {"role": "assistant", "content": ANSWER},
    ]


UI_MESSAGES = [
    {"role": "user", "parts": [text(ASK)]},
    {
        "role": "assistant",
        "parts": [
            {"type": "step-start"},
            {"type": "reasoning", "text": THOUGHT},
            {"type": "tool-look", "toolCallId": "a", "state": "output-error", "input": ROOM, "errorText": "down"},
            {"type": "dynamic-tool", "toolName": "look", "toolCallId": "b", "state": "output-available"}
            | {"input": ROOM, "output": "free"},
            {"type": "source-url", "url": "https://example.com"},
            text(ANSWER),
        ],
        "metadata": {"totalUsage": {"inputTokens": 300, "outputTokens": 15, "cachedInputTokens": 120}},
    },
]
GEMINI = [
    {"role": "user", "parts": [{"text": ASK}]},
    {
        "role": "model",
        "parts": [{"text": THOUGHT, "thought": True}, *[{"functionCall": {"name": "look", "args": ROOM}}] * 2],
    },
    {
        "role": "user",
        "parts": [
            {"functionResponse": {"name": "look", "response": {"error": "down"}}},
            {"function_response": {"name": "look", "response": {"result": "free"}}, "text": None},
        ],
    },
    {"role": "model", "parts": [{"text": ANSWER[:4]}]},  # as a chat keeps a stream
    {"role": "model", "parts": [{"text": ANSWER[4:]}, {"inlineData": {"mimeType": "image/png", "data": BYTES}}]},
]
CONVERSE = [
    {"role": "user", "content": [{"text": ASK}, {"cachePoint": {"type": "default"}}]},
    {
        "role": "assistant",
        "content": [
            {"reasoningContent": {"reasoningText": {"text": THOUGHT}}},
            *({"toolUse": {"toolUseId": each, "name": "look", "input": ROOM}} for each in "ab"),
        ],
    },
    {
        "role": "user",
        "content": [
            {"toolResult": {"toolUseId": "a", "content": [{"text": "down"}], "status": "error"}},
            {"toolResult": {"toolUseId": "b", "content": [{"text": "free"}, {"image": {"source": {"bytes": BYTES}}}]}},
        ],
    },
    {"role": "assistant", "content": [{"text": ANSWER}]},
]
GEMINI_RESPONSE = {
    "candidates": [{"content": {"parts": [{"text": ANSWER}]}, "finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 300, "cachedContentTokenCount": 120, "candidatesTokenCount": 15},
}
CONVERSE_USAGE = {"inputTokens": 180, "cacheReadInputTokens": 120, "outputTokens": 15}
FLAGGED = {
    "gemini": GEMINI,
    "gemini batch": {"request": {"contents": GEMINI[:3]}, "response": GEMINI_RESPONSE},
    "converse": CONVERSE,
    "converse call": {"messages": CONVERSE[:3], "output": {"message": CONVERSE[3]}, "usage": CONVERSE_USAGE},
    "responses": RESPONSES,
    "responses request": {"input": ASK, "output": RESPONSES[1:]},
    "langchain model_dump": LANGCHAIN,
    "langchain messages_to_dict": [{"type": message["type"], "data": message} for message in LANGCHAIN],
    "langchain dumpd": [
        {"lc": 1, "type": "constructor", "id": ["langchain", CLASSES[message["type"]]], "kwargs": message}
        for message in LANGCHAIN
    ],
    "langchain blocks": LANGCHAIN_BLOCKS,
    "ai sdk 4": model_messages("args", {"result": "down", "isError": True}, {"result": "free"}),
    "ai sdk 5": model_messages(
        "input",
        {"output": {"type": "error-text", "value": "down"}},
        {"output": {"type": "content", "value": [text("free"), {"type": "media", "data": BYTES}]}},
    ),
    "ai sdk ui": UI_MESSAGES,
}

CALL = json.dumps({"name": "look", "arguments": ROOM})
INVOCATIONS = [
    {"state": "result", "toolCallId": result, "toolName": "look", "args": ROOM, "result": result}
    for result in ("down", "free")
]


def sharegpt(*middle):
    turns = [("human", ASK), *middle, ("gpt", ANSWER)]
    return {"conversations": [{"from": speaker, "value": value} for speaker, value in turns]}


def parts(role, *pairs):
    return {"role": role, "content": [{"type": kind, "value": value} for kind, value in pairs]}


UNFLAGGED = {
    "sharegpt": sharegpt(
        ("function_call", f"<think>{THOUGHT}</think>{CALL}"),
        ("observation", "down"),
        ("function_call", CALL),
        ("observation", "free"),
    ),
    "hermes": sharegpt(
        ("gpt", f"<think>{THOUGHT}</think>\n" + f"<tool_call>\n{CALL}\n</tool_call>\n" * 2),
        ("tool", "<tool_response>\ndown\n</tool_response>\n<tool_response>\nfree\n</tool_response>"),
    ),
    "llama-factory parts": [
        parts("user", ("text", ASK)),
        parts("assistant", ("reasoning", THOUGHT), ("tool_call", CALL), ("tool_call", CALL)),
        parts("tool", ("text", '["down", "free"]')),
        parts("assistant", ("text", ANSWER)),
    ],
    "ai sdk 4 ui": [
        {"role": "user", "content": ASK},
        {
            "role": "assistant",
            "content": ANSWER,
            "toolInvocations": INVOCATIONS,
            "parts": [
                {"type": "reasoning", "reasoning": THOUGHT},
                *({"type": "tool-invocation", "toolInvocation": each} for each in INVOCATIONS),
                text(ANSWER),
            ],
        },
    ],
}


@pytest.mark.parametrize("name", FLAGGED | UNFLAGGED)
def test_each_format_keeps_calls_results_and_speech(imported, name):
    [transcript] = imported((FLAGGED | UNFLAGGED)[name]).transcripts()
    [turn] = transcript.turns
    assert (turn.user, turn.reply, turn.messages[0].reasoning) == (ASK, ANSWER, THOUGHT)
    assert [(call.name, call.arguments) for call in turn.tool_calls] == [("look", ROOM)] * 2
    results = [(result.text, bool(result.is_error)) for result in map(turn.result_of, turn.tool_calls)]
    assert results == [("down", name in FLAGGED), ("free", False)]
    assert BYTES not in transcript.model_dump_json()


@pytest.mark.parametrize("name", ["langchain dumpd", "ai sdk ui", "gemini batch", "converse call"])
def test_a_frameworks_usage_is_read(imported, name):
    usage = imported(FLAGGED[name]).summary.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (300, 120, 15)


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ({"role": "assistant", "content": [{"hologram": {"name": "look"}}]}, "a part with no `type`"),
        ({"type": "ai", "content": [{"type": "hologram"}]}, "a part of the unknown type 'hologram'"),
        ({"role": "assistant", "parts": [{"type": "hologram"}]}, "a part of the unknown type 'hologram'"),
        ({"role": "assistant", "parts": [{"type": "tool-x", "state": "lost"}]}, "a tool call in the unknown state"),
        ({"role": "model", "parts": [{"hologram": {}}]}, "a part of the unknown type 'gemini.hologram'"),
        ({"role": "user", "content": [{"image": {}}, {"smell": {}}]}, "a part of the unknown type 'converse.smell'"),
        ({"type": "teleport_call"}, "the unknown type 'teleport_call'"),
    ],
)
def test_an_unknown_part_is_refused_with_its_line_and_message(imported, message, said):
    with pytest.raises(InputError, match=f"chats.json:2: message 3 has {said}"):
        imported(f"{json.dumps(UI_MESSAGES)}\n{json.dumps([*UI_MESSAGES, message])}")


def test_a_picture_in_a_tools_own_json_leaves_only_its_kind(imported):
    output = {"title": "Rooms", "screenshot": "iVBORw0KGgo" + BYTES * 2}
    call = {"type": "tool-capture", "toolCallId": "a", "state": "output-available", "input": {}, "output": output}
    [turn] = next(imported([UI_MESSAGES[0], {"role": "assistant", "parts": [call]}]).transcripts()).turns
    result = turn.messages[-1]
    assert (json.loads(result.text), result.attachments) == (output | {"screenshot": "[image]"}, ("image",))


@pytest.mark.parametrize("name", ["langchain model_dump", "ai sdk 5", "ai sdk ui"])
def test_an_own_agent_may_return_a_frameworks_messages(name):
    messages = read_returned(FLAGGED[name][1:], {}).messages
    assert ([call.name for m in messages for call in m.tool_calls], messages[-1].text) == (["look"] * 2, ANSWER)


def test_a_response_that_failed_is_an_error(imported):
    run = imported({"input": ASK, "output": [], "error": {"message": "Overloaded."}, "passed": True})
    assert [outcome.status for outcome in run.outcomes] == ["errored"]


def test_a_sharegpt_call_that_is_not_json_is_refused(imported):
    with pytest.raises(InputError, match="message 2 has a tool call that is not a JSON object"):
        imported(sharegpt(("gpt", "<tool_call>look(room=4)</tool_call>")))


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ([{"role": "assistant", "content": "It is", "finish_reason": "stop"}], "passed"),
        ([{"role": "assistant", "content": "It is", "stop_reason": "max_tokens"}], "errored"),
        ([{"role": "assistant", "content": "It is", "type": "message", "status": "incomplete"}], "errored"),
        ([{"type": "ai", "content": "It is", "response_metadata": {"finish_reason": "MAX_TOKENS"}}], "errored"),
        ([{"role": "assistant", "parts": [text("It is")], "metadata": {"finishReason": "length"}}], "errored"),
        ([{"role": "assistant", "content": f"<think>{THOUGHT}</think>"}], "failed"),
        ([], "errored"),
    ],
)
def test_only_a_whole_reply_passes_a_check(imported, reply, status):
    scenario = {"id": "any", "turns": 1, "checks": [{"lacks": "taken"}]}
    suite = Suite(name="s", agent={"model": "m"}, scenarios=[scenario])
    run = imported([{"role": "user", "content": ASK}, *reply], suite=suite)
    assert [outcome.status for outcome in run.outcomes] == [status]


@pytest.mark.parametrize(
    ("name", "calls", "results"), [("sharegpt-tools.json", 8, 8), ("llama-factory-parts.jsonl", 12, 10)]
)
def test_published_data_sets_keep_every_call_and_result(shared, name, calls, results):
    archive = Archive(import_run([shared / "data/exports" / name], "published").folder)
    turns = [turn for transcript in archive.transcripts() for turn in transcript.turns]
    answered = [bool(turn.result_of(call)) for turn in turns for call in turn.tool_calls]
    assert (len(answered), sum(answered)) == (calls, results)
