"""Helpers that tests import. The fixtures are in conftest.py."""

from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually, wait_until

__all__ = ["RedisServer", "eventually", "wait_until"]
