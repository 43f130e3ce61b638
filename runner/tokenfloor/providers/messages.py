"""Anthropic's Messages API."""

from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.documents import as_object, as_objects, as_text
from tokenfloor.providers.tool_calls import arguments_to_send, read_tool_calls
from tokenfloor.providers.usage import read_usage
from tokenfloor.spec.config import Model

_THINKING = ("thinking", "redacted_thinking")
_SILENCE = "(no words)"  # the API refuses a blank text block


def body_of(model: Model, prompt: Prompt, workarounds: frozenset[str]) -> tuple[Json, list[object]]:
    """The request's body, and the parts of it that come before the system prompt in the cache."""
    marked = model.cache and workaround.NO_CACHE_MARKS not in workarounds
    body: Json = {"model": model.name, "max_tokens": prompt.max_tokens}
    if prompt.tools:
        body["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.parameters} for t in prompt.tools
        ]
    if prompt.schema and workaround.NO_SCHEMA not in workarounds:
        schema = {"type": "json_schema", "schema": prompt.schema}
        body["output_config"] = as_object(prompt.params.get("output_config")) | {"format": schema}
    if prompt.system.strip():
        body["system"] = [{"type": "text", "text": prompt.system}]
    if marked:
        _mark(body.get("system") or body.get("tools") or [])
    body["messages"] = _messages(prompt, marked)
    return body, [body.get("tools"), body.get("output_config")]


def _mark(blocks: list[Json]) -> None:
    """Asks for everything up to the end of these blocks to be cached."""
    if blocks and blocks[-1].get("type") not in _THINKING:
        blocks[-1] = blocks[-1] | {"cache_control": {"type": "ephemeral"}}


def _messages(prompt: Prompt, marked: bool) -> list[Json]:
    sent: list[Json] = []
    lasting, previous_role = len(prompt.messages) - prompt.passing_messages, None
    for count, message in enumerate(prompt.messages, 1):
        blocks = _blocks(message)
        if message.role == previous_role == "tool":  # the results of parallel calls belong in one message
            sent[-1]["content"] += blocks
        elif blocks:  # an assistant that said nothing is left out: the API refuses empty content
            sent.append({"role": "assistant" if message.role == "assistant" else "user", "content": blocks})
        if marked and count == lasting and sent:
            _mark(sent[-1]["content"])
        previous_role = message.role
    return sent


def _blocks(message: Message) -> list[Json]:
    has_words = bool(message.text) and not message.text.isspace()
    if message.role == "user":
        return [{"type": "text", "text": message.text if has_words else _SILENCE}]
    if message.role == "tool":
        result: Json = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        result["content"] = message.text if has_words else _SILENCE
        return [result | {"is_error": True} if message.is_error else result]
    if message.native and "messages" in message.native:
        return list(message.native["messages"])
    text: list[Json] = [{"type": "text", "text": message.text}] if has_words else []
    return text + [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_to_send(call)}
        for call in message.tool_calls
    ]


def reply_in(document: Json, body: bytes) -> Reply | None:
    if not isinstance(document.get("content"), list):
        return None
    usage, reason = read_usage("messages", document), document.get("stop_reason")
    if reason == "schema_enforcement_failed":  # paid for, but its content must not be used
        return Reply(message=Message(role="assistant"), usage=usage, finish="length")
    blocks = [b for b in as_objects(document["content"]) if b.get("type") != "text" or as_text(b.get("text")).strip()]
    text = "".join(as_text(block.get("text")) for block in as_objects(document["content"]))
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    calls = read_tool_calls(((use.get("id"), use.get("name"), use.get("input")) for use in uses), body)
    # Thinking is signed, and must come back unchanged and in its place among the other blocks.
    signed = any(block.get("type") in _THINKING for block in blocks) and bool(calls or text.strip())
    message = Message(role="assistant", text=text, tool_calls=calls, native={"messages": blocks} if signed else None)
    if reason == "refusal":
        return Reply(message=message, usage=usage, finish="refusal")
    if reason in ("max_tokens", "model_context_window_exceeded"):
        return Reply(message=message, usage=usage, finish="length")
    return Reply(message=message, usage=usage, finish="tool_calls" if calls else "stop")
