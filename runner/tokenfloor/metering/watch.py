"""Where a call stands, and a way to give it up that never interrupts its bookkeeping."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tokenfloor.core.errors import TokenfloorError

HUNG_UP = "the client hung up"


class Abandoned(TokenfloorError):
    """Nobody wants this call's reply any more."""


class Watch:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._waited_until: float | None = None
        self._scope: asyncio.Timeout | None = None
        self._sending = False
        self.may_send = True

    @property
    def wait(self) -> tuple[float, float]:
        """From the call's start to its last attempt's, or to now. Attempts that failed were waiting too."""
        return self._started, self._waited_until or time.monotonic()

    def end_wait(self) -> None:
        self._waited_until = self._waited_until or time.monotonic()

    def send_no_more(self) -> None:
        """An attempt in flight may finish."""
        self.may_send = False
        if not self._sending:
            self._interrupt()

    def abandon(self) -> None:
        self.may_send = False
        self._interrupt()

    @asynccontextmanager
    async def stage(self, sending: bool) -> AsyncIterator[None]:
        """A wait that may be given up, by raising Abandoned."""
        if not self.may_send:
            raise Abandoned(HUNG_UP)
        self._sending, self._waited_until = sending, time.monotonic() if sending else None
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._scope = scope
                yield
        except TimeoutError:
            if scope.expired():
                raise Abandoned(HUNG_UP) from None
            raise
        finally:
            self._scope = None

    def _interrupt(self) -> None:
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)
