"""Work that a server repeats for as long as it is up."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

from redis.exceptions import RedisError

log = logging.getLogger(__name__)


async def repeating(chore: Callable[[], Awaitable[None]], seconds: float) -> AsyncIterator[None]:
    """For `Application.cleanup_ctx`."""

    async def repeat() -> None:
        while True:
            try:
                with suppress(RedisError):  # the page, /metrics and /healthz all say so
                    await chore()
            except Exception:
                log.exception("%s failed", chore.__qualname__)
            await asyncio.sleep(seconds)

    task = asyncio.create_task(repeat())
    yield
    task.cancel()
    await asyncio.wait([task])
