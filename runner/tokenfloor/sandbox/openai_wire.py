"""The server's side of OpenAI's two APIs: Chat Completions and Responses."""

import json
import math
import time
from collections.abc import Iterator

from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.request import Request
from tokenfloor.sandbox.wire import Buckets, Completion, ExceededLimit, Raw

LIMIT_NAMES = {
    "requests": "requests per min (RPM)",
    "tokens": "tokens per min (TPM)",
    "input_tokens": "input tokens per min (ITPM)",
    "output_tokens": "output tokens per min (OTPM)",
}


class ChatWire:
    """Chat Completions. A request is charged the larger of its prompt and its `max_tokens`, when it is admitted."""

    explicit_cache = False
    cache_reads_count = True
    has_output = True

    def check(self, request: Request) -> None:
        if request.max_tokens == 0:
            raise ValueError("max_tokens must be at least 1")

    def tokens_charged(self, request: Request, input_tokens: int, output_tokens: int) -> tuple[int, int]:
        return max(input_tokens, request.max_tokens or 0), 0

    def limit_headers(self, account: str, buckets: Buckets) -> dict[str, str]:
        headers = {"openai-organization": account}
        for dimension, bucket in buckets.items():
            if dimension in ("requests", "tokens"):
                headers[f"x-ratelimit-limit-{dimension}"] = str(bucket.per_minute)
                headers[f"x-ratelimit-remaining-{dimension}"] = str(max(0, int(bucket.remaining())))
                headers[f"x-ratelimit-reset-{dimension}"] = _duration(bucket.seconds_until(bucket.capacity))
        return headers

    def wrong_secret(self, secret: str) -> Raw:
        return Raw(401, body=_error(f"Incorrect API key provided: {secret}.", code="invalid_api_key"))

    def bad_request(self, reason: str) -> Raw:
        return Raw(400, body=_error(reason))

    def rate_limit_error(self, exceeded: ExceededLimit) -> Raw:
        bucket, wait = exceeded.bucket, exceeded.wait_seconds
        kind = "requests" if exceeded.dimension == "requests" else "tokens"
        where = f"for {exceeded.model} in organization {exceeded.account} on {LIMIT_NAMES[exceeded.dimension]}"
        if wait is None:
            message = f"Request too large {where}: Limit {int(bucket.capacity)}, Requested {exceeded.requested}."
            return Raw(429, body=_error(message, kind, "rate_limit_exceeded"))
        wait_ms = math.ceil(wait * 1000)
        message = (
            f"Rate limit reached {where}: Limit {bucket.per_minute}, "
            f"Used {int(bucket.per_minute - bucket.remaining())}, "
            f"Requested {exceeded.requested}. Please try again in {_duration(wait_ms / 1000)}."
        )
        headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(wait_ms)}
        return Raw(429, headers, _error(message, kind, "rate_limit_exceeded"))

    def response_body(self, completion: Completion) -> Json:
        message: Json = {"role": "assistant", "content": completion.text, "refusal": None}
        if completion.tool_calls:
            message |= {"content": completion.text or None, "tool_calls": _tool_calls(completion)}
        choice = {"index": 0, "message": message, "finish_reason": _finish(completion)}
        return _envelope(completion, "chat.completion") | {"choices": [choice], "usage": _usage(completion.usage)}

    def events(self, completion: Completion, body: Json) -> Iterator[str]:
        envelope = _envelope(completion, "chat.completion.chunk")
        deltas: list[Json] = [{"role": "assistant", "content": ""}, *({"content": w} for w in completion.words)]
        for index, call in enumerate(_tool_calls(completion)):
            deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": call["function"]["arguments"]}}]})
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": _finish(completion)}]})
        if (body.get("stream_options") or {}).get("include_usage"):
            envelope["usage"] = None
            chunks.append({"choices": [], "usage": _usage(completion.usage)})
        for chunk in chunks:
            yield f"data: {json.dumps(envelope | chunk)}\n\n"
        yield "data: [DONE]\n\n"


def _duration(seconds: float) -> str:
    milliseconds = int(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, rest = divmod(milliseconds, 60_000)
    return f"{minutes}m{rest / 1000:g}s" if minutes else f"{rest / 1000:g}s"


def _error(message: str, kind: str = "invalid_request_error", code: str | None = None) -> Json:
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _envelope(completion: Completion, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{completion.number}",
        "object": kind,
        "created": int(time.time()),
        "model": completion.model,
    }


def _tool_calls(completion: Completion) -> list[Json]:
    return [
        {"id": f"call_{c.id}", "type": "function", "function": {"name": c.name, "arguments": json.dumps(c.arguments)}}
        for c in completion.tool_calls
    ]


def _finish(completion: Completion) -> str:
    if completion.cut_off:
        return "length"
    return "tool_calls" if completion.tool_calls else "stop"


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }


class ResponsesWire(ChatWire):
    """Responses, with the limits and errors of Chat Completions. It stores no response."""

    def response_body(self, completion: Completion) -> Json:
        usage = completion.usage
        return {
            "id": f"resp_{completion.number}",
            "object": "response",
            "created_at": int(time.time()),
            "model": completion.model,
            "status": "incomplete" if completion.cut_off else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if completion.cut_off else None,
            "output": _response_output(completion),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": completion.body.get("tools") or [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {"cached_tokens": usage.cache_read_tokens},
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        }

    def events(self, completion: Completion, body: Json) -> Iterator[str]:
        for number, (kind, fields) in enumerate(_response_events(completion, self.response_body(completion))):
            data = {"type": f"response.{kind}", "sequence_number": number, **fields}
            yield f"event: response.{kind}\ndata: {json.dumps(data)}\n\n"


def _response_output(completion: Completion) -> list[Json]:
    text = {"type": "output_text", "text": completion.text, "annotations": []}
    said: Json = {"type": "message", "id": f"msg_{completion.number}", "role": "assistant", "content": [text]}
    calls: list[Json] = [
        {"type": "function_call", "id": f"fc_{call.id}", "call_id": f"call_{call.id}", "name": call.name}
        | {"arguments": json.dumps(call.arguments)}
        for call in completion.tool_calls
    ]
    return [item | {"status": "completed"} for item in ([said, *calls] if completion.text else calls)]


def _response_events(completion: Completion, response: Json) -> Iterator[tuple[str, Json]]:
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            yield "output_item.added", {"output_index": index, "item": item | {"content": []}}
            yield "content_part.added", place | {"part": part | {"text": ""}}
            yield from (("output_text.delta", place | {"delta": word, "logprobs": []}) for word in completion.words)
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            yield "output_item.added", {"output_index": index, "item": item | {"arguments": ""}}
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}
