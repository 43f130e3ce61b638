"""Parses requests of the APIs that only the mock provider serves: Responses and embeddings."""

from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.sandbox import request


def read_request(body: Json) -> request.Request:
    """Parse a request of any API."""
    return request.read_request(as_chat(body))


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
