"""A prompt and its reply, free of any wire format, and a request as it goes on the wire."""

from dataclasses import dataclass, field
from typing import Literal

from tokenfloor.core.record import Json, Record
from tokenfloor.core.transcript import Finish, Message
from tokenfloor.core.usage import Usage


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class Prompt:
    system: str  # with the tools and the schema, the same for every conversation, so that it can be cached
    messages: tuple[Message, ...]
    max_tokens: int | None  # None leaves it to metering/default_caps.py
    tools: tuple[ToolDefinition, ...] = ()
    schema: Json | None = None  # the reply must be JSON of this shape
    temperature: float | None = None
    passing_messages: int = 0  # how many at the end the next call will not repeat, and so are not worth caching
    params: Json = field(default_factory=dict)  # further fields of the request body, as the user wrote them


class Reply(Record):
    message: Message
    usage: Usage | None  # None when the provider reported none
    finish: Finish = "stop"
    hosted: tuple[Message, ...] = ()  # the calls that the provider ran before `message`, and their results
    unknown: str = ""  # what the reply holds that cannot be read
    malformed: str = ""  # the provider's words, where it could not parse what the model wrote
    seconds: float = 0  # how long the provider took


Api = Literal[
    "chat",
    "messages",
    "responses",
    "compact",
    "embeddings",
    "gemini",
    "gemini_stream",
    "gemini_array",
    "converse",
    "converse_stream",
]


@dataclass(frozen=True)
class Size:
    prompt_bytes: int  # all that is billed as input: text, tool calls, tool definitions, the schema
    text_bytes: int  # message text alone, which is what OpenAI's limiter looks at
    max_tokens: int | None  # of all its choices together
    script_bytes: int = 0  # corrects `prompt_bytes` for characters outside ASCII: see tokens.py
    least_tokens: int = 0  # of input, whatever the tokenizer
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
    in_url: bytes = b""  # what only its URL says, such as the model; with the body, it tells requests apart
