"""A request to a model and its reply, free of any provider's wire format."""

from dataclasses import dataclass, field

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
    seconds: float = 0  # how long the provider took
