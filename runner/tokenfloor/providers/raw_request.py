"""A request that an agent's own code wrote: its size, its fixed prefix, and the two changes that it may get."""

from itertools import takewhile

from tokenfloor.core.record import Json
from tokenfloor.providers.documents import as_object, as_objects, as_text, serialise
from tokenfloor.providers.request import Api, Request, Size, wide_characters
from tokenfloor.providers.usage import count_of

IMAGE_TOKENS = 1600  # about the most for one image, which providers scale down
SMALL_IMAGE_TOKENS = 85
FILE_BYTES_PER_TOKEN = 40
_MOST_FILE_TOKENS = 100_000
_FRAME_BYTES = 8
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_FILES = ("file", "input_file", "input_audio", "document")
_LABELS = frozenset({"role", "type", "cache_control", "signature", "encrypted_content"})
_TEXTS = frozenset({"content", "text", "output"})


def wants_stream_usage(document: Json) -> bool:
    return bool(as_object(document.get("stream_options")).get("include_usage"))


def raw_request(api: Api, body: bytes, document: Json, model_name: str, ask_for_usage: bool) -> Request:
    """`document` is the parsed `body`, whose own bytes are sent when nothing has to change."""
    streamed = document.get("stream") is True and api != "embeddings"
    changes: Json = {} if document.get("model") == model_name else {"model": model_name}
    if api == "chat" and streamed and ask_for_usage and not wants_stream_usage(document):
        changes["stream_options"] = as_object(document.get("stream_options")) | {"include_usage": True}
    definitions = b"".join(serialise(part) + b"\n" for part in _definitions(document) if part)
    return Request(
        api=api,
        model=model_name,
        body=serialise(document | changes) if changes else body,
        size=_size(api, document, len(definitions)),
        prefix=definitions.decode() + _system(document),
        streamed=streamed,
        asks_for_cache=api != "messages" or b'"cache_control"' in body,
    )


def _definitions(document: Json) -> list[object]:
    schemas = (as_object(document.get(name)).get("format") for name in ("text", "output_config"))
    return [document.get("tools") or document.get("functions"), document.get("response_format"), *schemas]


def _system(document: Json) -> str:
    messages = as_objects(document.get("messages") or document.get("input"))
    leading = takewhile(lambda message: message.get("role") in ("system", "developer"), messages)
    contents = [document.get("system"), document.get("instructions"), *(message.get("content") for message in leading)]
    return "\n".join(filter(None, map(text_in, contents)))


def text_in(content: object) -> str:
    return as_text(content) or "\n".join(filter(None, (as_text(part.get("text")) for part in as_objects(content))))


def _size(api: Api, document: Json, definition_bytes: int) -> Size:
    tally = _Tally()
    for name in ("system", "instructions", "messages", "input"):
        tally.add(document.get(name), is_text=True)
    choices = max(1, count_of(document, "n"), count_of(document, "best_of"))
    cap = max(count_of(document, name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    return Size(
        prompt_bytes=definition_bytes + tally.text_bytes + tally.other_bytes,
        text_bytes=tally.text_bytes,
        max_tokens=0 if api == "embeddings" else cap * choices or None,
        wide_characters=tally.wide,
        choices=choices,
        media_tokens=tally.media_tokens,
        continues=bool(document.get("previous_response_id") or document.get("conversation")),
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
        kind = part.get("type")
        if kind in _IMAGES:
            detail = part.get("detail") or as_object(part.get("image_url")).get("detail")
            self.media_tokens += SMALL_IMAGE_TOKENS if detail == "low" else IMAGE_TOKENS
        elif kind in _FILES and as_object(part.get("source")).get("type") not in ("text", "content"):
            self.media_tokens += min(_MOST_FILE_TOKENS, IMAGE_TOKENS + len(serialise(part)) // FILE_BYTES_PER_TOKEN)
        else:
            self.other_bytes += _FRAME_BYTES
            for name, value in part.items():
                if name not in _LABELS:
                    self.add(value, name in _TEXTS)
