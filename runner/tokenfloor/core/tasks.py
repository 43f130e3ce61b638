"""Background tasks that nobody awaits. asyncio lets such a task fail in silence, and these functions do not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

RESTART_SECONDS = 1

T = TypeVar("T")


def start_task(work: Coroutine[Any, Any, T], name: str, expected: tuple[type[Exception], ...] = ()) -> asyncio.Task[T]:
    """Start a task, and log its exception if it ends in one. An `expected` one gets a line, without a traceback."""

    def log_failure(task: asyncio.Task[T]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed: %s", name, error, exc_info=None if isinstance(error, expected) else error)

    task = asyncio.create_task(work, name=name)
    task.add_done_callback(log_failure)
    return task


def supervise(loop: Callable[[], Awaitable[object]], name: str) -> asyncio.Task[None]:
    """Start a task that runs `loop`, and runs it again whenever it raises. An error is logged, unless it repeats."""

    async def run() -> None:
        last_error = ""
        while True:
            try:
                await loop()
            except Exception as error:
                if repr(error) != last_error:
                    log.exception("%s failed, and is being restarted", name)
                last_error = repr(error)
                await asyncio.sleep(RESTART_SECONDS)
            else:
                return

    return asyncio.create_task(run(), name=name)
