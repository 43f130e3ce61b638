"""Replays real exchanges with Gemini and Bedrock. What is expected is worked out here, with botocore's help."""

import json
import re
from base64 import b64decode
from collections import Counter
from urllib.parse import unquote

import pytest
from botocore.eventstream import EventStreamBuffer

from tests.providers.builders import key, model
from tests.providers.test_recorded_replies import objects_in, pieces_of, pytestmark, records  # noqa: F401
from tokenfloor.providers.errors import classify_error
from tokenfloor.providers.formats import format_of, read_messages
from tokenfloor.providers.frameworks import Translation
from tokenfloor.providers.prices import price_of
from tokenfloor.providers.wire import raw_request, read_output

KEYS = {"gemini": key("gemini", env="KEY"), "converse": key("bedrock", region="us-east-1")}
FINISHES = {"MAX_TOKENS": "length", "max_tokens": "length", "SAFETY": "refusal", "MODEL_ARMOR": "refusal"}
# What each error calls for, by words that it holds. Model-labelled, from reading the errors and not from the code.
ACTIONS = {
    "is not found for API version": "stop",
    "API key not valid": "stop",
    "model identifier is invalid": "stop",
    "security token": "stop",
    "exceeded your current quota": "wait",
    "Cannot fetch content": "fail",
    "exceeds the maximum number": "fail",
    "doesn't support": "fail",
    "The model returned the following errors": "fail",
}


def body_of(record):
    return b64decode(record["body_base64"]) if "body_base64" in record else record["body"].encode()


def document_of(api, record):
    wire, body = format_of(api), body_of(record)
    if "stream" not in record["url"].rpartition("/")[2]:
        return wire.document(body), False
    splitter, assembly = wire.splitter(), wire.assembly()
    raws = [raw for at in range(0, len(body), 97) for raw in splitter.feed(body[at : at + 97])] + splitter.end()
    events = [splitter.read(raw) for raw in raws]
    for event in events:
        assembly.feed(event)
    assert b"".join(event.raw for event in events).strip() == body.strip(), record["source"]
    assert assembly.model_finished and assembly.error is None, record["source"]
    return assembly.document, True


def expected_of_gemini(record):
    pieces = pieces_of(record["body"])
    candidates = [piece["candidates"][0] for piece in pieces if "candidates" in piece]
    parts = [part for candidate in candidates for part in candidate.get("content", {}).get("parts", [])]
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    calls = [(call["name"], call.get("args", {})) for part in parts if (call := part.get("functionCall"))]
    hosted = any(part.keys() & {"toolCall", "executableCode"} for part in parts)
    hosted |= any("urlContextMetadata" in c or "webSearchQueries" in c.get("groundingMetadata", {}) for c in candidates)
    counts = Counter(pieces[-1]["usageMetadata"])
    read = counts["promptTokenCount"] + counts["toolUsePromptTokenCount"]
    usage = (read, counts["cachedContentTokenCount"], counts["totalTokenCount"] - read) if read else None
    return text, calls, hosted, usage, candidates[-1]["finishReason"] if candidates else "SAFETY"


def expected_of_converse(record):
    if "body_base64" in record:
        buffer, reply, by_index = EventStreamBuffer(), {}, {}
        buffer.add_data(body_of(record))
        for event in (json.loads(message.payload) for message in buffer):
            reply |= event
            block, delta = by_index.setdefault(event.get("contentBlockIndex"), {}), event.get("delta", {})
            block |= event.get("start", {})
            block["text"] = block.get("text", "") + delta.get("text", "")
            block["input"] = block.get("input", "") + delta.get("toolUse", {}).get("input", "")
        blocks = by_index.values()
    else:
        reply = json.loads(record["body"])
        blocks = reply["output"]["message"]["content"]
    spoken = (part for block in blocks for part in block.get("citationsContent", {}).get("content", [block]))
    uses = [{"input": json.loads(b.get("input") or "{}")} | b["toolUse"] for b in blocks if "toolUse" in b]
    calls = [(use["name"], use["input"]) for use in uses if use.get("type") != "server_tool_use"]
    counts = Counter(reply["usage"])
    usage = (counts["totalTokens"] - counts["outputTokens"], counts["cacheReadInputTokens"], counts["outputTokens"])
    return "".join(part.get("text", "") for part in spoken), calls, len(uses) > len(calls), usage, reply["stopReason"]


