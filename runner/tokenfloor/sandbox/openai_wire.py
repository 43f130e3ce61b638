"""The server's side of OpenAI's Chat Completions API."""

import json
import math
import time
from collections.abc import Iterator

from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.request import Request, read_request
from tokenfloor.sandbox.wire import Buckets, Completion, ExceededLimit, RawResponse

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

    def read(self, body: Json) -> Request:
        request = read_request(body)
        if request.max_tokens == 0:
            raise ValueError("max_tokens must be at least 1")
        return request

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

    def wrong_secret(self, secret: str) -> RawResponse:
        return RawResponse(401, body=_error(f"Incorrect API key provided: {secret}.", code="invalid_api_key"))

    def bad_request(self, reason: str) -> RawResponse:
        return RawResponse(400, body=_error(reason))

    def rate_limit_error(self, exceeded: ExceededLimit) -> RawResponse:
        bucket, wait = exceeded.bucket, exceeded.wait_seconds
        kind = "requests" if exceeded.dimension == "requests" else "tokens"
        where = f"for {exceeded.model} in organization {exceeded.account} on {LIMIT_NAMES[exceeded.dimension]}"
        if wait is None:
            message = f"Request too large {where}: Limit {int(bucket.capacity)}, Requested {exceeded.requested}."
            return RawResponse(429, body=_error(message, kind, "rate_limit_exceeded"))
        wait_ms = math.ceil(wait * 1000)
        message = (
            f"Rate limit reached {where}: Limit {bucket.per_minute}, "
            f"Used {int(bucket.per_minute - bucket.remaining())}, "
            f"Requested {exceeded.requested}. Please try again in {_duration(wait_ms / 1000)}."
        )
        headers = {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(wait_ms)}
        return RawResponse(429, headers, _error(message, kind, "rate_limit_exceeded"))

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
