"""A request as it goes on the wire, and its size."""

from dataclasses import dataclass
from typing import Literal

Api = Literal["chat", "messages", "responses", "embeddings"]


@dataclass(frozen=True)
class Size:
    prompt_bytes: int  # all that is billed as input: text, tool calls, tool definitions, the schema
    text_bytes: int  # message text alone, which is what OpenAI's limiter looks at
    max_tokens: int | None
    wide_characters: int  # outside ASCII; they cost about a token each


@dataclass(frozen=True)
class Request:
    api: Api
    model: str
    body: bytes
    size: Size
    prefix: str  # the fixed prefix as sent, in cache order: tools, schema, system
