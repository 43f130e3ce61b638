"""In a child: which call the running code belongs to."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass
class Current:
    call: int
    conversation: str
    api_key: str
    context: dict[str, Any]  # the scope's
    over: bool = False  # tasks and threads that the call started may outlive it


CURRENT: ContextVar[Current | None] = ContextVar("tokenfloor", default=None)
