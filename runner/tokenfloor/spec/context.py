"""How much of a conversation the built-in agent is shown."""

from typing import Self

from pydantic import model_validator

from tokenfloor.spec.values import Count, FieldError, Name, Spec, TurnNumber


class Context(Spec):
    """With nothing stated, the agent sees everything."""

    window: TurnNumber | None = None
    """Only this many of the latest turns."""
    summarise_after_tokens: Count | None = None
    """Past this size, older turns are replaced by a summary."""
    keep_turns: TurnNumber = 2
    """The latest turns, which are never summarised."""
    model: Name | None = None
    """The model that summarises. By default, the agent's."""

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if self.window and self.summarise_after_tokens:
            raise FieldError("summarise_after_tokens", "cannot go with `window`; keep one")
        return self
