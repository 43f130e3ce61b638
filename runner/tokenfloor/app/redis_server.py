"""Finds the Redis that a command uses: the configured one, or else a private server that a user's commands share.

Three file locks decide who starts and stops the private one. The system frees each when its holder dies:
  door.lock    exclusive, while a command arrives or leaves
  users.lock   shared, by every command that is using the server
  server.lock  exclusive, by the server itself: it says whether one is running, with no process id to trust
"""

import fcntl
import logging
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from tokenfloor.app import append_only_file
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config, find_config, home, load_config, redis_override
from tokenfloor.store.connection import Database, connected, local_server_state, shut_down_local_server

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30  # for a server that says nothing; one that is loading its data may take as long as it needs
POLL_SECONDS = 0.01
WATCH_SECONDS = 0.5  # between looks at whether the server has died
SOCKETS = Path("/tmp")  # a socket's path may have 103 bytes on macOS, and neither home nor TMPDIR need be short
INHERITED_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH")  # the rest may hold secrets
INSTALL_COMMANDS = {
    "brew": "brew install redis",
    "apt-get": "sudo apt-get install redis-server",
    "dnf": "sudo dnf install valkey",
    "pacman": "sudo pacman -S valkey",
    "apk": "sudo apk add redis",
    "micromamba": "micromamba install -c conda-forge redis-server",
}


def redis_for(config: Config) -> AbstractContextManager[str]:
    """The URL of the configured Redis, or of the private one, which runs at least until the block ends."""
    return nullcontext(config.redis_url) if config.redis_url else private_redis(home())


def standing_redis(config: Config) -> str:
    """The URL of the Redis that submitters and standing workers share."""
    if not config.redis_url:
        raise InputError(
            f"Standing workers need a Redis that others can reach: set redis_url in {config.path}, "
            "or TOKENFLOOR_REDIS_URL.\n`tokenfloor run` needs neither, since it starts workers of its own."
        )
    return config.redis_url


def config_or_default(config_path: Path | None) -> Config:
    """Load the config for a command that only looks at runs. That takes no keys or models, so no file is needed."""
    try:
        config_path = config_path or find_config(Path.cwd())
    except InputError:
        return Config(keys={}, models={}).model_copy(update={"redis_url": redis_override()})
    return load_config(config_path)


def is_empty(config: Config) -> bool:
    """Whether there is only a private Redis that was never written to, and so is not worth starting."""
    return not config.redis_url and not has_data(home())


@asynccontextmanager
async def existing_database(config_path: Path | None) -> AsyncIterator[Database | None]:
    """Connect to the Redis that holds the user's runs. None if there is only an empty private one."""
    if is_empty(config := config_or_default(config_path)):
        yield None
        return
    with redis_for(config) as url:
        async with connected(url) as db:
            yield db


@contextmanager
def private_redis(home: Path) -> Iterator[str]:
    """Yields the URL of the server that keeps its data under `home`, which runs until its last user leaves."""
    folder = _folder(home)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        users = (folder / "users.lock").open("ab")
    except OSError as fault:
        raise InputError(f"Cannot keep data in {folder}: {fault.strerror}. Set TOKENFLOOR_HOME.") from None
    with users:
        server = _Server(folder)
        try:
            with _start_stop_lock(folder):
                fcntl.flock(users, fcntl.LOCK_SH)
                url = server.ready_url()
            with _restarting(server, folder):
                yield url
        finally:
            with _start_stop_lock(folder):
                fcntl.flock(users, fcntl.LOCK_UN)
                last = _try_lock(users)
                fcntl.flock(users, fcntl.LOCK_UN)
                if last:
                    server.stop()


