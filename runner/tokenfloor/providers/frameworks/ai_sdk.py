"""The Vercel AI SDK's model messages and UI messages, from version 4 on."""

from tokenfloor.core.record import Json
from tokenfloor.providers.formats.content import UnknownPart, attachment_part, kind_of, parts_of, unknown_part
from tokenfloor.providers.frameworks import items
from tokenfloor.providers.parsing import as_object, as_objects, as_text

_OWN_FIELDS = ("parts", "toolInvocations", "experimental_attachments")
# Citations, approvals and hidden reasoning: nobody speaks in them, and no tool runs.
_SILENT_PARTS = (
    "source",
    "source-url",
    "source-document",
    "tool-approval-request",
    "tool-approval-response",
    "redacted-reasoning",
    "reasoning-file",
)
_OWN_PARTS = ("tool-call", "tool-result", *_SILENT_PARTS)
_STATES_BEFORE_A_RESULT = (
    "partial-call",
    "call",
    "input-streaming",
    "input-available",
    "approval-requested",
    "approval-responded",
)
_DENIED = "The call was denied."


def recognises(message: Json) -> bool:
    return any(message.get(name) is not None for name in _OWN_FIELDS) or any(
        kind_of(part) in _OWN_PARTS or "mediaType" in part for part in as_objects(message.get("content"))
    )


def translate(message: Json) -> list[Json]:
    translated = items.ItemList(message.get("role"))
    for part in _parts(message):
        _add_part(translated, part)
    for file in as_objects(message.get("experimental_attachments")):
        translated.add_part(attachment_part(file.get("contentType")))
    fields = as_object(message.get("metadata")) | message
    finish_reason = fields.get("finishReason") or fields.get("finish_reason")
    return translated.close(tool_calls=message.get("tool_calls"), finish_reason=finish_reason, usage=usage_in(fields))


def usage_in(holder: Json) -> Json:
    """The holder's usage. The SDK's own names for the counts are translated, and any others are kept."""
    counts = as_object(holder.get("totalUsage") or holder.get("usage"))
    if counts.keys().isdisjoint(("inputTokens", "promptTokens")):
        return counts
    cached = as_object(counts.get("inputTokenDetails"))
    return items.usage(
        counts.get("inputTokens", counts.get("promptTokens")),
        counts.get("outputTokens", counts.get("completionTokens")),
        cached.get("cacheReadTokens", counts.get("cachedInputTokens")),
        cached.get("cacheWriteTokens"),
    )


def _parts(message: Json) -> list[Json]:
    """List a message's parts. Version 4 repeats them in `content` and `toolInvocations`, or has only those."""
    if message.get("parts"):
        return parts_of(message["parts"])
    invocations = as_objects(message.get("toolInvocations"))
    calls: list[Json] = [{"type": "tool-invocation", "toolInvocation": each} for each in invocations]
    return calls + parts_of(message.get("content") or None)


def _add_part(translated: items.ItemList, part: Json) -> None:
    kind = kind_of(part)
    if kind == "step-start":
        translated.end_message()
    elif kind == "file":
        translated.add_part(attachment_part(part.get("mediaType") or part.get("mimeType")))
    elif kind == "tool-invocation" and "toolInvocation" in part:
        _add_invocation(translated, as_object(part["toolInvocation"]))
    elif kind == "dynamic-tool" or (kind.startswith("tool-") and "state" in part):
        _add_invocation(translated, {"toolName": kind.removeprefix("tool-")} | part)
    elif kind == "tool-call":
        translated.add_part(_call(part))
    elif kind == "tool-result":
        translated.add_item(_result(part))
    elif kind not in _SILENT_PARTS and not kind.startswith("data-"):  # data parts are for the app's own interface
        translated.add_part(part)


def _call(part: Json) -> Json:
    arguments = part.get("input", part.get("args", part.get("rawInput")))
    hosted = part.get("providerExecuted") is True
    return items.tool_call(part.get("toolCallId"), part.get("toolName"), arguments, hosted)


def _add_invocation(translated: items.ItemList, part: Json) -> None:
    """Add a tool call and its result, which a UI message holds in one part."""
    translated.add_part(_call(part))
    call_id, state = part.get("toolCallId"), part.get("state")
    if state in ("result", "output-available"):
        translated.add_item(items.tool_result(call_id, part.get("output", part.get("result"))))
    elif state in ("output-error", "output-denied"):
        translated.add_item(items.tool_result(call_id, part.get("errorText", _DENIED), is_error=True))
    elif state not in _STATES_BEFORE_A_RESULT:
        raise UnknownPart(f"a tool call in the unknown state {str(state)[:40]!r}", malformed=False)


def _result(part: Json) -> Json:
    call_id = part.get("toolCallId")
    if "output" not in part:  # version 4
        return items.tool_result(call_id, part.get("experimental_content") or part.get("result"), part.get("isError"))
    output = as_object(part["output"])
    kind, value = kind_of(output), output.get("value")
    if kind in ("text", "json"):
        return items.tool_result(call_id, value)
    if kind == "content":
        return items.tool_result(call_id, [_result_part(each) for each in parts_of(value)])
    if kind in ("error-text", "error-json"):
        return items.tool_result(call_id, value, is_error=True)
    if kind == "execution-denied":
        return items.tool_result(call_id, as_text(output.get("reason")) or _DENIED, is_error=True)
    raise UnknownPart(f"a tool's output of the unknown type {kind[:40]!r}", malformed=False)


def _result_part(part: Json) -> Json:
    family = kind_of(part).partition("-")[0]
    if family in ("media", "image", "file"):
        return attachment_part(part.get("mediaType") or family)
    if family != "text":
        raise unknown_part(part)
    return part
