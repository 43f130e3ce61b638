"""Waiting for something that another process or thread will do. The time is a bound, not a measurement."""

import asyncio
import time
from collections.abc import Awaitable

POLL_SECONDS = 0.02


def wait_until(condition, seconds=20):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(POLL_SECONDS)
    return value


async def eventually(condition, seconds=20):
    """The same without blocking the event loop. The condition may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := (await value if isinstance(value, Awaitable) else value):
            return value
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        await asyncio.sleep(POLL_SECONDS)