@contextmanager
def _restarting(server: "_Server", folder: Path) -> Iterator[None]:
    """Start the server again if it dies during the block. It comes back at the same address, with its data."""
    over = threading.Event()

    def watch() -> None:
        told = False
        while not over.wait(WATCH_SECONDS):
            try:
                with _start_stop_lock(folder):
                    if not server.running():
                        server.ready_url()
            except (TokenfloorError, OSError) as error:
                if not told:
                    log.error("The private Redis has died, and cannot be started again. %s", error)
                told = True

    thread = threading.Thread(target=watch, name="private Redis", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def has_data(home: Path) -> bool:
    """Whether anything was ever stored, so that a command that only looks need not start a server."""
    folder = _folder(home)
    # Redis 7 writes a first snapshot even of nothing. Any later one has replaced a log of writes.
    if any(not snapshot.name.endswith(".1.base.rdb") for snapshot in folder.rglob("*.rdb")):
        return True
    return any(file.stat().st_size for file in folder.rglob("*.aof"))


class _Server:
    """The private server's process. Use it only while holding door.lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._log = folder / "redis.log"
        self._socket_link = folder / "socket-folder"

    def ready_url(self) -> str:
        started = False
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if not self.running():
                if started:
                    self._repair()
                self._start()
                started = True
            state = local_server_state(self._socket())
            if state == "ready":
                return f"unix://{self._socket()}"
            if state == "loading":
                deadline = time.monotonic() + PATIENCE_SECONDS
            time.sleep(POLL_SECONDS)
        raise self._unreachable()

    def stop(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.running():
            if time.monotonic() > deadline:
                raise self._unreachable()
            shut_down_local_server(self._socket())
            time.sleep(POLL_SECONDS)
        if sockets := self._socket_folder():
            shutil.rmtree(sockets)
        self._socket_link.unlink(missing_ok=True)

    def _repair(self) -> None:
        """After a failed start, cut a damaged tail off the append-only file. Raises if that was not the cause."""
        said = self._log.read_text(errors="replace")
        lines = [f"Redis did not start. From {self._log}:", *said.splitlines()[-5:]]
        if "redis-check-aof" in said.replace("valkey", "redis") and (
            file := append_only_file.newest_file(self._folder)
        ):
            if cut := append_only_file.cut_damaged_tail(file):
                log.warning(
                    "Removed %s damaged bytes from the end of %s. A power cut can cause this.", f"{cut:,}", file
                )
                return
            lines.append(
                f"To start with an empty Redis, move {self._folder} away. Archived runs are kept. Unfinished runs are "
                "lost, and so is the record of what was spent towards a monthly cap."
            )
        raise TokenfloorError("\n".join(lines))

    def _start(self) -> None:
        program = _find_program()
        if not self._socket_folder():  # after a crash, the old address brings the server's other users back too
            self._socket_link.unlink(missing_ok=True)
            self._socket_link.symlink_to(tempfile.mkdtemp(prefix="tokenfloor-", dir=SOCKETS))
        options = {
            "port": "0",
            "unixsocket": str(self._socket()),
            "unixsocketperm": "600",
            "appendonly": "yes",
            "save": "",
            "daemonize": "yes",
            "pidfile": "redis.pid",
            "logfile": self._log.name,
        }
        self._log.unlink(missing_ok=True)
        with (self._folder / "server.lock").open("ab") as alive, self._log.open("ab") as output:
            fcntl.flock(alive, fcntl.LOCK_EX)
            subprocess.run(
                [program, *(word for name, value in options.items() for word in (f"--{name}", value))],
                cwd=self._folder,
                env={name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[alive.fileno()],
                start_new_session=True,
                umask=0o077,
                check=False,
            )

    def running(self) -> bool:
        with (self._folder / "server.lock").open("ab") as alive:
            return not _try_lock(alive)

    def _socket_folder(self) -> Path | None:
        """The socket's folder, if it is still ours alone: once /tmp has been emptied, anyone could take the name."""
        with suppress(FileNotFoundError):
            folder = self._socket_link.readlink()
            found = folder.lstat()
            private = stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077
            if private and folder.parent == SOCKETS:
                return folder
        return None

    def _socket(self) -> Path:
        if not (folder := self._socket_folder()):
            raise self._unreachable()
        return folder / "redis.sock"

    def _unreachable(self) -> TokenfloorError:
        return TokenfloorError(
            "The private Redis is running but cannot be reached. Stop the process whose id is in "
            f"{self._folder / 'redis.pid'}, and try again. Its data is kept."
        )


def _folder(home: Path) -> Path:
    return home.absolute() / "redis"


@contextmanager
def _start_stop_lock(folder: Path) -> Iterator[None]:
    with (folder / "door.lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _find_program() -> Path:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return Path(found).absolute()
    usual = INSTALL_COMMANDS["brew"] if sys.platform == "darwin" else "conda install -c conda-forge redis-server"
    command = next((command for manager, command in INSTALL_COMMANDS.items() if shutil.which(manager)), usual)
    if os.geteuid() == 0:
        command = command.removeprefix("sudo ")
    raise InputError(f"tokenfloor needs Redis, and there is no redis-server or valkey-server on PATH. Run: {command}")
