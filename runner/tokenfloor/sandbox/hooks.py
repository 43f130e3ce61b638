"""What a test's hooks may return, to script the sandbox."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tokenfloor.core.record import Json


@dataclass(frozen=True)
class Answer:
    """What the model says. Each tool call is a name and its arguments."""

    text: str = ""
    tool_calls: Sequence[tuple[str, Json]] = ()


@dataclass(frozen=True)
class Raw:
    """A whole HTTP response, sent in place of the provider's own. Nothing is charged for it."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Json | str = ""


@dataclass(frozen=True)
class Hang:
    """Hold the request before admitting it: for a time, or else until the client gives up."""

    seconds: float | None = None


@dataclass(frozen=True)
class Cut:
    """Answer and charge as usual, but break a stream off after so many events: drop the connection, or fall silent."""

    after_events: int
    hang: bool = False


Respond = Callable[[Json], Answer | str | None]  # request body
Intercept = Callable[[int, Json], Raw | Hang | Cut | None]  # call number from 1, request body
