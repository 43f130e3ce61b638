"""Replays real exchanges through the wire formats. What is expected is worked out here, from the bare JSON."""

import gzip
import json
import re
from functools import cache
from pathlib import Path

import pytest

from tokenfloor.providers.formats import format_of, read_messages
from tokenfloor.providers.wire import UnreadableReply, raw_request, read_output

CORPUS = Path(__file__).parents[3] / "shared/data/recorded/corpus.jsonl.gz"
APIS = ("chat", "responses", "messages")
pytestmark = pytest.mark.skipif(not CORPUS.exists(), reason=f"the recorded corpus is not at {CORPUS}")


@cache
def records(api):
    with gzip.open(CORPUS, "rt") as lines:
        return [record for record in map(json.loads, lines) if record["format"] == api]


def is_stream(body):
    return body.lstrip().startswith(("data:", "event:", ":"))


def pieces_of(body):
    """The events of a stream, or else the one document."""
    if is_stream(body):
        return [json.loads(line[5:]) for line in body.split("\n") if re.match(r"data: ?\{", line)]
    return [json.loads(body)] if body.lstrip().startswith("{") else []


def document_of(wire, body):
    if not is_stream(body):
        return json.loads(body)
    splitter, assembly, data = wire.splitter(), wire.assembly(), body.encode()
    for raw in [raw for at in range(0, len(data), 997) for raw in splitter.feed(data[at : at + 997])] + splitter.end():
        assembly.feed(splitter.read(raw))
    return {"error": "in the stream"} if assembly.error else assembly.document


def arguments_of(written):
    return written if isinstance(written, dict) else json.loads(written or "{}")


def expected_of_chat(pieces):
    choices = [piece["choices"][0] for piece in pieces if piece.get("choices")]
    if not choices or any(holder.get("error") for holder in pieces + choices):
        return None
    text, calls = "", []
    field = "delta" if len(pieces) > 1 or "message" not in choices[0] else "message"  # Perplexity sends both
    for said in (choice.get(field) or {} for choice in choices):
        content = said.get("content") or said.get("refusal") or (said.get("audio") or {}).get("transcript") or ""
        text += content if isinstance(content, str) else "".join(p["text"] for p in content if p["type"] == "text")
        for tool in said.get("executed_tools") or ():
            if "output" in tool:
                calls.append([tool.get("name") or tool["type"], tool["arguments"]])
        for function in (call["function"] for call in said.get("tool_calls") or ()):
            if function.get("name"):
                calls.append([function["name"], ""])
            calls[-1][1] += function.get("arguments") or ""
    counts = [c for p in pieces if (c := p.get("usage") or (p.get("x_groq") or {}).get("usage"))]
    usage = counts and openai_counts(counts[-1], "prompt", "completion")
    speech = re.sub(r"(?s)^.*</think>|^<think>.*", "", text)
    return speech, [(name, arguments_of(written)) for name, written in calls], usage or None


def openai_counts(counts, inward, outward):
    cached = (counts.get(f"{inward}_tokens_details") or {}).get("cached_tokens") or 0
    given, written = counts.get(f"{inward}_tokens") or 0, counts.get(f"{outward}_tokens") or 0
    if cached > given:  # Grok on Azure
        given += cached
    hidden = max(0, (counts.get("total_tokens") or 0) - given - written)  # Gemini's and Grok's thinking
    return (given, cached, written + hidden) if given else None


def expected_of_responses(pieces):
    final = pieces[-1].get("response", pieces[-1])
    if "output" not in final or final.get("error") or final.get("status") in ("queued", "in_progress"):
        return None
    said = [item for item in final["output"] if item["type"] == "message" and item["role"] == "assistant"]
    text = "".join(part.get("text") or part.get("refusal") or "" for item in said for part in item["content"])
    calls = [
        (item["name"], arguments_of(item["arguments"])) if "name" in item else (item["type"][:-5], None)
        for item in final["output"]
        if item["type"].endswith("_call")
    ]
    return text, calls, openai_counts(final.get("usage") or {}, "input", "output")


def expected_of_messages(pieces):
    if "content" not in pieces[0].get("message", pieces[0]):
        return None
    blocks, counts = [], {}
    for piece in pieces:
        holder, delta = piece.get("message", piece), piece.get("delta", {})
        blocks += holder.get("content", []) + ([piece["content_block"]] if "content_block" in piece else [])
        counts |= {name: value for name, value in holder.get("usage", {}).items() if value is not None}
        for name in delta.keys() & {"text", "partial_json"}:
            blocks[-1][name] = blocks[-1].get(name, "") + delta[name]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    uses = [block for block in blocks if block["type"].endswith("tool_use")]
    steps = counts.get("iterations") or [counts]  # where steps are listed, they add up to the whole bill
    fresh, read, stored, written = (
        sum(step.get(f"{name}_tokens") or 0 for step in steps)
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    calls = [(use["name"], arguments_of(use.get("partial_json") or use["input"])) for use in uses]
    return text, calls, (fresh + read + stored, read, written)


EXPECTED = {"chat": expected_of_chat, "responses": expected_of_responses, "messages": expected_of_messages}


@pytest.mark.parametrize(("api", "least"), [("chat", 750), ("responses", 400), ("messages", 340)])
def test_every_reply_is_read_with_its_text_calls_and_usage(api, least):
    wire, read, streams = format_of(api), 0, 0
    for record in records(api):
        pieces = pieces_of(record["body"]) if record["status"] == 200 else []
        if not pieces:
            continue
        expected, document, source = EXPECTED[api](pieces), document_of(wire, record["body"]), record["source"]
        if expected is None:
            with pytest.raises(UnreadableReply):
                read_output(wire, document)
            continue
        text, calls, counts = expected
        reading, usage = read_output(wire, document), wire.usage(document)
        speech = "".join(message.text for message in reading.messages if message.role == "assistant")
        made = [call for message in reading.messages for call in message.tool_calls]
        assert not reading.unknown, source
        assert speech.strip() == text.strip(), source
        assert [call.name for call in made] == [name for name, _ in calls], source
        assert all(given in (None, call.arguments) for call, (_, given) in zip(made, calls, strict=True)), source
        assert (usage and (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens)) == counts, source
        read, streams = read + 1, streams + is_stream(record["body"])
    assert read >= least
    assert streams >= 20


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


@pytest.mark.parametrize("api", APIS)
def test_every_request_is_sized_and_its_history_keeps_each_result(api):
    wire, results = format_of(api), 0
    for record in records(api):
        request = record["request"]
        items = request.get("messages", request.get("input")) if isinstance(request, dict) else None
        if not items or not isinstance(items, list):
            continue
        messages = read_messages(items)
        answered = {
            found.get("tool_call_id") or found.get("tool_use_id") or found["call_id"]
            for found in objects_in(items)
            if found.get("role") == "tool" or found.get("type") in ("tool_result", "function_call_output")
        }
        assert wire.history(request) == messages
        assert answered <= {message.tool_call_id for message in messages}, record["source"]
        assert not any(re.search(r"[A-Za-z0-9+/]{400}", message.text) for message in messages), record["source"]
        assert raw_request(wire, b"", request, "m", frozenset()).size.prompt_bytes > 0
        results += len(answered)
    assert results > 50
