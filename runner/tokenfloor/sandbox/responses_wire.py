"""The server's side of the Responses API."""

import json
import time
from collections.abc import Iterator

from tokenfloor.core.record import Json
from tokenfloor.sandbox.openai_wire import ChatWire
from tokenfloor.sandbox.request import Request, as_chat
from tokenfloor.sandbox.wire import Completion


class ResponsesWire(ChatWire):
    """Responses, with the limits and errors of Chat Completions. It stores no response."""

    def read(self, body: Json) -> Request:
        return super().read(as_chat(body))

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
