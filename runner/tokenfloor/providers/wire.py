"""Builds a request's body, URL and headers, and reads its reply into messages, in any wire format."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from urllib.parse import quote, urlencode, urlsplit

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.prompt import Api, Prompt, Reply, Request, Size
from tokenfloor.core.record import Json
from tokenfloor.core.tokens import least_tokens, script_bytes
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage
from tokenfloor.providers.formats import UnknownPart, WireFormat, format_of, read_messages
from tokenfloor.providers.formats.content import attachment_of, text_in
from tokenfloor.providers.formats.items import SYSTEM_ROLES
from tokenfloor.providers.formats.protocol import Outline, Output, Recipient
from tokenfloor.providers.formats.reasoning import bound_to, paragraphs
from tokenfloor.providers.parsing import as_object, as_objects, serialise
from tokenfloor.providers.tool_calls import arguments_to_send
from tokenfloor.providers.workarounds import USE_CHAT, USE_RESPONSES
from tokenfloor.spec.config import Key, Model
from tokenfloor.vendors import vendor_of

# A provider wraps each message, and each tool call or result, in a few tokens of its own.
_MESSAGE_FRAME_BYTES = 8
_TOOL_FRAME_BYTES = 48

IMAGE_TOKENS = 1600  # about the most for one image, which providers scale down
SMALL_IMAGE_TOKENS = 85
FILE_BYTES_PER_TOKEN = 40
_MAX_FILE_TOKENS = 100_000
_FRAME_BYTES = 8
_LABELS = frozenset({"role", "type", "cache_control", "signature", "encrypted_content"})
_TEXTS = frozenset({"content", "text", "output"})

AZURE_INFERENCE_VERSION = "2024-05-01-preview"
AZURE_DATED_VERSION = "2024-10-21"


class UnreadableReply(TokenfloorError):
    """A 200 that holds no reply. `usage` is what it reported all the same."""

    def __init__(self, usage: Usage | None = None) -> None:
        super().__init__("the provider answered 200, but not with a model's reply")
        self.usage = usage


def api_for(key: Key, model: Model, params: Json, workarounds: frozenset[str] = frozenset()) -> Api:
    """Choose the API for our own prompts: the config's, or else the one that an error asked for, or the vendor's."""
    vendor = vendor_of(key)
    if model.api and model.api in vendor.apis:
        return model.api
    asked: Api | None = "responses" if USE_RESPONSES in workarounds else "chat" if USE_CHAT in workarounds else None
    api = asked if asked and asked in vendor.apis else vendor.default_api
    return api if format_of(api).takes_params(params) else "chat"


def build_request(key: Key, model: Model, prompt: Prompt, workarounds: frozenset[str] = frozenset()) -> Request:
    """Build the request for one of our own prompts."""
    wire, prompt = format_of(api_for(key, model, prompt.params, workarounds)), _without_hosted_calls(prompt)
    document = wire.body(prompt, Recipient(vendor_of(key), model, workarounds))
    if model.flex:
        document |= {name: value for name, value in wire.flex_fields if name not in document}
    body, outline = serialise(document), wire.outline(document)
    definitions = definitions_of(outline)
    size = _size(prompt, definitions, outline.cap)
    prefix = _prefix(definitions, prompt.system)
    return Request(
        api=wire.api, model=model.name, body=body, size=size, prefix=prefix, in_url=_in_url(wire, model.name)
    )


def _in_url(wire: WireFormat, model_name: str) -> bytes:
    return f"{wire.api} {model_name}\n".encode() if wire.names_model_in_url else b""


@lru_cache(maxsize=16)
def _prefix(definitions: bytes, system: str) -> str:
    return sys.intern(definitions.decode() + system)  # one copy for all calls in flight


def _without_hosted_calls(prompt: Prompt) -> Prompt:
    """Leave out the tool calls that the provider ran. What it wants back of them is in the reply's `native`."""
    if not any(call.hosted for message in prompt.messages for call in message.tool_calls):
        return prompt
    kept, in_hosted_step = [], False
    for message in prompt.messages:
        if message.role != "tool":
            in_hosted_step = any(call.hosted for call in message.tool_calls)
        if not in_hosted_step:
            kept.append(message)
    return replace(prompt, messages=tuple(kept), passing_messages=min(prompt.passing_messages, len(kept)))


