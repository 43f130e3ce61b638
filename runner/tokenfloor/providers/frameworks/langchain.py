"""LangChain's messages, as `dumpd`, `messages_to_dict` and `model_dump` write them, with any content blocks."""

from tokenfloor.core.record import Json
from tokenfloor.providers.formats.content import UnknownPart, attachment_part, kind_of, parts_of
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call")
_HOSTED_CALL_BLOCKS = ("server_tool_call", "server_tool_call_chunk")
_OWN_BLOCKS = (*_CALL_BLOCKS, *_HOSTED_CALL_BLOCKS, "server_tool_result", "text-plain", "non_standard")
_PROVIDERS_CALL_BLOCKS = ("tool_use", "function_call", "custom_tool_call", "computer_call")
# Items of the Responses API, which LangChain keeps among a message's content.
_RESPONSES_ITEM_ENDINGS = ("_call", "_call_output", "_search_output")


def recognises(message: Json) -> bool:
    return (
        "lc" in message
        or _message_type(message) in (*_ROLES, "chat")
        or message.get("role") in ("human", "ai")
        or any("args" in call for call in as_objects(message.get("tool_calls")))
        or any(kind_of(block) in _OWN_BLOCKS for block in as_objects(message.get("content")))
    )


def translate(message: Json) -> list[Json]:
    fields = as_object(message.get("kwargs") or message.get("data")) or message
    name = as_text(fields.get("role")) or _message_type(message)
    role = _ROLES.get(name, name)
    if "content" not in fields and not fields.get("tool_calls"):
        raise UnknownPart("no `content`")
    if role in ("tool", "function"):
        return [{key: fields.get(key) for key in ("content", "tool_call_id", "name", "status")} | {"role": role}]

    extra, metadata = as_object(fields.get("additional_kwargs")), as_object(fields.get("response_metadata"))
    calls = [*as_objects(fields.get("tool_calls")), *as_objects(fields.get("invalid_tool_calls"))]
    listed = {as_text(call.get("id")) for call in calls}
    translated = items.ItemList(role)
    for item in as_objects(extra.get("tool_outputs")):
        translated.add_item(item)
    for block in parts_of(fields.get("content") or extra.get("refusal")):
        is_call = kind_of(block) in (*_CALL_BLOCKS, *_PROVIDERS_CALL_BLOCKS)
        if not (is_call and as_text(block.get("call_id") or block.get("id")) in listed):  # it is in both places
            _add_block(translated, block)
    for call in calls:
        function = as_object(call.get("function")) or {"name": call.get("name"), "arguments": call.get("args")}
        translated.add_part(items.tool_call(call.get("id"), function.get("name"), function.get("arguments")))
    unparsed = {} if calls else {key: extra.get(key) for key in ("tool_calls", "function_call")}
    return translated.close(
        **unparsed,
        reasoning_content=extra.get("reasoning_content"),
        finish_reason=_finish_reason(metadata),
        usage=_usage(fields, metadata),
    )


def _message_type(message: Json) -> str:
    """`ai` for the type `ai` or `AIMessageChunk`, and for the class path of an `AIMessage`."""
    path = message.get("id")
    name = path[-1] if "lc" in message and isinstance(path, list) and path else message.get("type")
    return as_text(name).removesuffix("Chunk").removesuffix("Message").lower()


def _add_block(translated: items.ItemList, block: Json) -> None:
    if kind_of(block) == "non_standard":
        block = as_object(block.get("value"))
    kind = kind_of(block)
    if kind in _CALL_BLOCKS or kind in _HOSTED_CALL_BLOCKS:
        # An MCP call is named `remote_mcp`, and its tool is named among the extras.
        name = as_object(block.get("extras")).get("tool_name") or block.get("name")
        translated.add_part(items.tool_call(block.get("id"), name, block.get("args"), kind in _HOSTED_CALL_BLOCKS))
    elif kind == "server_tool_result":
        failed = block.get("status") == "error"
        translated.add_item(items.tool_result(block.get("tool_call_id"), block.get("output"), failed))
    elif kind in ("text-plain", "media"):
        translated.add_part(attachment_part(block.get("mime_type")))
    elif kind.endswith(_RESPONSES_ITEM_ENDINGS):
        translated.add_item(block)
    else:
        translated.add_part(block)


def _finish_reason(metadata: Json) -> object:
    stated = (metadata.get(name) for name in ("finish_reason", "stop_reason", "stopReason", "done_reason"))
    return next(filter(None, stated), as_object(metadata.get("incomplete_details")).get("reason"))


def _usage(fields: Json, metadata: Json) -> object:
    counts = as_object(fields.get("usage_metadata"))
    if not counts:
        return fields.get("usage") or metadata.get("token_usage") or metadata.get("usage")
    cached = as_object(counts.get("input_token_details"))
    totals = counts.get("input_tokens"), counts.get("output_tokens")
    return items.usage(*totals, cached.get("cache_read"), cached.get("cache_creation"))
