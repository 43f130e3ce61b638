"""On whose behalf a user's code is called, and for how long."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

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
