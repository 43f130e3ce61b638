"""The settings of one call of a user's code, and the errors that such a call can raise."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from tokenfloor.core.errors import TokenfloorError
from tokenfloor.core.redaction import WHOLE_WORD_BELOW, hide, possible_secrets_in_environment

MAX_DETAIL = 4_000  # characters
MAX_OUTPUT_BYTES = 16_000_000  # of one answer
_MAX_WAIT_SECONDS = 3_600
_MIN_WAIT_SECONDS = 0.05


class CodeFailed(TokenfloorError):
    """A user's code hung, ended its process, or returned something that is not JSON.

    `summary` completes a sentence that starts with the code's name, such as "gave no answer in 300 s".
    """

    def __init__(self, summary: str, detail: str = "") -> None:
        self.summary, self.detail = _redacted(summary)[:MAX_DETAIL], _redacted(detail).strip()[-MAX_DETAIL:]
        super().__init__(f"{self.summary}\n{self.detail}".strip())


class NotStarted(CodeFailed):
    """The function could not be imported, or the program could not be run."""


class CodeLost(CodeFailed):
    """The conversation's process ended, during the call or before it."""

    def __init__(self, summary: str, detail: str, by_another: bool) -> None:
        super().__init__(summary, detail)
        self.by_another = by_another  # it was killed, as the system does when memory runs out


class TimedOut(CodeFailed):
    """The code gave no answer in time."""


class NoAnswerLine(TimedOut):
    """A program that stays alive never answered its first turn, as when it waits for the end of its input."""


class CodeRaised(CodeFailed):
    """A user's function raised an exception. `detail` is the traceback."""

    def __init__(self, kind: str, message: str, detail: str) -> None:
        detail, half = _redacted(detail), MAX_DETAIL // 2 - 10
        if len(detail) > MAX_DETAIL:  # it starts with the user's frames, and ends with the first cause
            detail = f"{detail[:half]}\n[…]\n{detail[-half:]}"
        super().__init__(f"raised {kind}: {message}" if message else f"raised {kind}", detail)
        self.kind, self.message = kind, _redacted(message)[:MAX_DETAIL]


class ProcessLost(Exception):
    """A conversation's process was killed for the first time, which need not be its own fault. Retry the turn."""


def _redacted(text: str) -> str:
    """Remove secrets: a database driver's error often quotes its address, and a client's its token."""
    return hide(text.encode(errors="replace"), possible_secrets_in_environment(), WHOLE_WORD_BELOW).decode()


@dataclass(frozen=True)
class CallScope:
    """The conversation that a call of a user's code belongs to, and the call's timeout and settings."""

    conversation: str  # all its calls go to one child process, until Host.leave
    seconds: float = 300
    uncounted_seconds: Callable[[], float] = lambda: 0  # what the rate limiter and the provider have taken so far
    keywords: bool = False  # function(**argument), in place of one object with the argument's fields
    api_key: str = ""  # for the calls that the code's SDK clients make to the gateway
    context: dict[str, Any] = field(default_factory=dict)  # what cassettes.current() returns in the child
    before_side_effect: Callable[[str], Awaitable[None]] | None = None  # awaited before the code's side effects

    async def in_time(self, work: asyncio.Future[Any]) -> bool:
        """Wait for `work` until the timeout, and return whether it finished. It is not cancelled."""
        deadline = time.monotonic() + self.seconds
        while not work.done():
            left = deadline + self.uncounted_seconds() - time.monotonic()
            if left <= 0:
                return False
            await asyncio.wait([work], timeout=min(max(left, _MIN_WAIT_SECONDS), _MAX_WAIT_SECONDS))
        return True

    @property
    def timeout_message(self) -> str:
        return f"gave no answer in {self.seconds:g} s"
