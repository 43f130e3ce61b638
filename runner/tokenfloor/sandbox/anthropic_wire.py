"""The server's side of Anthropic's Messages API."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tokenfloor.core.record import Json
from tokenfloor.core.usage import Usage
from tokenfloor.sandbox.request import Request, read_request
from tokenfloor.sandbox.wire import Buckets, Completion, ExceededLimit, RawResponse

MAX_CACHE_MARKERS = 4


class MessagesWire:
    """Messages. Input tokens are charged when a request is admitted, and output tokens when it ends."""

    explicit_cache = True
    cache_reads_count = False
    has_output = True

    def read(self, body: Json) -> Request:
        request = read_request(body)
        if request.max_tokens is None:
            raise ValueError("max_tokens: Field required")
        if sum(block.marked for block in request.blocks) > MAX_CACHE_MARKERS:
            raise ValueError(f"A maximum of {MAX_CACHE_MARKERS} blocks with cache_control may be provided.")
        return request

    def tokens_charged(self, request: Request, input_tokens: int, output_tokens: int) -> tuple[int, int]:
        return input_tokens, output_tokens

    def limit_headers(self, account: str, buckets: Buckets) -> dict[str, str]:
        shown = {
            dimension: (bucket.per_minute, max(0, bucket.remaining()), bucket.seconds_until(bucket.capacity))
            for dimension, bucket in buckets.items()
        }
        if "tokens" not in shown and "input_tokens" in shown and "output_tokens" in shown:
            inward, outward = shown["input_tokens"], shown["output_tokens"]
            shown["tokens"] = (inward[0] + outward[0], inward[1] + outward[1], max(inward[2], outward[2]))
        headers = {"anthropic-organization-id": account}
        for dimension, (limit, remaining, full_in_seconds) in shown.items():
            name = f"anthropic-ratelimit-{dimension.replace('_', '-')}"
            headers[f"{name}-limit"] = str(limit)
            headers[f"{name}-remaining"] = str(int(remaining if dimension == "requests" else round(remaining, -3)))
            headers[f"{name}-reset"] = f"{datetime.now(UTC) + timedelta(seconds=full_in_seconds):%Y-%m-%dT%H:%M:%SZ}"
        return headers

    def wrong_secret(self, secret: str) -> RawResponse:
        return RawResponse(401, {"x-should-retry": "false"}, _error("authentication_error", "invalid x-api-key"))

    def bad_request(self, reason: str) -> RawResponse:
        return RawResponse(400, {"x-should-retry": "false"}, _error("invalid_request_error", reason))

    def rate_limit_error(self, exceeded: ExceededLimit) -> RawResponse:
        """Build a 429. A request that can never fit gets the usual message, and only its headers differ."""
        message = (
            f"This request would exceed your organization's rate limit of {exceeded.bucket.per_minute:,} "
            f"{exceeded.dimension.replace('_', ' ')} per minute (org: {exceeded.account}, model: {exceeded.model})."
        )
        headers = {"x-should-retry": "false"}
        if exceeded.wait_seconds is not None:
            headers = {"x-should-retry": "true", "retry-after": str(math.ceil(exceeded.wait_seconds))}
        return RawResponse(429, headers, _error("rate_limit_error", message))

    def response_body(self, completion: Completion) -> Json:
        content: list[Json] = [{"type": "text", "text": completion.text}] if completion.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": call.arguments}
            for call in completion.tool_calls
        ]
        return {
            "id": f"msg_{completion.number}",
            "type": "message",
            "role": "assistant",
            "model": completion.model,
            "content": content,
            "stop_reason": _stop_reason(completion),
            "stop_sequence": None,
            "usage": _usage(completion.usage),
        }

    def events(self, completion: Completion, body: Json) -> Iterator[str]:
        message = self.response_body(completion)
        opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
        yield _event("message_start", message=message | opening)
        for index, block in enumerate(message["content"]):
            empty: Json
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in completion.words]
            else:
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield _event("content_block_start", index=index, content_block=block | empty)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield _event("message_delta", delta=ending, usage=message["usage"])
        yield _event("message_stop")


def _event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def _stop_reason(completion: Completion) -> str:
    if completion.cut_off:
        return "max_tokens"
    return "tool_use" if completion.tool_calls else "end_turn"


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.fresh_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
