"""Connections to Redis, and Lua scripts called with one JSON argument."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal, cast
from urllib.parse import urlsplit

import redis
from asyncio_throttle import Throttler  # type: ignore[attr-defined]
from pydantic_core import from_json, to_json
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import AbstractConnection
from redis.backoff import NoBackoff
from redis.retry import Retry

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config
from tokenfloor.store import keys, lua_loader
from tokenfloor.store.files import NewerFormat
from tokenfloor.store.refusals import AsyncParser, WritesRefused, describe_outage

log = logging.getLogger(__name__)

UNREACHABLE = (exceptions.ConnectionError, exceptions.TimeoutError)  # WritesRefused is a ConnectionError
MAX_CONNECTIONS = 12
TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.25
LEASE_SECONDS: float = Config.model_fields["lease_seconds"].default
_NO_SUCH_KEY = f"{keys.PREFIX}write_probe"  # it is only ever set if it exists


class _Pool(BlockingConnectionPool):
    """A pool that waits for a free connection. redis-py's locks and metrics cost as much CPU as a command does."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._free = asyncio.Semaphore(self.max_connections)

    async def get_connection(self, *_: Any, **__: Any) -> AbstractConnection:
        await self._free.acquire()
        try:
            connection: AbstractConnection = self.get_available_connection()  # type: ignore[no-untyped-call]
        except BaseException:
            self._free.release()
            raise
        try:
            await self.ensure_connection(connection)
        except BaseException:
            await self.release(connection)
            raise
        return connection

    async def release(self, connection: AbstractConnection) -> None:
        try:
            if connection.should_reconnect():  # type: ignore[no-untyped-call]
                await connection.disconnect()
        finally:
            self._in_use_connections.remove(connection)
            self._available_connections.append(connection)
            self._free.release()


class Database(Redis):
    """An async Redis client with a time limit on each command.

    With `patient`, it waits out an outage and then repeats the command, so every write must be safe to repeat.
    """

    def __init__(self, url: str, patient: bool = False, lease_seconds: float = LEASE_SECONDS) -> None:
        pool = _Pool.from_url(
            url,
            max_connections=MAX_CONNECTIONS,
            timeout=None,
            decode_responses=True,
            socket_timeout=None,
            parser_class=AsyncParser,
        )
        super().__init__(connection_pool=pool)
        self.url = url
        self.patient = patient
        self.lease_seconds = lease_seconds  # how long what this process holds outlives its last sign of life
        self._outage = ""  # what is wrong with Redis, while a patient client waits
        self._reconnecting = asyncio.Lock()
        self._reconnects = Throttler(rate_limit=4, period=1, retry_interval=0.05)

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        while True:
            if self._outage:  # a full Redis still runs some scripts, and might grant a call whose reply it refuses
                await self._wait_until_back()
            try:
                return await self._execute_once(*args, **options)
            except UNREACHABLE as error:
                if not self.patient:
                    raise
                self._note_outage(error)

    async def _execute_once(self, *args: Any, **options: Any) -> Any:
        return await _in_time(super().execute_command(*args, **options))  # type: ignore[no-untyped-call]

    async def read_many(self, commands: Iterable[Sequence[str]]) -> list[Any]:
        """Send commands that only read in one pipeline, and return their replies. It never waits out an outage."""
        async with self.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(await _in_time(pipeline.execute()))

    def _note_outage(self, error: Exception) -> None:
        if (outage := describe_outage(error)) != self._outage:
            log.info("%s. Nothing is sent until it is back.", outage)
        self._outage = outage

    async def _wait_until_back(self) -> None:
        async with self._reconnecting:
            while self._outage and self.patient:
                async with self._reconnects:
                    try:
                        # An idle connection may lead to what is now a replica, whose data is behind.
                        await self.connection_pool.disconnect(inuse_connections=False)
                        await self.check_writable()
                        self._outage = ""
                    except UNREACHABLE as error:
                        self._note_outage(error)

    async def check_writable(self) -> None:
        """Raise one of UNREACHABLE unless Redis takes writes now. This changes nothing, and never waits."""
        await self._execute_once("SET", _NO_SUCH_KEY, "", "XX")

    async def seconds(self) -> float:
        """The time on Redis's clock, which all processes share."""
        whole, micro = await self.time()
        return float(whole + micro / 1e6)


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def redis_lost(error: Exception, then: str = "try again") -> TokenfloorError:
    """The error of a command that an outage has ended."""
    return TokenfloorError(f"{describe_outage(error)}. When it is back, {then}.")


