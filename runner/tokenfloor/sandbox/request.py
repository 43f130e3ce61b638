"""Parses a request body of Chat Completions, Responses or Messages into one form."""

import json
from dataclasses import dataclass
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, ToolCall


@dataclass(frozen=True)
class Block:
    """A piece of the prompt. Tokens are counted, and prefixes are cached, block by block."""

    text: str
    marked: bool = False  # carries cache_control


@dataclass(frozen=True)
class Request:
    model: str
    system: str
    messages: tuple[Message, ...]
    schema: Json | None
    max_tokens: int | None
    blocks: tuple[Block, ...]


def read_request(body: Json) -> Request:
    """Parse a request body. Raises KeyError, TypeError, AttributeError or ValueError if its shape is wrong."""
    schema = _schema(body)
    system = _parts(body.get("system"))
    blocks = [_block("tool", tool) for tool in body.get("tools") or ()]
    if schema:
        blocks.append(_block("schema", schema))
    blocks += [_block("system", part) for part in system]
    messages: list[Message] = []
    for message in body["messages"]:
        role, parts, calls = message["role"], _parts(message.get("content")), message.get("tool_calls") or []
        blocks += [_block(role, part) for part in parts + calls]
        if role in ("system", "developer"):
            system += parts
        else:
            messages += _messages(message, parts, calls)
    if not messages:
        raise ValueError("messages holds nothing to answer")
    if body.get("cache_control"):
        blocks[-1] = Block(blocks[-1].text, marked=True)
    cap = body.get("max_completion_tokens", body.get("max_tokens"))
    if cap is not None and (not isinstance(cap, int) or cap < 0):
        raise ValueError("max_tokens must be a whole number")
    return Request(str(body["model"]), _text(system), tuple(messages), schema, cap, tuple(blocks))


def as_chat(body: Json) -> Json:
    """Convert a Responses or embeddings request to the form of Chat Completions. Others are unchanged."""
    if "input" not in body:
        return body
    items = body["input"] if isinstance(body["input"], list) else [body["input"]]
    shape = (body.get("text") or {}).get("format") or {}
    return body | {
        "system": body.get("instructions"),
        "messages": [_chat_message(item) for item in items],
        "max_tokens": body.get("max_output_tokens"),
        "response_format": {"json_schema": shape} if "schema" in shape else None,
    }


def _chat_message(item: Any) -> Json:
    if not isinstance(item, dict):
        return {"role": "user", "content": str(item)}
    if item.get("type") == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        return {"role": "assistant", "tool_calls": [{"id": item["call_id"], "type": "function", "function": function}]}
    is_result = item.get("type") == "function_call_output"
    content = item["output" if is_result else "content"]
    parts = content if isinstance(content, str) else [p | {"type": "text"} if "text" in p else p for p in content or ()]
    return {"role": "tool" if is_result else item["role"], "content": parts, "tool_call_id": item.get("call_id")}


def _schema(body: Json) -> Json | None:
    holder = (body.get("response_format") or {}).get("json_schema") or (body.get("output_config") or {}).get("format")
    return dict(holder["schema"]) if holder else None


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _text(parts: list[Json]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def _block(role: str, part: Json) -> Block:
    plain = {name: value for name, value in part.items() if name != "cache_control"}
    text = plain["text"] if plain.get("type") == "text" else json.dumps(plain, ensure_ascii=False)
    return Block(f"{role}: {text}", marked=bool(part.get("cache_control")))


def _messages(message: Json, parts: list[Json], chat_calls: list[Json]) -> list[Message]:
    results = [
        Message(role="tool", text=_text(_parts(part.get("content"))), tool_call_id=part["tool_use_id"])
        for part in parts
        if part["type"] == "tool_result"
    ]
    calls = [ToolCall(id=p["id"], name=p["name"], arguments=p["input"]) for p in parts if p["type"] == "tool_use"]
    calls += [_chat_call(call) for call in chat_calls]
    text = _text(parts)
    if results and not text:
        return results
    own = Message(role=message["role"], text=text, tool_calls=tuple(calls), tool_call_id=message.get("tool_call_id"))
    return [*results, own]


def _chat_call(call: Json) -> ToolCall:
    name, written = call["function"]["name"], call["function"]["arguments"]
    try:
        return ToolCall(id=call["id"], name=name, arguments=json.loads(written))
    except ValueError:
        return ToolCall(id=call["id"], name=name, arguments=None, raw_arguments=written)