def _size(prompt: Prompt, definitions: bytes, cap: int) -> Size:
    messages = prompt.messages
    calls = [call for message in messages for call in message.tool_calls]
    texts = [message.text.encode() for message in messages]
    others = [definitions, *(message.reasoning.encode() for message in messages if message.native)]
    if calls:
        others.append(serialise([arguments_to_send(call) for call in calls])[1:-1])
    results = sum(1 for message in messages if message.tool_call_id)
    frames = _MESSAGE_FRAME_BYTES * len(messages) + _TOOL_FRAME_BYTES * (len(calls) + results)
    names = sum(len(call.id) + len(call.name) for call in calls)
    text, system = b"".join(texts), _size_of_system(prompt.system)
    return Size(
        prompt_bytes=system.text_bytes + len(text) + sum(map(len, others)) + frames + names,
        text_bytes=system.text_bytes + len(text),
        max_tokens=cap or None,
        script_bytes=system.script_bytes + sum(script_bytes(part) for part in texts + others if not part.isascii()),
        least_tokens=system.least_tokens + least_tokens(text),
    )


@lru_cache(maxsize=16)
def _size_of_system(system: str) -> Size:
    text = system.encode()
    return Size(len(text), len(text), None, script_bytes(text), least_tokens(text))


@dataclass(frozen=True)
class ParsedOutput:
    """A reply as messages: the assistant's, with the results of hosted tools among them."""

    output: Output
    messages: tuple[Message, ...]
    finish: Finish | None  # None for a reply in which no model speaks, such as an embedding
    unknown: str  # what it holds that cannot be read


def read_output(wire: WireFormat, document: Json, cap: int = 0) -> ParsedOutput:
    """Parse any reply. `cap` is the request's output cap, if it had one. Raises UnreadableReply."""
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
    unknown = f"the model's reply has {problems[0].what}" if problems else ""
    if output.unknown_ending:
        unknown = f"the model's reply ended with {output.unknown_ending[:40]!r}, so it may not be whole"
    return ParsedOutput(output, tuple(messages), finish, unknown)


def read_reply(api: Api, document: Json, prompt: Prompt) -> Reply:
    """Parse the reply to one of our own prompts, as one message. Raises UnreadableReply."""
    wire = format_of(api)
    parsed = read_output(wire, document, prompt.max_tokens or 0)
    finish = parsed.finish or "stop"
    if parsed.output.declined and finish == "tool_calls":
        finish = "stop"
    said = [] if parsed.output.void else [m for m in parsed.messages if m.role == "assistant"]
    calls = [call for message in said for call in message.tool_calls]
    message = Message(
        role="assistant",
        text=paragraphs(*(message.text for message in said)),
        reasoning=paragraphs(*(message.reasoning for message in said)),
        attachments=tuple(kind for message in said for kind in message.attachments),
        finish=finish,
        tool_calls=()
        if finish == "refusal" or parsed.output.declined
        else tuple(call for call in calls if not call.hosted),
    )
    if said and finish != "refusal" and (native := wire.native(parsed.output, message)) is not None:
        message = message.model_copy(update={"native": bound_to(_without_hosted_calls(prompt), native)})
    hosted: tuple[Message, ...] = ()
    if hosted_calls := tuple(call for call in calls if call.hosted):
        hosted = (
            Message(role="assistant", tool_calls=hosted_calls),
            *(m for m in parsed.messages if m.role == "tool"),
        )
    return Reply(
        message=message,
        usage=wire.usage(document),
        finish=finish,
        hosted=hosted,
        unknown=parsed.unknown,
        malformed="" if finish == "length" else parsed.output.malformed,
    )


def raw_request(wire: WireFormat, body: bytes, document: Json, model_name: str, workarounds: frozenset[str]) -> Request:
    """Build the request that an agent wrote. `document` is the parsed `body`, which is sent as it is if it can be."""
    sent, outline = wire.forwarded(document, model_name, workarounds), wire.outline(document)
    definitions = definitions_of(outline)
    return Request(
        api=wire.api,
        model=model_name,
        body=body if sent == document else serialise(sent),
        size=_raw_size(wire, outline, definitions),
        prefix=definitions.decode() + _system(outline),
        streamed=outline.streamed,
        asks_for_cache=outline.asks_for_cache,
        in_url=_in_url(wire, model_name),
    )


def definitions_of(outline: Outline) -> bytes:
    """The tools and the schema, which come before the system prompt in a provider's cache."""
    return b"".join(serialise(part) + b"\n" for part in (outline.tools, outline.schema) if part)


def _system(outline: Outline) -> str:
    leading = takewhile(lambda message: message.get("role") in SYSTEM_ROLES, as_objects(outline.conversation))
    return "\n".join(filter(None, map(text_in, [outline.system, *(message.get("content") for message in leading)])))


