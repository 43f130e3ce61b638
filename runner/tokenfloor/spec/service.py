"""How a turn is put into a service's own request, and where its answer is in the service's own reply."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from tokenfloor.core.record import Json
from tokenfloor.spec.templates import MISSING, near_miss, value_at
from tokenfloor.spec.values import Name, Spec

TURN_FIELDS = (
    *("message", "messages", "conversation_id", "number", "clock"),
    *("model", "base_url", "api_key", "data", "params", "state"),
)


class ResponsePaths(Spec):
    """Paths into a service's JSON reply, such as data.answer or choices[0].message.content."""

    reply: Name
    """The text that the user is shown."""
    tool_calls: Name | None = None
    """The list of the turn's tool calls."""
    tool_name: Name = "name"
    """Within one tool call."""
    tool_arguments: Name = "arguments"
    """Within one tool call: an object, or its JSON text."""
    tool_result: Name = "result"
    """Within one tool call."""
    usage: Name | None = None
    """An object with input_tokens and output_tokens, for an agent with a `budget`."""
    state: dict[Name, Name] = Field(default={})
    """Values to keep for later requests, by name. `thread: data.id` fills {{state.thread}}."""


def request_value(name: str, turn: Json) -> Any:
    """Return what fills a placeholder of `request`: a field of the turn, or else of the scenario's data."""
    if (value := value_at(turn, name)) is MISSING:
        return None if name.startswith("state.") else value_at(turn["data"], name)
    return value


def request_faults(name: str, turn: Json, columns: set[str]) -> Iterator[str]:
    """Say if a placeholder is misspelt, or has no value. `turn` has one scenario's data, params and state."""
    if value_at(dict.fromkeys(TURN_FIELDS) | turn, name) is not MISSING or value_at(turn["data"], name) is not MISSING:
        return
    if name in columns or name.startswith(("data.", "params.", "state.")):
        yield f"has no value for {{{{{name}}}}}"
    elif meant := near_miss(name, {*TURN_FIELDS, *columns}):
        yield f"has nothing named {{{{{name}}}}}; did you mean {{{{{meant}}}}}?"
