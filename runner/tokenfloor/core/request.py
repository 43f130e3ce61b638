"""A request as it goes on the wire, and its size."""

from dataclasses import dataclass
from typing import Literal

Api = Literal["chat", "messages", "responses", "compact", "embeddings"]


@dataclass(frozen=True)
class Size:
    prompt_bytes: int  # all that is billed as input: text, tool calls, tool definitions, the schema
    text_bytes: int  # message text alone, which is what OpenAI's limiter looks at
    max_tokens: int | None  # of all its choices together
    wide_characters: int  # outside ASCII; they cost about a token each
    choices: int = 1
    media_tokens: int = 0  # a guess for its images, files and sound, which the bytes above leave out
    continues: bool = False  # it follows a history that the provider keeps


@dataclass(frozen=True)
class Request:
    api: Api
    model: str
    body: bytes
    size: Size
    prefix: str  # the fixed prefix as sent, in cache order: tools, schema, system
    streamed: bool = False
    asks_for_cache: bool = True  # False when the provider caches only what is marked, and nothing is
