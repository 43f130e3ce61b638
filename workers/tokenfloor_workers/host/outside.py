"""In a child: notices when users' code first does something that could change the world outside its process.

It errs towards yes. A connection or a file may be kept and shared, so the first sign stands for all that follows.
"""

import os
import sys
from collections.abc import Callable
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
    port = urlsplit(gateway).port

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (deed := _deed(event, arguments, port)):
            tell(deed)

    sys.addaudithook(hook)


def _deed(event: str, arguments: tuple[Any, ...], gateway_port: int | None) -> str | None:
    first = arguments[0] if arguments else ""
    if event == "import":
        package = first.partition(".")[0]
        spawns = first.startswith("multiprocessing.popen_")  # which raises no event of its own
        return f"uses {package}" if package in _DRIVERS or spawns else None
    if event in _SOCKET_EVENTS:
        address = arguments[1]
        return None if isinstance(address, tuple) and address[1] == gateway_port else "opens connections"
    if event == "sqlite3.connect":
        return None if first == ":memory:" else "uses SQLite"
    if event in _PROGRAM_EVENTS or event == "os.fork":
        return None if str(first).rpartition(os.sep)[2] in _ASKED_BY_SDKS else "starts programs"
    if isinstance(first, int) or (event == "open" and not arguments[2] & _WRITING):
        return None
    harmless = first == os.devnull or "__pycache__" in str(first) or ".pyc" in str(first)
    return None if harmless else "writes files"
