"""What every wire format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tokenfloor.core.prompt import Api, Prompt
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Finish, Message, ToolCall
from tokenfloor.core.usage import Usage
from tokenfloor.providers.errors import ProviderError
from tokenfloor.providers.events import Event, Splitter
from tokenfloor.providers.formats.items import read_messages, tool_names
from tokenfloor.providers.parsing import as_object, parse_reply, serialise
from tokenfloor.providers.prices import PriceModifiers, read_price_modifiers
from tokenfloor.providers.usage import StreamUsage
from tokenfloor.spec.config import Model
from tokenfloor.vendors import Vendor


@dataclass(frozen=True)
class Recipient:
    """Whom a request is written for."""

    vendor: Vendor
    model: Model
    workarounds: frozenset[str]


@dataclass(frozen=True)
class Outline:
    """The parts of a request's body, under the same names for every format."""

    conversation: object  # its messages or items, or a plain text
    system: object = None  # where the format keeps it apart from the messages
    tools: object = None
    schema: object = None
    cap: int = 0  # on the output of each choice; 0 where it states none
    choices: int = 1
    continues: bool = False  # it follows a history that the provider keeps
    streamed: bool = False
    has_cache_mark: Callable[[], bool] | None = None  # where only what is marked is cached; it searches the whole body

    @property
    def asks_for_cache(self) -> bool:
        return self.has_cache_mark is None or self.has_cache_mark()


@dataclass(frozen=True)
class Output:
    """What a model wrote, as items for `read_messages`."""

    items: list[Json] = field(default_factory=list)
    stopped: Finish | None = None  # "length" or "refusal", if it did not end by itself
    void: bool = False  # paid for, but the provider says not to use it
    declined: bool = False  # the model refused in words, so the built-in agent makes none of its tool calls
    malformed: str = ""  # the provider's words, where it could not parse what the model wrote
    unknown_ending: str = ""  # the provider's reason for the end, where it does not tell if the reply is whole
    written: list[Json] = field(default_factory=list)  # the reply's own parts, where `items` are a translation


class Assembly(ABC):
    """Follows a stream's events, and builds the document that the same reply would be without streaming."""

    needs_closing_event = True  # without one the stream was cut, even if the model had stopped

    def __init__(self) -> None:
        self._usage = StreamUsage()
        self.written_bytes = 0
        self.begun = False  # something has come that is more than an opening
        self.model_finished = False  # the model has stopped, though its usage may be still to come
        self.closed = False
        self.error: bytes | None = None

    def feed(self, event: Event) -> None:
        if b'usage"' in event.payload:
            self._usage.feed(event.data)
        self.written_bytes += len(event.text.encode())
        if event.data.get("error") or event.data.get("type") == "error":
            self.error = event.payload
        elif event.payload.startswith(b"[DONE]"):
            self.closed = self.model_finished = True
        elif event.data:
            self._take(event)

    @property
    def document(self) -> Json:
        return self._document() | {"usage": self._usage.counts}

    @abstractmethod
    def _take(self, event: Event) -> None: ...

    @abstractmethod
    def _document(self) -> Json: ...


class WireFormat(Protocol):
    """One API's requests, replies, streams and errors. A format inherits the defaults that suit it."""

    api: Api
    title: str
    path: str  # below the provider's base URL, or after the model where the URL names it
    counter_path: str | None = None  # the same, of the free call that counts a request's tokens
    query: tuple[tuple[str, str], ...] = ()
    names_model_in_url: bool = False
    under_deployment: bool = True  # Azure's dated URL for it names the deployment
    generates: bool = True  # its replies have output tokens
    optional: bool = False  # a server may lack it, or a thing that it stores, and still serve the model
    flex_fields: tuple[tuple[str, object], ...] = (("service_tier", "flex"),)  # of a request for the flex tier
    stream_content_type: str = "text/event-stream"
    stream_keep_alive: bytes = b": waiting\n\n"  # what a client skips

    # URLs. `operation` is `path` or `counter_path`.

    def path_for(self, model_name: str, operation: str) -> str:
        """The path below the provider's base URL."""
        return operation

    def path_pattern(self, operation: str) -> str:
        """A regular expression for the paths at which SDKs call the gateway. Its group `model` may name the model."""
        return rf"(?:/v1|/openai|/models){{0,3}}(?:/deployments/(?P<model>.+?))?/{operation}/?"

    # Our own requests.

    def body(self, prompt: Prompt, to: Recipient) -> Json:
        """The request for one of our own prompts."""
        raise TypeError(f"{self.title} takes no prompts")

    def takes_params(self, params: Json) -> bool:
        """Whether each of a suite's `params` has a meaning here."""
        return True

    def native(self, output: Output, message: Message) -> Json | None:
        """What must go back to the provider with this reply in later requests."""
        return None

    def workaround_for(self, status: int, error: ProviderError) -> str | None:
        """A workaround of this format's own, for a refusal of one of our prompts."""
        return None

    # Anyone's requests.

    @abstractmethod
    def outline(self, request: Json) -> Outline: ...

    def forwarded(self, request: Json, model_name: str, workarounds: frozenset[str]) -> Json:
        """An agent's request as the provider gets it."""
        return request | {"model": model_name}

    def history(self, request: Json) -> list[Message]:
        """The messages of a request, as far as they can be read. Only the provider may refuse a request."""
        conversation = self.outline(request).conversation
        items = conversation if isinstance(conversation, list) else [{"role": "user", "content": conversation}]
        return read_messages(items, unknown=[])

    def results_in(self, request: Json, calls: list[ToolCall]) -> list[Message | None]:
        """Find in a request the result of each of these calls, which earlier replies made in this order."""
        results = {message.tool_call_id: message for message in self.history(request)}  # of an id used again, the last
        return [results.get(call.id) for call in calls]

    def offered_tools(self, request: Json) -> frozenset[str] | None:
        """The tools' names, or None if the model has more than the request lists, as on an MCP server."""
        return frozenset(tool_names(self.outline(request).tools))

    # Replies.

    def document(self, body: bytes) -> Json:
        """Parse a reply that came whole."""
        return as_object(parse_reply(body))

    @abstractmethod
    def output(self, document: Json) -> Output | None:
        """Read what the model wrote. None when the document holds no reply."""

    def ran_into_cap(self, document: Json, cap: int) -> bool:
        """Whether the reply was cut off at this output cap, on a server that does not say so."""
        return False

    @abstractmethod
    def usage(self, document: Json) -> Usage | None:
        """Read the token counts. None when the reply reports none."""

    def price_modifiers(self, document: Json) -> PriceModifiers:
        return read_price_modifiers(document)

    # Streams.

    def splitter(self) -> Splitter:
        return Splitter()

    def assembly(self) -> Assembly:
        raise TypeError(f"{self.title} has no streams")

    def is_unasked(self, request: Json, event: Event) -> bool:
        """Whether the event came only because of what `forwarded` added, so that the agent must not get it."""
        return False

    # Errors that we send to an agent.

    def error_document(self, message: str, kind: str) -> Json:
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def error_headers(self, status: int) -> dict[str, str]:
        return {}

    def error_event(self, document: Json) -> bytes:
        """Write a stream event that makes this API's SDK raise."""
        return b"event: error\ndata: " + serialise(document) + b"\n\n"
