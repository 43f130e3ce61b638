"""Only store/ and ratelimit/ send Redis commands or call Lua scripts."""

import ast
from pathlib import Path

import pytest
from redis.commands import CoreCommands

ROOT = Path(__file__).parents[2]
COMMANDS = {name for name in dir(CoreCommands) if not name.startswith("_")} | {"execute_command", "pipeline", "pubsub"}
CLIENT_NAMES = {"db", "redis", "connection"}
ALLOWED = (
    "runner/tokenfloor/store/",
    "runner/tokenfloor/ratelimit/",
    "workers/tokenfloor_workers/process/rq_worker.py",  # a subclass of RQ's worker, on RQ's own keys
)


def redis_calls(source):
    """The calls that make a Script, or that send a command through anything named like a Redis client."""
    names = (ast.unparse(node.func) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [name for name in names if uses_redis(*["", *name.split(".")][-2:])]


def uses_redis(receiver, function):
    return function == "Script" or (receiver.lstrip("_") in CLIENT_NAMES and function in COMMANDS)


@pytest.mark.parametrize("call", ["run.db.hget", "self._db.pubsub", "queue.connection.srem", "Script"])
def test_a_redis_call_would_be_noticed(call):
    assert redis_calls(f"{call}(await db.seconds(), fields.get('a'))") == [call]


def test_no_other_module_talks_to_redis():
    files = [str(file.relative_to(ROOT)) for top in ("runner", "workers") for file in (ROOT / top).rglob("*.py")]
    assert files
    found = {file: redis_calls((ROOT / file).read_text("utf-8")) for file in files if not file.startswith(ALLOWED)}
    assert {file: calls for file, calls in found.items() if calls} == {}
