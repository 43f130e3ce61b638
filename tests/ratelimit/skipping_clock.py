"""A clock that stands still while anything has work to do, and then skips to the next timer.

The event loop, `time.monotonic` and the Lua scripts all read it, so minutes of pacing at a provider's real
figures take a moment, and a busy machine changes no result. Redis and the sandbox are the real ones.
"""

import asyncio
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, wraps
from selectors import DefaultSelector
from unittest.mock import patch

import redis

from tokenfloor.store import connection, lua_loader

EPOCH = 1_800_000_000
_REAL_TIME, _OUR_TIME = "redis.call('TIME')", "{redis.call('GET', 'skipping-clock'), 0}"
_load, _execute = lua_loader.load, connection.Database.execute_command


class _Selector(DefaultSelector):
    def __init__(self, client):
        super().__init__()
        self._client, self.seconds, self.commands_out = client, 0.0, 0
        self._skip(0)

    def _skip(self, seconds):
        self.seconds += seconds
        self._client.set("skipping-clock", EPOCH + self.seconds)

    def select(self, timeout=None):
        if timeout is None or (timeout and self.commands_out):
            return super().select(None)
        ready = super().select(0)
        if timeout and not ready:
            self._client.ping()  # by its reply, what the last script published has been sent
            if not (ready := super().select(0)):
                self._skip(timeout)
        return ready


@cache
def _load_with_our_time(command):
    script = _load(command)
    return replace(script, source=script.source.replace(_REAL_TIME, _OUR_TIME))


def on_a_skipping_clock(test):
    """For an async test that takes `redis_url`, and keeps its sandbox on its own event loop."""

    @wraps(test)
    def run(redis_url, **fixtures):
        async def counted(db, *args, **options):
            selector.commands_out += 1
            try:
                return await _execute(db, *args, **options)
            finally:
                selector.commands_out -= 1

        async def seconds(_db):
            return EPOCH + selector.seconds

        with ExitStack() as stack:
            selector = _Selector(stack.enter_context(redis.Redis.from_url(redis_url)))
            stack.enter_context(patch("time.monotonic", lambda: selector.seconds))
            stack.enter_context(patch.object(lua_loader, "load", _load_with_our_time))
            stack.enter_context(patch.multiple(connection.Database, execute_command=counted, seconds=seconds))
            runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)))
            runner.run(test(redis_url, **fixtures))

    return run