@pytest.mark.parametrize(("api", "replies", "streams"), [("gemini", 477, 41), ("converse", 232, 22)])
def test_every_reply_is_read_with_its_text_calls_usage_and_ending(api, replies, streams):
    wire, read = format_of(api), Counter()
    for record in (record for record in records(api) if record["status"] == 200):
        text, calls, hosted, counts, reason = (expected_of_gemini if api == "gemini" else expected_of_converse)(record)
        (document, streamed), source = document_of(api, record), record["source"]
        reading, usage = read_output(wire, document), wire.usage(document)
        speech = "".join(message.text for message in reading.messages if message.role == "assistant")
        made = [call for message in reading.messages for call in message.tool_calls]
        results = {message.tool_call_id for message in reading.messages}
        assert not reading.unknown, source
        assert speech.strip() == re.sub(r"(?s)^.*</think(ing)?>|^\s*<think>.*", "", text).strip(), source
        assert [(call.name, call.arguments) for call in made if not call.hosted] == calls, source
        assert any(call.hosted for call in made) or not hosted, source
        assert results - {None} <= {call.id for call in made if call.hosted}, source
        assert (usage and (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens)) == counts, source
        assert reading.finish == FINISHES.get(reason, "tool_calls" if calls else "stop"), source
        assert bool(reading.output.malformed) == (reason == "UNEXPECTED_TOOL_CALL"), source
        read[streamed] += 1
    assert read.total() >= replies and read[True] >= streams


@pytest.mark.parametrize("api", KEYS)
def test_every_request_is_sized_and_each_result_finds_its_call(api):
    wire, results = format_of(api), 0
    for record in records(api):
        request, source = record["request"], record["source"]
        if not isinstance(request, dict) or not (written := request.get("contents", request.get("messages"))):
            continue
        messages = read_messages(wire.outline(request).conversation)
        calls = {call.id for message in messages for call in message.tool_calls}
        answers = [message.tool_call_id for message in messages if message.role == "tool"]
        kinds = {"functionResponse", "function_response", "codeExecutionResult", "toolResponse", "toolResult"}
        assert len(answers) == sum(1 for found in objects_in(written) if found.keys() & kinds), source
        assert calls >= set(answers), source
        assert Translation(written).read() == messages, source  # as `import` reads them
        assert raw_request(wire, b"", request, "m", frozenset()).size.prompt_bytes > 0
        results += len(answers)
    assert results > 40


@pytest.mark.parametrize(("api", "least"), [("gemini", 6), ("converse", 12)])
def test_every_error_gets_the_right_action(api, least):
    errors = [record for record in records(api) if record["status"] != 200]
    assert len(errors) >= least
    for record in errors:
        (expected,) = {action for words, action in ACTIONS.items() if words in record["body"]}
        decision = classify_error(KEYS[api], record["status"], record["headers"], body_of(record))
        assert decision.action == expected, record["source"]
        if expected == "wait":
            assert (int(decision.retry_after_seconds), decision.reading.limit) == (48, 1_000_000)


def test_the_models_of_most_recorded_calls_to_bedrock_have_a_price():
    answered = (record["url"] for record in records("converse") if record["status"] == 200)
    names = Counter(unquote(url.partition("/model/")[2].rpartition("/")[0]) for url in answered)
    unpriced = Counter({name: n for name, n in names.items() if not price_of(KEYS["converse"], model(name))})
    assert unpriced.total() < 0.1 * names.total(), unpriced
