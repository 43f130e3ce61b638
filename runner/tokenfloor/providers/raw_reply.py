"""What metering and the checks need from the traffic of an agent's own code, on any API."""

from collections.abc import Iterator

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message, ToolCall
from tokenfloor.providers.documents import as_object, as_objects, as_text, serialise
from tokenfloor.providers.raw_request import text_in
from tokenfloor.providers.request import Api
from tokenfloor.providers.tool_calls import read_tool_calls

_CONTENT: dict[Api, str] = {"chat": "choices", "messages": "content", "responses": "output", "embeddings": "data"}


def holds_reply(api: Api, document: Json) -> bool:
    content = document.get(_CONTENT[api])
    if document.get("error") or not isinstance(content, list):
        return False
    return api != "chat" or (bool(content) and not any(choice.get("error") for choice in as_objects(content)))


def written_bytes(api: Api, document: Json) -> int:
    return 0 if api == "embeddings" else len(serialise(document.get(_CONTENT[api])))


def is_silent_refusal(document: Json) -> bool:
    """Anthropic does not bill one."""
    wrote = document.get("content") or as_object(document.get("usage")).get("output_tokens")
    return document.get("stop_reason") == "refusal" and not wrote


def tool_calls_in(api: Api, document: Json, body: bytes) -> tuple[ToolCall, ...]:
    """Of the first choice, where there are several."""
    items = as_objects(document.get(_CONTENT[api]))
    if api == "chat":
        calls = as_objects(as_object(items[0].get("message")).get("tool_calls")) if items else []
        items = [as_object(call.get("function") or call.get("custom")) | {"id": call.get("id")} for call in calls]
    else:
        items = [item for item in items if item.get("type") in ("tool_use", "function_call", "custom_tool_call")]
    written = ((i.get("call_id") or i.get("id"), i.get("name"), i.get("arguments", i.get("input"))) for i in items)
    return read_tool_calls(written, body)


def tool_results_in(request: Json) -> dict[str, Message]:
    """By the id of their call. Where a server has used an id again, the last."""
    return {
        call_id: Message(role="tool", text=_result_text(content), tool_call_id=call_id, is_error=failed)
        for call_id, content, failed in _results(request)
    }


def _results(request: Json) -> Iterator[tuple[str, object, bool]]:
    for item in as_objects(request.get("messages") or request.get("input")):
        if item.get("role") == "tool":
            yield as_text(item.get("tool_call_id")), item.get("content"), False
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield as_text(item.get("call_id")), item.get("output"), False
        for block in as_objects(item.get("content")):
            if block.get("type") == "tool_result":
                yield as_text(block.get("tool_use_id")), block.get("content"), block.get("is_error") is True


def _result_text(content: object) -> str:
    return serialise(content).decode() if isinstance(content, dict) else text_in(content)