@asynccontextmanager
async def connected(url: str, patient: bool = False, lease_seconds: float = LEASE_SECONDS) -> AsyncIterator[Database]:
    """Connect to Redis and check its format version. Raises InputError if it cannot be used."""
    try:
        db = Database(url, lease_seconds=lease_seconds)
    except ValueError as error:
        raise InputError("redis_url is not a redis://, rediss:// or unix:// address") from error
    try:
        try:
            if running := await _format_1_runs(db, wait_seconds=lease_seconds + 1):
                raise InputError(
                    f"Cannot use Redis at {without_password(url)} yet: tokenfloor 0.1 is running {', '.join(running)} "
                    "there. Let that finish, or stop the old workers, and try again."
                )
            await Script("tokenfloor.store", "check_format")(db)
        except WritesRefused:
            raise
        except exceptions.RedisError as error:
            raise InputError(
                f"Cannot use Redis at {without_password(url)}: {error}\nStart it, or unset redis_url and "
                "TOKENFLOOR_REDIS_URL to get a private one."
            ) from error
        db.patient = patient
        yield db
    except UNREACHABLE as error:
        raise redis_lost(error) from None
    finally:
        await db.connection_pool.disconnect()


async def _format_1_runs(db: Redis, wait_seconds: float) -> list[str]:
    """The runs that format 1 workers are running. Raising the version now would lose their calls in flight.

    A worker that was killed counts as alive until its lease ends, so this waits before it names any run.
    """
    deadline = time.monotonic() + wait_seconds
    while await db.get(keys.FORMAT) == "1":
        run_ids = cast(list[str], await db.zrange(keys.RUNS, 0, -1))
        running = [run_id for run_id in run_ids if await _has_live_worker(db, run_id)]
        if not running or time.monotonic() > deadline:
            return running
        await asyncio.sleep(POLL_SECONDS)
    return []


async def _has_live_worker(db: Redis, run_id: str) -> bool:
    state, queue = await db.hmget(keys.RunKeys(run_id).run, ["state", "queue"])
    if state != "running":
        return False
    now, _ = await db.time()
    return bool(await db.zcount(keys.workers(str(queue)), now + 1, "+inf"))


def local_server_state(socket: Path) -> Literal["ready", "loading", "unreachable"]:
    """Ask the Redis on a Unix socket whether it takes commands yet."""
    try:
        with _local_client(socket) as client:
            client.dbsize()  # refused until the data is loaded
    except exceptions.BusyLoadingError:
        return "loading"
    except UNREACHABLE:
        return "unreachable"
    return "ready"


def shut_down_local_server(socket: Path) -> None:
    with suppress(exceptions.RedisError), _local_client(socket) as client:
        client.shutdown()


def _local_client(socket: Path) -> redis.Redis:
    return redis.Redis(unix_socket_path=str(socket), socket_timeout=5, retry=Retry(NoBackoff(), 0))


class Script:
    """A Lua command in a package's lua/ folder. It takes one JSON object and replies with JSON.

    An empty list in a reply comes out as `{}`. lua_loader.py adds the modules that the command requires.
    """

    def __init__(self, package: str, name: str) -> None:
        self._command = lua_loader.LuaFile(package, name)

    async def __call__(self, db: Database, **arguments: Any) -> Any:
        script = lua_loader.load(self._command)
        # cjson reads null as a true value, so absent arguments are left out.
        payload = to_json({name: value for name, value in arguments.items() if value is not None})
        try:
            try:
                reply = await db.execute_command("EVALSHA", script.digest, 0, payload)
            except exceptions.NoScriptError:
                reply = await db.execute_command("EVAL", script.source, 0, payload)
        except exceptions.ResponseError as error:
            if (why := str(error).removeprefix("FORMAT ")) == str(error):
                error.args = (script.locate(why),)
                raise
            raise NewerFormat(f"Cannot use Redis at {without_password(db.url)}. {why}") from None
        return None if reply is None else from_json(reply)


async def _in_time(reply: Awaitable[Any]) -> Any:
    """Wait for a reply, with a time limit. redis-py's own makes a task per write, and can swallow a cancellation."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await reply
    except TimeoutError:
        raise exceptions.TimeoutError(f"no answer in {TIMEOUT_SECONDS} s") from None
