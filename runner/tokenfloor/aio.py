"""The async forms of `tokenfloor.api`. Each runs its function in a thread.

Cancelling `run` or `resume` acts as Ctrl-C does: the calls in flight are waited for, and the run is left ready to
resume. Cancelling again gives those calls up. Cancelling `wait` leaves the run going.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from tokenfloor import api
from tokenfloor.app.run import Interrupts

P = ParamSpec("P")
T = TypeVar("T")


def _in_a_thread(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        context, interrupts = copy_context(), Interrupts(0)
        context.run(api.INTERRUPTS.set, interrupts)
        # A thread of its own, since a run may take hours and the loop's pool is small.
        thread = ThreadPoolExecutor(1, "tokenfloor")
        working = asyncio.wrap_future(thread.submit(lambda: context.run(function, *args, **kwargs)))
        thread.shutdown(wait=False)
        cancelled = None
        while not working.done():
            try:
                await asyncio.wait([working])
            except asyncio.CancelledError as error:
                cancelled = error
                interrupts.release()
        if cancelled:
            raise cancelled from working.exception()
        return working.result()

    return call


run = _in_a_thread(api.run)
resume = _in_a_thread(api.resume)
submit = _in_a_thread(api.submit)
resubmit = _in_a_thread(api.resubmit)
wait = _in_a_thread(api.wait)
cancel = _in_a_thread(api.cancel)
status = _in_a_thread(api.status)
list_runs = _in_a_thread(api.list_runs)
conversations = _in_a_thread(api.conversations)
plan = _in_a_thread(api.plan)
compare = _in_a_thread(api.compare)
