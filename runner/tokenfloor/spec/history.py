"""A scenario's `history`: the messages before turn 1, as Chat Completions writes them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tokenfloor.spec.values import FieldError, JsonValue, Name, Spec


class EarlierFunction(Spec):
    name: Name
    arguments: JsonValue = Field(default={})
    """An object, or its JSON text."""


class EarlierCall(Spec):
    id: Name
    type: Literal["function"] = "function"
    function: EarlierFunction


class EarlierMessage(Spec):
    """A message that came before turn 1."""

    role: Literal["user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[EarlierCall] = Field(default=[])
    tool_call_id: Name | None = None

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise FieldError("tool_calls", "go only with `role: assistant`")
        if (self.role == "tool") != bool(self.tool_call_id):
            raise FieldError("tool_call_id", "goes with `role: tool`, which needs it")
        if self.role != "tool" and not self.tool_calls and not (self.content or "").strip():
            raise FieldError("content", "is empty")
        return self


def _calls_have_results(messages: list[EarlierMessage]) -> list[EarlierMessage]:
    waiting: set[str] = set()
    for message in messages:
        if message.tool_call_id:
            if message.tool_call_id not in waiting:
                raise ValueError(f"has a result for {message.tool_call_id!r}, and no such call just before it")
            waiting.remove(message.tool_call_id)
        elif waiting:
            break
        else:
            waiting = {call.id for call in message.tool_calls}
    if waiting:
        raise ValueError(f"has the tool call {min(waiting)!r} with no result after it")
    if messages and messages[-1].role == "user":
        raise ValueError("ends with the user's words; move those to turn 1 of the script")
    return messages


History = Annotated[list[EarlierMessage], AfterValidator(_calls_have_results)]
