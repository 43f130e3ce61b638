"""A request that an agent's own code wrote: its size, its fixed prefix, and the bytes that the provider gets."""

from itertools import takewhile

from tokenfloor.core.record import Json
from tokenfloor.core.request import Request, Size
from tokenfloor.core.tokens import wide_characters
from tokenfloor.providers.formats.content import attachment_of, text_in
from tokenfloor.providers.formats.items import SYSTEM_ROLES
from tokenfloor.providers.formats.protocol import Outline, WireFormat
from tokenfloor.providers.parsing import as_object, as_objects, serialise

IMAGE_TOKENS = 1600  # about the most for one image, which providers scale down
SMALL_IMAGE_TOKENS = 85
FILE_BYTES_PER_TOKEN = 40
_MAX_FILE_TOKENS = 100_000
_FRAME_BYTES = 8
_LABELS = frozenset({"role", "type", "cache_control", "signature", "encrypted_content"})
_TEXTS = frozenset({"content", "text", "output"})


def raw_request(wire: WireFormat, body: bytes, document: Json, model_name: str, workarounds: frozenset[str]) -> Request:
    """`document` is the parsed `body`, whose own bytes are sent when nothing has to change."""
    sent, outline = wire.forwarded(document, model_name, workarounds), wire.outline(document)
    definitions = definitions_of(outline)
    return Request(
        api=wire.api,
        model=model_name,
        body=body if sent == document else serialise(sent),
        size=_size(wire, outline, len(definitions)),
        prefix=definitions.decode() + _system(outline),
        streamed=outline.streamed,
        asks_for_cache=outline.asks_for_cache,
    )


def definitions_of(outline: Outline) -> bytes:
    """The tools and the schema, which come before the system prompt in a provider's cache."""
    return b"".join(serialise(part) + b"\n" for part in (outline.tools, outline.schema) if part)


def _system(outline: Outline) -> str:
    leading = takewhile(lambda message: message.get("role") in SYSTEM_ROLES, as_objects(outline.conversation))
    return "\n".join(filter(None, map(text_in, [outline.system, *(message.get("content") for message in leading)])))


def _size(wire: WireFormat, outline: Outline, definition_bytes: int) -> Size:
    tally = _Tally()
    tally.add([outline.system, outline.conversation], is_text=True)
    return Size(
        prompt_bytes=definition_bytes + tally.text_bytes + tally.other_bytes,
        text_bytes=tally.text_bytes,
        max_tokens=(outline.cap * outline.choices or None) if wire.generates else 0,
        wide_characters=tally.wide,
        choices=outline.choices,
        media_tokens=tally.media_tokens,
        continues=outline.continues,
    )


class _Tally:
    def __init__(self) -> None:
        self.text_bytes = self.other_bytes = self.wide = self.media_tokens = 0

    def add(self, value: object, is_text: bool) -> None:
        if isinstance(value, str):
            encoded = value.encode()
            self.wide += wide_characters(encoded)
            if is_text:
                self.text_bytes += len(encoded)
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
