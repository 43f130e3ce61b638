"""How much of a conversation the built-in agent is shown."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tokenfloor.spec.values import MAX_TURNS, Count, FieldError, Name, Spec, TurnNumber


class Context(Spec):
    """With nothing stated, the agent sees everything."""

    window: TurnNumber | None = None
    """Only this many of the latest turns, counting the one under way."""
    summarise_after_tokens: Count | None = None
    """Past this size, older turns are replaced by a summary."""
    keep_turns: Annotated[int, Field(ge=0, le=MAX_TURNS)] = 2
    """The latest finished turns, which are never summarised."""
    model: Name | None = None
    """The model that summarises. By default, the agent's."""
    instructions: str = ""
    """Added to the request for a summary."""

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if self.window and self.summarise_after_tokens:
            raise FieldError("summarise_after_tokens", "cannot go with `window`; keep one")
        for name in () if self.summarise_after_tokens else ("keep_turns", "model", "instructions"):
            if getattr(self, name) != Context.model_fields[name].default:
                raise FieldError(name, "would do nothing without `summarise_after_tokens`")
        return self
