"""Reply bodies, stream events, errors and limit headers in each provider's own shape."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import ClassVar

from meters import Shown
from model import Json, Reply


@dataclass
class Usage:
    input: int  # all of it, cached or not
    cache_read: int
    cache_write: int
    output: int


def _go_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{round(seconds * 1000)}ms" if seconds else "0s"
    minutes, rest = divmod(round(seconds, 3), 60)
    return (f"{minutes:.0f}m" if minutes else "") + f"{rest:g}s"


def _event(data: Json, name: str | None = None) -> str:
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


def as_mistral(headers: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in headers.items() if "-limit-" in name or "-remaining-" in name}
    return {name.replace("requests", "req") + "-minute": value for name, value in kept.items()}


class OpenAI:
    overloaded = 503

    def headers(self, account: str, meters: dict[str, Shown], now: float) -> dict[str, str]:
        out = {"openai-organization": account}
        for name in meters.keys() & {"requests", "tokens"}:
            remaining, full_in = meters[name].read(now)
            out[f"x-ratelimit-limit-{name}"] = str(int(meters[name].per_minute))
            out[f"x-ratelimit-remaining-{name}"] = str(max(0, int(remaining)))
            out[f"x-ratelimit-reset-{name}"] = _go_duration(full_in)
        return out

    def retry_after(self, seconds: float) -> dict[str, str]:
        return {
            "retry-after": str(math.ceil(seconds)),
            "retry-after-ms": str(math.ceil(seconds * 1000)),
        }

    def error(self, status: int, message: str, code: str | None, dimension: str | None) -> Json:
        kind = dimension or code or ("server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def body(self, model: str, reply: Reply, usage: Usage) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.tool:
            call = {"name": reply.tool[0], "arguments": json.dumps(reply.tool[1])}
            message["tool_calls"] = [{"id": f"call_{reply.id}", "type": "function", "function": call}]
        finish = "tool_calls" if reply.tool else "stop"
        return {
            "id": f"chatcmpl-{reply.id}",
            "object": "chat.completion",
            "created": int(datetime.now(UTC).timestamp()),
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read},
            },
        }

    def events(self, request: Json, reply: Reply, usage: Usage) -> Iterator[str]:
        whole = self.body(request["model"], reply, usage)
        head = {k: whole[k] for k in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
        choice, half = whole["choices"][0], len(reply.text) // 2
        deltas: list[Json] = [
            {"role": "assistant", "content": reply.text[:half]},
            {"content": reply.text[half:]},
        ]
        deltas += [{"tool_calls": [{"index": 0} | c]} for c in choice["message"].get("tool_calls", [])]
        for delta in deltas:
            yield _event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        yield _event(head | {"choices": [last]})
        if (request.get("stream_options") or {}).get("include_usage"):
            yield _event(head | {"choices": [], "usage": whole["usage"]})
        yield "data: [DONE]\n\n"


class Responses(OpenAI):
    @staticmethod
    def as_chat(body: Json) -> Json:
        """The same request as Chat Completions would have it, which is what the stand-in model reads."""

        def text(content: str | list[Json]) -> str:
            return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

        messages: list[Json] = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        items = body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type", "message")
            if kind == "message":
                messages.append({"role": item["role"], "content": text(item["content"])})
            elif kind == "function_call":
                call = {"id": item["call_id"], "function": {k: item[k] for k in ("name", "arguments")}}
                messages.append({"role": "assistant", "tool_calls": [call]})
            elif kind == "function_call_output":
                messages.append({"role": "tool", "content": text(item["output"])})
        form = (body.get("text") or {}).get("format") or {}
        return body | {
            "messages": messages,
            "max_tokens": body.get("max_output_tokens"),
            "response_format": {"json_schema": form} if "schema" in form else None,
        }

    def body(self, model: str, reply: Reply, usage: Usage) -> Json:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output: list[Json] = [
            {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed", "content": content}
        ]
        if reply.tool:
            call = {"name": reply.tool[0], "arguments": json.dumps(reply.tool[1]), "status": "completed"}
            output.append({"type": "function_call", "id": f"fc_{reply.id}", "call_id": f"call_{reply.id}"} | call)
        return {
            "id": f"resp_{reply.id}",
            "object": "response",
            "created_at": int(datetime.now(UTC).timestamp()),
            "model": model,
            "status": "completed",
            "output": output,
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cache_read},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.output,
            },
        }

    def events(self, request: Json, reply: Reply, usage: Usage) -> Iterator[str]:
        return self.stream(self.body(request["model"], reply, usage))

    def stream(self, whole: Json) -> Iterator[str]:
        numbers = count()

        def event(name: str, **fields: object) -> str:
            return _event({"type": f"response.{name}", "sequence_number": next(numbers), **fields}, f"response.{name}")

        yield event("created", response=whole | {"status": "in_progress", "output": [], "usage": None})
        for index, item in enumerate(whole["output"]):
            at = {"item_id": item["id"], "output_index": index}
            empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
            yield event("output_item.added", output_index=index, item=item | empty)
            if item["type"] == "message":
                part = item["content"][0]
                yield event("content_part.added", **at, content_index=0, part=part | {"text": ""})
                yield event("output_text.delta", **at, content_index=0, delta=part["text"])
            elif item["type"] == "function_call":
                yield event("function_call_arguments.delta", **at, delta=item["arguments"])
            yield event("output_item.done", output_index=index, item=item)
        yield event(whole["status"], response=whole)


class Anthropic:
    overloaded = 529
    _kinds: ClassVar = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}

    def headers(self, account: str, meters: dict[str, Shown], now: float) -> dict[str, str]:
        out = {"anthropic-organization-id": account}
        for name, meter in meters.items():
            remaining, full_in = meter.read(now)
            left = max(0, int(remaining))
            full = datetime.now(UTC) + timedelta(seconds=full_in)
            prefix = f"anthropic-ratelimit-{name.replace('_', '-')}"
            out[f"{prefix}-limit"] = str(int(meter.per_minute))
            out[f"{prefix}-remaining"] = str(left if name == "requests" else round(left, -3))
            out[f"{prefix}-reset"] = full.strftime("%Y-%m-%dT%H:%M:%SZ")
        return out

    def retry_after(self, seconds: float) -> dict[str, str]:
        return {"retry-after": str(math.ceil(seconds))}

    def error(self, status: int, message: str, code: str | None, dimension: str | None) -> Json:
        kind = self._kinds.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def body(self, model: str, reply: Reply, usage: Usage) -> Json:
        content: list[Json] = [{"type": "text", "text": reply.text}]
        if reply.tool:
            name, arguments = reply.tool
            content.append({"type": "tool_use", "id": f"toolu_{reply.id}", "name": name, "input": arguments})
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": content,
            "stop_reason": "tool_use" if reply.tool else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input - usage.cache_read - usage.cache_write,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "output_tokens": usage.output,
            },
        }

    def events(self, request: Json, reply: Reply, usage: Usage) -> Iterator[str]:
        def event(name: str, **fields: object) -> str:
            return _event({"type": name, **fields}, name)

        whole = self.body(request["model"], reply, usage)
        opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield event("message_start", message=whole | opening)
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield event("content_block_start", index=index, content_block=empty)
            yield event("content_block_delta", index=index, delta=delta)
            yield event("content_block_stop", index=index)
        stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield event("message_delta", delta=stop, usage={"output_tokens": usage.output})
        yield event("message_stop")
