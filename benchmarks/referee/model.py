"""A stand-in model: replies depend only on the request, and sizes follow the Orbit profile."""

from __future__ import annotations

import hashlib
import json
import random
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

OUTPUT_TOKENS = {"user": 60, "judge": 150, "agent": 320}  # by a word in the model's name
WORDS = "fare seat gate route leg stop price hold cabin bag date hotel night city book plan".split()  # noqa: SIM905


@dataclass
class Reply:
    text: str
    tool: tuple[str, Json] | None
    output_tokens: int
    id: str


def count_tokens(text: str, chars_per_token: float) -> int:
    """Characters outside ASCII cost about a token each, as they do in real tokenizers."""
    wide = len(text) - len(text.encode("ascii", "ignore"))
    return round((len(text) - wide) / chars_per_token) + wide


def _without_markers(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_markers(item) for item in node]
    if isinstance(node, dict):
        return {k: _without_markers(v) for k, v in node.items() if k != "cache_control"}
    return node


def _marked(node: Any) -> bool:
    if isinstance(node, dict):
        return "cache_control" in node or any(map(_marked, node.values()))
    return isinstance(node, list) and any(map(_marked, node))


def _text(node: Any) -> str:
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return "".join(map(_text, node))
    if isinstance(node, dict) and node.get("type") == "text":
        return node["text"]
    return json.dumps(_without_markers(node), ensure_ascii=False) if node else ""


def blocks(body: Json) -> list[tuple[str, bool]]:
    """The prompt in cache order, as (text, carries a cache_control marker)."""
    parts = [body.get("tools"), body.get("system")]
    parts += [[m["role"], m.get("content"), m.get("tool_calls")] for m in body["messages"]]
    marked = [(_text(p), _marked(p)) for p in parts if p]
    if "cache_control" in body:
        marked[-1] = (marked[-1][0], True)
    return marked


def instance(schema: Json, rng: random.Random, root: Json) -> Any:
    """Some value that fits a JSON Schema."""
    if "$ref" in schema:
        target = root
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return instance(target, rng, root)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return rng.choice(schema["enum"])
    for key in ("anyOf", "oneOf", "allOf"):
        if key in schema:
            return instance(schema[key][0], rng, root)
    kind = schema.get("type", "object")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        return {k: instance(v, rng, root) for k, v in schema.get("properties", {}).items()}
    if kind == "array":
        item = schema.get("items", {"type": "string"})
        return [instance(item, rng, root) for _ in range(schema.get("minItems", 1))]
    if kind in ("integer", "number"):
        low = int(schema.get("minimum", 1))
        return rng.randint(low, int(schema.get("maximum", low + 4)))
    return False if kind == "boolean" else " ".join(rng.choices(WORDS, k=2))


def _tool_results_this_turn(messages: list[Json]) -> int:
    count = 0
    for message in reversed(messages):
        content = message.get("content")
        as_block = isinstance(content, list) and any(b.get("type") == "tool_result" for b in content)
        if message["role"] == "tool" or as_block:
            count += 1
        elif message["role"] == "user":
            break
    return count


def _output_schema(body: Json) -> Json | None:
    chat = (body.get("response_format") or {}).get("json_schema")
    messages = (body.get("output_config") or {}).get("format") or body.get("output_format")
    return (chat or messages or {}).get("schema")


def reply(body: Json, chars_per_token: float) -> Reply:
    digest = hashlib.sha256(json.dumps([body["model"], body["messages"]], sort_keys=True).encode()).hexdigest()
    rng = random.Random(digest)
    role = next((r for r in OUTPUT_TOKENS if r in body["model"]), "agent")
    tokens = round(OUTPUT_TOKENS[role] * rng.uniform(0.5, 1.5))
    tokens = min(tokens, body.get("max_completion_tokens") or body.get("max_tokens") or tokens)
    prose = " ".join(rng.choices(WORDS, k=tokens))[: round(tokens * chars_per_token)].strip()

    if tools := [t.get("function", t) for t in body.get("tools") or []]:
        choice = body.get("tool_choice")
        named = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
        done = _tool_results_this_turn(body["messages"])
        # One tool call a turn, and a second in 40% of turns: 2.4 model calls a turn.
        wants_tool = role == "agent" and (done == 0 or (done == 1 and rng.random() < 0.4))
        if named or role == "judge" or wants_tool:
            tool = next(t for t in tools if t["name"] == named) if named else rng.choice(tools)
            schema = tool.get("parameters") or tool.get("input_schema") or {}
            return Reply(prose, (tool["name"], instance(schema, rng, schema)), tokens, digest[:24])
    if schema := _output_schema(body):
        return Reply(json.dumps(instance(schema, rng, schema)), None, tokens, digest[:24])
    if role == "judge":
        verdict = {"score": rng.randint(1, 5), "reason": prose}
        return Reply(json.dumps(verdict), None, tokens, digest[:24])
    return Reply(prose, None, tokens, digest[:24])
