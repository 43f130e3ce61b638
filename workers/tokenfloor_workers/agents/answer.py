"""An agent's part of one turn."""

from dataclasses import dataclass, field

from tokenfloor.core.transcript import Message


@dataclass
class Answer:
    """Filled in as the agent goes, so that what it did before failing is kept."""

    messages: list[Message] = field(default_factory=list)
    seconds: float = 0  # without waits for the bucket
