"""How a call of a user's code can go wrong."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.redaction import hide, secrets_in_environment

MAX_DETAIL = 4_000  # characters


class CodeFailed(TokenfloorError):
    """The code hung, ended its process, or returned what is not JSON. `summary` reads on from its name."""

    def __init__(self, summary: str, detail: str = "") -> None:
        self.summary, self.detail = _hidden(summary)[:MAX_DETAIL], _hidden(detail).strip()[-MAX_DETAIL:]
        super().__init__(f"{self.summary}\n{self.detail}".strip())


class NotStarted(CodeFailed):
    """The function could not be imported, or the program could not be run."""


class CodeLost(CodeFailed):
    """Its process ended, during the call or before it, and no other conversation had used that process."""


class CodeRaised(CodeFailed):
    """`detail` is the traceback."""

    def __init__(self, kind: str, message: str, detail: str) -> None:
        super().__init__(f"raised {kind}: {message}" if message else f"raised {kind}", detail)
        self.kind, self.message = kind, _hidden(message)[:MAX_DETAIL]


class Displaced(Exception):
    """The conversation's process is gone, and that may be another's fault. What was under way must be done again."""


def _hidden(text: str) -> str:
    """A driver's error often quotes its address, and a client's its token."""
    return hide(text.encode(errors="replace"), secrets_in_environment().values()).decode()


_LEAST_WAIT_SECONDS = 0.05


@dataclass(frozen=True)
class Scope:
    conversation: str  # its calls all go to one child, until Host.leave
    seconds: float = 300
    waited_seconds: Callable[[], float] = float  # so far, for the bucket: the limit leaves that out
    keywords: bool = False  # function(**argument), in place of one object with the argument's fields
    api_key: str = ""  # for the calls that the code's SDK clients make to the gateway
    context: dict[str, Any] = field(default_factory=dict)  # the child has it as CURRENT.get().context
    before_acting: Callable[[str], Awaitable[None]] | None = None  # awaited before Python can reach outside its process

    async def in_time(self, work: asyncio.Future[Any], excused_seconds: Callable[[], float] = float) -> bool:
        """Wait for `work` until the limit. It is not cancelled."""
        deadline = time.monotonic() + self.seconds
        while not work.done():
            left = deadline + self.waited_seconds() + excused_seconds() - time.monotonic()
            if left <= 0:
                return False
            await asyncio.wait([work], timeout=max(left, _LEAST_WAIT_SECONDS))
        return True

    @property
    def too_slow(self) -> str:
        return f"gave no answer in {self.seconds:g} s"