def _raw_size(wire: WireFormat, outline: Outline, definitions: bytes) -> Size:
    counter = _SizeCounter()
    counter.add([outline.system, outline.conversation], is_text=True)
    return Size(
        prompt_bytes=len(definitions) + counter.text_bytes + counter.other_bytes,
        text_bytes=counter.text_bytes,
        max_tokens=(outline.cap * outline.choices or None) if wire.generates else 0,
        script_bytes=script_bytes(definitions) + counter.script_bytes,
        least_tokens=counter.least_tokens,
        choices=outline.choices,
        media_tokens=counter.media_tokens,
        continues=outline.continues,
    )


class _SizeCounter:
    def __init__(self) -> None:
        self.text_bytes = self.other_bytes = self.script_bytes = self.least_tokens = self.media_tokens = 0

    def add(self, value: object, is_text: bool) -> None:
        if isinstance(value, str):
            encoded = value.encode()
            self.script_bytes += script_bytes(encoded)
            if is_text:
                self.text_bytes += len(encoded)
                self.least_tokens += least_tokens(encoded)
            else:
                self.other_bytes += len(encoded)
        elif isinstance(value, list):
            for item in value:
                self.add(item, is_text)
        elif isinstance(value, dict):
            self._add_part(value)
        elif value is not None:
            self.other_bytes += 4  # a number, which in the input of embeddings is one token

    def _add_part(self, part: Json) -> None:
        kind = attachment_of(part)
        if kind == "image":
            detail = part.get("detail") or as_object(part.get("image_url")).get("detail")
            self.media_tokens += SMALL_IMAGE_TOKENS if detail == "low" else IMAGE_TOKENS
        elif kind and as_object(part.get("source")).get("type") not in ("text", "content"):
            self.media_tokens += min(_MAX_FILE_TOKENS, IMAGE_TOKENS + len(serialise(part)) // FILE_BYTES_PER_TOKEN)
        else:
            self.other_bytes += _FRAME_BYTES
            for name, value in part.items():
                if name not in _LABELS:
                    self.add(value, name in _TEXTS)


def url_of(key: Key, api: Api, model_name: str) -> str:
    wire = format_of(api)
    return _url(key, api, model_name, wire.path_for(model_name, wire.path), dict(wire.query))


def side_url_of(key: Key, path: str, query: Mapping[str, str]) -> str:
    """Return the URL of a path that belongs to no Azure deployment."""
    return _url(key, "responses", "", path, query)


def _url(key: Key, api: Api, model_name: str, path: str, query: Mapping[str, str]) -> str:
    base, version = key.base_url.rstrip("/"), None
    match vendor_of(key).url_form:
        case "adds_v1":
            base = f"{base.removesuffix('/v1')}/v1"
        case "adds_v1beta":
            base = _google_base(base)
        case "deployments":
            base, version = _azure_base(base, key.api_version, api, model_name)
    query = {**query, "api-version": version} if version else query
    return f"{base}/{path}?{urlencode(query)}" if query else f"{base}/{path}"


def _google_base(base: str) -> str:
    if re.search(r"/locations/[^/]+$", base):
        return f"{base}/publishers/google"
    return base if re.search(r"/v\d\w*(/|$)", urlsplit(base).path) else f"{base}/v1beta"


def _azure_base(base: str, version: str | None, api: Api, deployment: str) -> tuple[str, str | None]:
    if base.endswith("/v1"):
        return base, version if version in ("preview", "v1") else None
    if base.endswith("/models"):
        return base, version or AZURE_INFERENCE_VERSION
    resource, named, _ = base.partition("/openai/deployments/")
    resource = resource.removesuffix("/openai")
    if not named and not version:
        return f"{resource}/openai/v1", None
    version = version or AZURE_DATED_VERSION
    if not format_of(api).under_deployment:
        return f"{resource}/openai", version
    return base if named else f"{resource}/openai/deployments/{quote(deployment, safe='')}", version


def auth_headers(key: Key, secret: str | None) -> dict[str, str]:
    """Return the headers of every request. A token from `token_command` is a bearer token on each provider."""
    vendor = vendor_of(key)
    headers = {"content-type": "application/json", **dict(vendor.fixed_headers)}
    if not secret:
        return headers
    if key.token_command or vendor.secret_header is None:
        return headers | {"authorization": f"Bearer {secret}"}
    return headers | {vendor.secret_header: secret}
