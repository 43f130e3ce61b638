"""From a prompt to the bytes that a provider takes, and from its reply to messages, in any wire format."""

import sys
from dataclasses import dataclass, replace

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.prompt import Prompt, Reply
from tokenfloor.core.record import Json
from tokenfloor.core.request import Api, Request, Size
from tokenfloor.core.tokens import wide_characters
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import UnknownPart, WireFormat, format_of, read_messages
from tokenfloor.providers.formats.protocol import Output, Recipient
from tokenfloor.providers.formats.reasoning import paragraphs
from tokenfloor.providers.formats.signatures import bound_to
from tokenfloor.providers.parsing import serialise
from tokenfloor.providers.raw_request import definitions_of
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.workarounds import USE_CHAT, USE_RESPONSES
from tokenfloor.spec.config import Key, Model
from tokenfloor.vendors import vendor_of

# A provider wraps each message, and each tool call or result, in a few tokens of its own.
_MESSAGE_FRAME_BYTES = 8
_TOOL_FRAME_BYTES = 48


class UnreadableReply(TokenfloorError):
    """A 200 that holds no reply. `usage` is what it reported all the same."""

    def __init__(self, usage: Usage | None = None) -> None:
        super().__init__("the provider answered 200, but not with a model's reply")
        self.usage = usage


def api_for(key: Key, model: Model, params: Json, workarounds: frozenset[str] = frozenset()) -> Api:
    """The API for our own prompts: the one that the config states, that a refusal asked for, or the vendor's."""
    vendor = vendor_of(key)
    if model.api and model.api in vendor.apis:
        return model.api
    asked: Api | None = "responses" if USE_RESPONSES in workarounds else "chat" if USE_CHAT in workarounds else None
    api = asked if asked and asked in vendor.apis else vendor.default_api
    return api if format_of(api).takes_params(params) else "chat"


def build_request(key: Key, model: Model, prompt: Prompt, workarounds: frozenset[str] = frozenset()) -> Request:
    wire, prompt = format_of(api_for(key, model, prompt.params, workarounds)), _without_hosted_calls(prompt)
    document = wire.body(prompt, Recipient(vendor_of(key), model, workarounds))
    body, outline = serialise(document), wire.outline(document)
    definitions = definitions_of(outline)
    size = _size(prompt, body, len(definitions), outline.cap)
    prefix = sys.intern(definitions.decode() + prompt.system)  # one copy for all calls in flight
    return Request(api=wire.api, model=model.name, body=body, size=size, prefix=prefix)


def _without_hosted_calls(prompt: Prompt) -> Prompt:
    """They are in the transcript for the checks. What the provider wants back of them is in the reply's `native`."""
    if not any(call.hosted for message in prompt.messages for call in message.tool_calls):
        return prompt
    kept, in_hosted_step = [], False
    for message in prompt.messages:
        if message.role != "tool":
            in_hosted_step = any(call.hosted for call in message.tool_calls)
        if not in_hosted_step:
            kept.append(message)
    return replace(prompt, messages=tuple(kept), passing_messages=min(prompt.passing_messages, len(kept)))


def _utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _size(prompt: Prompt, body: bytes, definition_bytes: int, cap: int) -> Size:
    text = _utf8_length(prompt.system)
    other = definition_bytes + _MESSAGE_FRAME_BYTES * len(prompt.messages)
    for message in prompt.messages:
        text += _utf8_length(message.text)
        if message.native:
            other += _utf8_length(message.reasoning)
        if message.tool_call_id:
            other += _TOOL_FRAME_BYTES
        for call in message.tool_calls:
            other += _TOOL_FRAME_BYTES + len(call.id) + len(call.name) + len(serialise(arguments_to_send(call)))
    return Size(
        prompt_bytes=text + other, text_bytes=text, max_tokens=cap or None, wide_characters=wide_characters(body)
    )


@dataclass(frozen=True)
class Reading:
    """A reply as messages: the assistant's, with the results of hosted tools among them."""

    output: Output
    messages: tuple[Message, ...]
    finish: Finish | None  # None for a reply in which no model speaks, such as an embedding
    unknown: str  # what it holds that cannot be read


def read_output(wire: WireFormat, document: Json, cap: int = 0) -> Reading:
    """`cap` is the request's on output, if it had one. Raises UnreadableReply."""
    output = wire.output(document)
    if output is None:
        raise UnreadableReply(wire.usage(document))
    problems: list[UnknownPart] = []
    messages = read_messages(output.items, problems)
    calls_a_tool = any(not call.hosted for message in messages for call in message.tool_calls)
    stopped: Finish | None = output.stopped or ("length" if wire.ran_into_cap(document, cap) else None)
    finish = stopped or ("tool_calls" if calls_a_tool else "stop" if output.items else None)
    if spoken := [at for at, message in enumerate(messages) if message.role == "assistant"]:
        messages[spoken[-1]] = messages[spoken[-1]].model_copy(update={"finish": finish})
    return Reading(output, tuple(messages), finish, f"the model's reply has {problems[0].what}" if problems else "")


def read_reply(api: Api, document: Json, prompt: Prompt) -> Reply:
    """The reply to one of our own prompts, as one message. Raises UnreadableReply."""
    wire = format_of(api)
    reading = read_output(wire, document, prompt.max_tokens or 0)
    finish = reading.finish or "stop"
    said = [] if reading.output.void else [m for m in reading.messages if m.role == "assistant"]
    calls = [call for message in said for call in message.tool_calls]
    message = Message(
        role="assistant",
        text=paragraphs(*(message.text for message in said)),
        reasoning=paragraphs(*(message.reasoning for message in said)),
        attachments=tuple(kind for message in said for kind in message.attachments),
        finish=finish,
        tool_calls=() if finish == "refusal" else tuple(call for call in calls if not call.hosted),
    )
    if said and finish != "refusal":
        native = bound_to(_without_hosted_calls(prompt), wire.native(reading.output, message))
        message = message.model_copy(update={"native": native})
    hosted: tuple[Message, ...] = ()
    if hosted_calls := tuple(call for call in calls if call.hosted):
        hosted = (
            Message(role="assistant", tool_calls=hosted_calls),
            *(m for m in reading.messages if m.role == "tool"),
        )
    return Reply(message=message, usage=wire.usage(document), finish=finish, hosted=hosted, unknown=reading.unknown)
