"""Content parts, which the formats share: text, reasoning, attachments and the content of a tool's result."""

import re

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers.formats.reasoning import paragraphs
from tokenfloor.providers.parsing import as_object, as_objects, as_text, compact_text, parse

SILENCE = "(no words)"  # stands in where an API refuses a blank text
OPENAI_CACHE_MARK: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}
ANTHROPIC_CACHE_MARK: Json = {"cache_control": {"type": "ephemeral"}}

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
REASONING_PARTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "summary_text")
_ATTACHMENTS = {
    **dict.fromkeys(("image", "image_url", "input_image", "output_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("video", "video_url", "input_video"), "video"),
    **dict.fromkeys(("file", "file_url", "input_file", "document", "document_url", "container_upload"), "file"),
}
_DATA_URL = re.compile(r"data:(\w{1,20})/[\w.+-]{1,100}(?:;[\w=-]{1,40}){0,3};base64,[A-Za-z0-9+/=]+")
# Bare base64, known by how a PNG, JPEG, GIF, WebP or PDF file begins.
_ENCODED_FILE = re.compile(r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR|(JVBERi0))(?:[A-Za-z0-9+/=]|\\/){200,}+")
_BYTES_FIELDS = ("encrypted_content", "encrypted_index", "encrypted_stdout", "blob", "b64_json")
_STATUSES = {"error": True, "success": False}


class UnknownPart(TokenfloorError):
    """A message holds something that cannot be read. `what` follows the words "message N has"."""

    def __init__(self, what: str, index: int = 0, malformed: bool = True) -> None:
        """It is not `malformed` when it is of a type that we do not know, which may be a valid one."""
        super().__init__(f"message {index + 1} has {what}")
        self.what, self.index, self.malformed = what, index, malformed


def kind_of(part: Json) -> str:
    return as_text(part.get("type"))


def parts_of(content: object) -> list[Json]:
    """A message's content as a list of parts. Raises UnknownPart."""
    if content is None:
        return []
    listed = [content] if isinstance(content, str) else content
    if not isinstance(listed, list) or not all(isinstance(part, str | dict) for part in listed):
        raise UnknownPart("`content` that is neither text nor a list of parts")
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in listed]


def unknown_part(part: Json) -> UnknownPart:
    kind = kind_of(part)
    what = f"a part of the unknown type {kind[:40]!r}" if kind else "a part with no `type`"
    return UnknownPart(what, malformed=not kind)


def is_text(part: Json) -> bool:
    return kind_of(part) in TEXT_PARTS or part.keys() == {"text"}


def text_of(part: Json) -> str:
    """The words of a text part. Raises UnknownPart."""
    words = part.get("text", part.get("refusal"))
    if not isinstance(words, str):
        raise UnknownPart("a text part whose `text` is not text")
    return words


def text_in(content: object) -> str:
    """The text parts alone, of content that may be of any shape."""
    return as_text(content) or "\n".join(filter(None, (as_text(part.get("text")) for part in as_objects(content))))


def reasoning_of(part: Json) -> str:
    """The readable words of a reasoning part or item. Encrypted reasoning has none."""
    return paragraphs(*(text_in(part.get(name)) for name in ("thinking", "reasoning", "text", "summary", "content")))


def attachment_of(part: Json) -> str | None:
    """The kind of attachment that the part is: image, audio, video or file."""
    return _ATTACHMENTS.get(kind_of(part))


def attachment_part(media_type: object, data: object = None) -> Json:
    """Build an attachment, from a media type such as `image/png` or a kind such as `image`. `data` only sizes it."""
    kind = as_text(media_type).partition("/")[0]
    return {"type": kind if kind in ("image", "audio", "video") else "file", "data": as_text(data)}


def without_data_urls(text: str, attachments: list[str]) -> str:
    """Replaces each picture or file that is written into the text by its kind, and adds that to `attachments`."""

    def replace(found: re.Match[str]) -> str:
        attachments.append(found[1] if found[1] in ("image", "audio", "video") else "file")
        return f"[{attachments[-1]}]"

    return _DATA_URL.sub(replace, text) if ";base64," in text else text


def read_result(call_id: object, content: object, holder: Json) -> Message:
    """A tool's result. `holder` is the message or block around the content, which may flag it as a failure."""
    attachments: list[str] = []
    words = text_in(content)
    inner = as_object(parse(words) if words.lstrip().startswith("{") else content)
    is_mcp_result = "isError" in inner or "is_error" in inner or isinstance(inner.get("content"), list)
    flags = [flag for flag in (_flag(holder), _flag(inner) if is_mcp_result else None) if flag is not None]
    if is_mcp_result and isinstance(content, str) and any(map(attachment_of, as_objects(inner.get("content")))):
        content = inner
    text = _without_encoded_files(without_data_urls(_result_text(content, attachments), attachments), attachments)
    return Message(
        role="tool",
        tool_call_id=as_text(call_id),
        text=text,
        attachments=tuple(attachments),
        is_error=any(flags) if flags else None,
    )


def _without_encoded_files(text: str, attachments: list[str]) -> str:
    def replace(found: re.Match[str]) -> str:
        attachments.append("file" if found[1] else "image")
        return f"[{attachments[-1]}]"

    return _ENCODED_FILE.sub(replace, text)


def _flag(holder: Json) -> bool | None:
    flags = [holder.get("is_error"), holder.get("isError"), _STATUSES.get(as_text(holder.get("status")))]
    stated = [flag for flag in flags if isinstance(flag, bool)]
    return any(stated) if stated else None


def _result_text(content: object, attachments: list[str]) -> str:
    """Read a result as text. A tool may return any JSON, so what is not a known part is kept as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    parts = [content] if isinstance(content, dict) and attachment_of(content) else content
    if not isinstance(parts, list) or not any(_is_words(part) or _is_media(part) for part in parts):
        return compact_text(_without_bytes(content, attachments))
    lines = []
    for part in parts:
        if _is_media(part):
            attachments.append(attachment_of(part) or "file")
        else:
            lines.append(part["text"] if _is_words(part) else _result_text(part, attachments))
    return "\n".join(lines)


def _is_words(part: object) -> bool:
    return isinstance(part, dict) and kind_of(part) in TEXT_PARTS and isinstance(part.get("text"), str)


def _is_media(part: object) -> bool:
    """Whether a part holds media. A row such as {"type": "file", "name": "a.txt"} in a tool's JSON does not."""
    if not isinstance(part, dict) or not attachment_of(part) or kind_of(as_object(part.get("source"))) == "text":
        return False
    holders = ("source", "data", "base64", "image_url", "file_id", "file_data", "file_url", kind_of(part))
    return any(name in part for name in holders)


def _without_bytes(value: object, attachments: list[str]) -> object:
    if isinstance(value, list):
        return [_without_bytes(item, attachments) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_media(value):
        attachments.append(attachment_of(value) or "file")
        return {"type": value["type"]}
    return {name: _without_bytes(item, attachments) for name, item in value.items() if name not in _BYTES_FIELDS}
