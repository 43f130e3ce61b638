"""Makes a Redis that refuses writes look like one that is down, so that one way of waiting serves for both.

Redis refuses writes as a replica after a failover, at its `maxmemory`, and when it cannot write to its disk. The
parsers here turn those replies into a ConnectionError. redis-py then closes the connection, and the next one goes to
whichever server has the address by then. A refused command has changed nothing, so it is safe to send again.
"""

import re
from typing import Any

import redis
from redis import exceptions
from redis._parsers import _AsyncHiredisParser, _HiredisParser
from redis.client import Pipeline

_REPLICA = "it is a read-only replica, as in a failover"
_CAUSES = {
    "READONLY": _REPLICA,
    "MASTERDOWN": _REPLICA,
    "UNBLOCKED force unblock": _REPLICA,  # to a client that was waiting for a job
    "NOREPLICAS": "it has too few replicas",
    "OOM": "it has reached its maxmemory",
    "MISCONF": "it cannot write to its disk",
}
# The code comes first, unless a transaction or Redis 6's scripting has wrapped it.
_REFUSAL = re.compile(rf"(?:EXECABORT .*?: |ERR Error running script .*: *-)?({'|'.join(_CAUSES)})\b")


class WritesRefused(exceptions.ConnectionError):
    """Redis answers, but takes no writes for now."""


def refusal_in(error_reply: str) -> WritesRefused | None:
    match = _REFUSAL.match(error_reply)
    return match and WritesRefused(f"Redis refuses writes: {_CAUSES[match[1]]}")


def describe_outage(error: Exception) -> str:
    """Say in a clause what is wrong with Redis."""
    return str(error) if isinstance(error, WritesRefused) else "Redis is unreachable"


class Parser(_HiredisParser):
    @classmethod
    def parse_error(cls, response: str) -> Any:
        return refusal_in(response) or super().parse_error(response)  # type: ignore[no-untyped-call]


class AsyncParser(_AsyncHiredisParser):
    @classmethod
    def parse_error(cls, response: str) -> Any:
        return Parser.parse_error(response)


class QueueClient(redis.Redis):
    """The blocking client that RQ uses."""

    def pipeline(self, transaction: bool = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)


class _Pipeline(Pipeline):
    def execute(self, raise_on_error: bool = True) -> list[Any]:
        """redis-py reports a lost connection under WATCH as a WatchError, which RQ would retry without a pause."""
        try:
            return super().execute(raise_on_error)
        except exceptions.WatchError as error:
            if isinstance(error.__context__, WritesRefused):
                raise error.__context__ from None
            raise
