"""From a prompt to the bytes that a provider takes, and from its bytes to a reply."""

import sys

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.usage import Usage
from tokenfloor.providers import chat, messages
from tokenfloor.providers.documents import as_object, parse, serialise
from tokenfloor.providers.endpoints import url_of
from tokenfloor.providers.request import Api, Request, Size, wide_characters
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.usage import read_usage
from tokenfloor.providers.vendors import vendor_of
from tokenfloor.spec.config import Key, Model

__all__ = ["UnreadableReply", "build_request", "is_billed", "read_reply", "read_usage", "url_of"]

# A provider wraps each message, and each tool call or result, in a few tokens of its own.
_MESSAGE_FRAME_BYTES = 8
_TOOL_FRAME_BYTES = 48


class UnreadableReply(TokenfloorError):
    """A 200 that holds no reply. `usage` is what it reported all the same."""

    def __init__(self, usage: Usage | None = None) -> None:
        super().__init__("the provider answered 200, but not with a model's reply")
        self.usage = usage


def build_request(key: Key, model: Model, prompt: Prompt, workarounds: frozenset[str] = frozenset()) -> Request:
    api: Api = "chat" if "chat" in vendor_of(key).apis else "messages"
    fields, leading = (
        messages.body_of(model, prompt, workarounds)
        if api == "messages"
        else chat.body_of(key, model, prompt, workarounds)
    )
    if prompt.temperature is not None:
        fields["temperature"] = prompt.temperature
    body = serialise(prompt.params | fields)
    definitions = b"".join(serialise(part) + b"\n" for part in leading if part)
    size = _size(prompt, body, len(definitions))
    prefix = sys.intern(definitions.decode() + prompt.system)  # one copy for all calls in flight
    return Request(api=api, model=model.name, body=body, size=size, prefix=prefix)


def _utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _size(prompt: Prompt, body: bytes, definition_bytes: int) -> Size:
    text = _utf8_length(prompt.system)
    other = definition_bytes + _MESSAGE_FRAME_BYTES * len(prompt.messages)
    for message in prompt.messages:
        text += _utf8_length(message.text)
        if message.tool_call_id:
            other += _TOOL_FRAME_BYTES
        for call in message.tool_calls:
            other += _TOOL_FRAME_BYTES + len(call.id) + len(call.name) + len(serialise(arguments_to_send(call)))
    wide = wide_characters(body)
    return Size(prompt_bytes=text + other, text_bytes=text, max_tokens=prompt.max_tokens, wide_characters=wide)


def read_reply(api: Api, body: bytes) -> Reply:
    """The reply to a request from `build_request`, which speaks Chat Completions and Messages."""
    document = as_object(parse(body))
    reply_in = messages.reply_in if api == "messages" else chat.reply_in
    reply = None if document.get("error") else reply_in(document, body)
    if reply is None:
        raise UnreadableReply(read_usage(api, document))
    return reply


def is_billed(api: Api, reply: Reply) -> bool:
    """Anthropic reports the tokens of a refusal that came before any output, and does not bill them."""
    silent = not (reply.message.text or reply.message.tool_calls or (reply.usage and reply.usage.output_tokens))
    return not (api == "messages" and reply.finish == "refusal" and silent)
