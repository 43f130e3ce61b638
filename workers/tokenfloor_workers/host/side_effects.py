"""In a child: notices when users' code first does something that could change the world outside its process.

It errs towards yes. A connection or a file may be kept and shared, so the first sign stands for all that follows.
"""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_WRITING = os.O_WRONLY | os.O_RDWR
_FILE_EVENTS = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.link", "os.symlink"}
_PROGRAM_EVENTS = {"subprocess.Popen", "os.posix_spawn", "os.exec", "os.system"}
_SOCKET_EVENTS = {"socket.connect", "socket.sendto"}
_EVENTS = {"open", "import", "os.fork", "sqlite3.connect", *_FILE_EVENTS, *_PROGRAM_EVENTS, *_SOCKET_EVENTS}
_ASKED_BY_SDKS = {"uname", "file", "lsb_release", "ldconfig"}  # for their User-Agent
# These reach files and servers from native code, where Python raises no event.
_DRIVERS = (
    {"psycopg", "psycopg2", "MySQLdb", "mysql", "mariadb", "pyodbc", "pymssql", "oracledb", "cx_Oracle", "ibm_db"}
    | {"duckdb", "apsw", "dbm", "lmdb", "plyvel", "chromadb", "lancedb", "couchbase", "adbc_driver_manager"}
    | {"grpc", "pycurl", "curl_cffi", "confluent_kafka", "zmq", "uvloop", "temporalio", "awscrt"}
)


def watch(gateway: str, tell: Callable[[str], None]) -> None:
    """`tell` is called before the deed, each time, with words that read on from "the agent's code"."""
    addresses = addresses_of(gateway)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (deed := _deed(event, arguments, addresses)):
            tell(deed)

    sys.addaudithook(hook)


def addresses_of(url: str) -> set[tuple[str, int]]:
    """Each host and port that a connection to it may be made with: by its name, or by an address of that name."""
    parts = urlsplit(url)
    if not parts.hostname:
        return set()
    port = parts.port if parts.port is not None else 443 if parts.scheme == "https" else 80
    hosts = {parts.hostname}
    with suppress(OSError):
        hosts.update(str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, port))
    return {(host, port) for host in hosts}


def _deed(event: str, arguments: tuple[Any, ...], gateway: set[tuple[str, int]]) -> str | None:
    first = arguments[0] if arguments else ""
    if event == "import":
        package = first.partition(".")[0]
        spawns = first.startswith("multiprocessing.popen_")  # which raises no event of its own
        return f"uses {package}" if package in _DRIVERS or spawns else None
    if event in _SOCKET_EVENTS:
        address = arguments[1]
        return None if isinstance(address, tuple) and address[:2] in gateway else "opens connections"
    if event == "sqlite3.connect":
        return None if first == ":memory:" else "uses SQLite"
    if event in _PROGRAM_EVENTS or event == "os.fork":
        return None if str(first).rpartition(os.sep)[2] in _ASKED_BY_SDKS else "starts programs"
    if isinstance(first, int) or (event == "open" and not arguments[2] & _WRITING):
        return None
    harmless = first == os.devnull or "__pycache__" in str(first) or ".pyc" in str(first)
    return None if harmless else "writes files"
