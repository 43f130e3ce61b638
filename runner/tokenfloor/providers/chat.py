"""Chat Completions: OpenAI, Azure and every compatible server."""

from itertools import groupby

from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers import workarounds as workaround
from tokenfloor.providers.documents import as_object, as_objects, as_text, serialise
from tokenfloor.providers.tool_calls import arguments_to_send, read_tool_calls
from tokenfloor.providers.usage import read_usage
from tokenfloor.providers.vendors import bills_cache_writes, vendor_of
from tokenfloor.spec.config import Key, Model

_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "extra_content")  # DeepSeek, OpenRouter, Gemini


def body_of(key: Key, model: Model, prompt: Prompt, workarounds: frozenset[str]) -> tuple[Json, list[object]]:
    """The request's body, and the parts of it that come before the system prompt in the cache."""
    body: Json = {"model": model.name, _cap_name(key, workarounds): prompt.max_tokens}
    if prompt.tools:
        body["tools"] = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
            for t in prompt.tools
        ]
    if prompt.schema and workaround.NO_SCHEMA not in workarounds:
        schema = {"name": "answer", "strict": True, "schema": prompt.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    explicit = bills_cache_writes(key, model.name) and workaround.NO_CACHE_MARKS not in workarounds
    if explicit:  # the automatic breakpoint would pay to store endings that nothing reads
        body["prompt_cache_options"] = {"mode": "explicit"}
    body["messages"] = _messages(prompt, marked=explicit and model.cache)
    return body, [body.get("tools"), body.get("response_format")]


def _cap_name(key: Key, workarounds: frozenset[str]) -> str:
    if workaround.NEW_CAP_NAME in workarounds:
        return "max_completion_tokens"
    return "max_tokens" if workaround.OLD_CAP_NAME in workarounds else vendor_of(key).cap_field


def _messages(prompt: Prompt, marked: bool) -> list[Json]:
    lasting = len(prompt.messages) - prompt.passing_messages

    def content(texts: list[tuple[int, str]]) -> str | list[Json]:
        if not marked:
            return "\n\n".join(text for _, text in texts)
        # A cache entry is looked for only at a breakpoint, so earlier ones stay in place.
        return [{"type": "text", "text": text} | (_BREAKPOINT if at < max(0, lasting) else {}) for at, text in texts]

    sent: list[Json] = [{"role": "system", "content": content([(-1, prompt.system)])}] if prompt.system else []
    for role, run in groupby(enumerate(prompt.messages), lambda item: item[1].role):
        if role == "user":  # joined, because many chat templates insist that roles alternate
            sent.append({"role": "user", "content": content([(at, m.text) for at, m in run])})
        elif role == "tool":
            sent += [
                {"role": "tool", "tool_call_id": m.tool_call_id, "content": content([(at, m.text)])} for at, m in run
            ]
        else:
            sent += [_assistant(message) for _, message in run]
    return sent


def _assistant(message: Message) -> Json:
    native = as_object(message.native and message.native.get("chat"))
    sent: Json = {"role": "assistant", "content": message.text, **native.get("fields", {})}
    if message.tool_calls:
        sent["content"] = message.text or None
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": serialise(arguments_to_send(call)).decode()},
                **native.get("calls", {}).get(call.id, {}),
            }
            for call in message.tool_calls
        ]
    return sent


def reply_in(document: Json, body: bytes) -> Reply | None:
    choice = next(iter(as_objects(document.get("choices"))), {})
    said, reason = as_object(choice.get("message")), choice.get("finish_reason")
    if choice.get("error") or reason == "error" or not (said or reason == "content_filter"):
        return None
    content, refusal = said.get("content"), as_text(said.get("refusal"))
    text = as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content)) or refusal
    written = as_objects(said.get("tool_calls"))
    functions = [(call.get("id"), as_object(call.get("function"))) for call in written]
    calls = read_tool_calls(((call_id, f.get("name"), f.get("arguments")) for call_id, f in functions), body)
    # Reasoning models want their signed thoughts back beside the tool calls that they led to.
    fields = {name: said[name] for name in _REASONING_FIELDS if said.get(name)}
    signed = {
        call.id: {"extra_content": as_written["extra_content"]}
        for call, as_written in zip(calls, written, strict=True)
        if as_written.get("extra_content")
    }
    native = {"chat": {"fields": fields, "calls": signed}} if calls and (fields or signed) else None
    message = Message(role="assistant", text=text, tool_calls=calls, native=native)
    usage = read_usage("chat", document)
    if refusal or reason == "content_filter":
        return Reply(message=message, usage=usage, finish="refusal")
    if reason == "length":
        return Reply(message=message, usage=usage, finish="length")
    return Reply(message=message, usage=usage, finish="tool_calls" if calls else "stop")
