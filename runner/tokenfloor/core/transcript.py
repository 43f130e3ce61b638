"""What was said in a conversation, free of any provider's wire format."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Literal

from tokenfloor.core.errors import ErrorKind
from tokenfloor.core.record import Json, Record

# Why a model's reply ended. "length" is the output cap or the context window; "refusal" includes a content filter.
Finish = Literal["stop", "tool_calls", "length", "refusal"]


class ToolCall(Record):
    id: str
    name: str
    arguments: Json | None  # None when the model wrote something that is not a JSON object
    raw_arguments: str | None = None  # what it wrote, in that case
    written_arguments: str | None = None  # for display, where `arguments` would respell a number: 1.10 as 1.1
    hosted: bool = False  # the provider ran it (a web search, an MCP server), so its result came in the same reply


class Message(Record):
    role: Literal["user", "assistant", "tool"]
    text: str = ""  # speech: what the other party is shown
    reasoning: str = ""  # never shown to a check, a judge or another role
    attachments: tuple[str, ...] = ()  # the kind of each picture, file or sound, never its bytes
    finish: Finish | None = None  # on a model's reply, where it is known
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # on a tool's result
    is_error: bool | None = None  # on a tool's result: whether it is flagged as a failure; None where it has no flag
    native: Json | None = None  # what the provider wants back untouched, such as signed thinking blocks


class Turn(Record):
    """The user's words, and all that the agent and its tools added in answer."""

    number: int  # from 1
    user: str
    scripted: bool
    messages: tuple[Message, ...] = ()
    agent_seconds: float = 0  # without waits for the rate limiter
    broken: bool = False  # the agent failed before it had answered
    before: tuple[Message, ...] = ()  # in turn 1: the greeting and the scenario's history, which are not graded
    user_steps: tuple[Message, ...] = ()  # the simulated user's own tool calls and results, before it spoke
    output: str = ""  # what the user's code printed and logged; never shown to a check or a model

    @property
    def reply(self) -> str:
        """All the text that the user was shown."""
        return "\n\n".join(m.text for m in self.messages if m.role == "assistant" and m.text)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    def result_of(self, call: ToolCall) -> Message | None:
        """Find a call's result: the first after it, since some servers use an id again in a later step."""
        after = dropwhile(lambda m: not any(made is call for made in m.tool_calls), self.messages)
        return next((m for m in after if m.tool_call_id == call.id), None)


class Ending(Record):
    """Why a conversation ended."""

    by: Literal["script", "turn_limit", "user", "tool", "agent_failure", "error", "recording"]
    reason: str
    error_kind: ErrorKind | None = None


def history(turns: Sequence[Turn]) -> list[Message]:
    """List the messages that the agent has seen and written."""
    return [each for turn in turns for each in (*turn.before, Message(role="user", text=turn.user), *turn.messages)]
