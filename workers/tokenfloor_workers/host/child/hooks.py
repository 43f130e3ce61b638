"""What a child process patches before it imports users' code: HTTP clients, `os.environ`, and an audit hook."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import socket
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

_WRITING = os.O_WRONLY | os.O_RDWR
_FILE_EVENTS = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.link", "os.symlink"}
_PROGRAM_EVENTS = {"subprocess.Popen", "os.posix_spawn", "os.exec", "os.system"}
_SOCKET_EVENTS = {"socket.connect", "socket.sendto"}
_EVENTS = {"open", "import", "os.fork", "sqlite3.connect", *_FILE_EVENTS, *_PROGRAM_EVENTS, *_SOCKET_EVENTS}
_PROGRAMS_RUN_BY_SDKS = {"uname", "file", "lsb_release", "ldconfig"}  # for their User-Agent
# These reach files and servers from native code, where Python raises no event.
_NATIVE_DRIVERS = (
    {"psycopg", "psycopg2", "MySQLdb", "mysql", "mariadb", "pyodbc", "pymssql", "oracledb", "cx_Oracle", "ibm_db"}
    | {"duckdb", "apsw", "dbm", "lmdb", "plyvel", "chromadb", "lancedb", "couchbase", "adbc_driver_manager"}
    | {"grpc", "pycurl", "curl_cffi", "confluent_kafka", "zmq", "uvloop", "temporalio", "awscrt"}
)


def sign_requests_to(gateway: str, current_key: Callable[[], str | None]) -> None:
    """Patch the SDKs' HTTP clients, so that each request to the gateway carries the key of the call under way.

    Users build an SDK client once, at import, before there is a conversation.
    """

    def key() -> str:
        return current_key() or "tokenfloor-no-turn"  # the process's own key would error the turns under way

    root = "{0.scheme}://{0.netloc}/".format(urlsplit(gateway))
    if os.environ.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "").startswith(root[:-1]):
        _sign_botocore(root, key)
    if os.environ.get("GOOGLE_GEMINI_BASE_URL", "").startswith(root[:-1]):
        _sign_aiohttp(root, key)
    for name in ("httpx2", "httpx"):  # the official SDKs use the first, and their older versions the second
        if importlib.util.find_spec(name):
            library = importlib.import_module(name)
            address = library.URL(gateway)
            for client in (library.Client, library.AsyncClient):
                client.send = _signing(client.send, (address.scheme, address.netloc), key)


def _signing(send: Any, origin: tuple[str, bytes], current_key: Callable[[], str]) -> Any:
    @functools.wraps(send)
    def signed(client: Any, request: Any, **options: Any) -> Any:
        if (request.url.scheme, request.url.netloc) == origin:
            key = current_key()
            for header in ("x-api-key", "api-key", "x-goog-api-key"):
                if header in request.headers:
                    request.headers[header] = key
            request.headers["authorization"] = f"Bearer {key}"
        return send(client, request, **options)

    return signed


def _sign_botocore(root: str, current_key: Callable[[], str]) -> None:
    """A request to the gateway needs no AWS signature. Others keep theirs, with the user's own credentials."""
    if not importlib.util.find_spec("botocore"):
        return
    signer = importlib.import_module("botocore.signers").RequestSigner
    sign = signer.sign

    def signed(self: Any, operation_name: str, request: Any, *arguments: Any, **options: Any) -> None:
        if request.url.startswith(root):
            request.headers["api-key"] = current_key()
        else:
            sign(self, operation_name, request, *arguments, **options)

    signer.sign = signed


def _sign_aiohttp(root: str, current_key: Callable[[], str]) -> None:
    """Google's asynchronous client uses aiohttp wherever that is installed."""
    if not importlib.util.find_spec("aiohttp"):
        return
    session = importlib.import_module("aiohttp").ClientSession
    send = session._request

    def signed(client: Any, method: str, url: Any, **options: Any) -> Any:
        if str(url).startswith(root):
            headers = dict(options.get("headers") or {})
            others = {name: value for name, value in headers.items() if name.lower() != "x-goog-api-key"}
            options["headers"] = {**others, "x-goog-api-key": current_key()}
        return send(client, method, url, **options)

    session._request = signed


def freeze_variables(names: Collection[str]) -> None:
    """Make `os.environ` ignore assignments to these variables.

    Otherwise a user's own load_dotenv() could bring back a secret, or point a client away from the gateway. The
    object's class is swapped, rather than the object, so that code which already holds it is covered too.
    """

    class FrozenEnviron(os._Environ[str]):
        def __setitem__(self, name: str, value: str) -> None:
            if name not in names:
                super().__setitem__(name, value)

    os.environ.__class__ = FrozenEnviron


def watch_side_effects(gateway: str, report: Callable[[str], None]) -> None:
    """Call `report` before each thing that users' code does which could change the world outside its process.

    It gets words that follow "the agent's code", such as "writes files". When in doubt, it is called.
    """
    addresses = addresses_of(gateway)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (effect := _side_effect(event, arguments, addresses)):
            report(effect)

    sys.addaudithook(hook)


def addresses_of(url: str) -> set[tuple[str, int]]:
    """Return each host and port by which a connection can reach `url`: its name, and that name's addresses."""
    parts = urlsplit(url)
    if not parts.hostname:
        return set()
    port = parts.port if parts.port is not None else 443 if parts.scheme == "https" else 80
    hosts = {parts.hostname}
    with suppress(OSError):
        hosts.update(str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, port))
    return {(host, port) for host in hosts}


def _side_effect(event: str, arguments: tuple[Any, ...], gateway: set[tuple[str, int]]) -> str | None:
    first = arguments[0] if arguments else ""
    if event == "import":
        package = first.partition(".")[0]
        spawns = first.startswith("multiprocessing.popen_")  # which raises no event of its own
        return f"uses {package}" if package in _NATIVE_DRIVERS or spawns else None
    if event in _SOCKET_EVENTS:
        address = arguments[1]
        return None if isinstance(address, tuple) and address[:2] in gateway else "opens connections"
    if event == "sqlite3.connect":
        return None if first == ":memory:" else "uses SQLite"
    if event in _PROGRAM_EVENTS or event == "os.fork":
        return None if str(first).rpartition(os.sep)[2] in _PROGRAMS_RUN_BY_SDKS else "starts programs"
    if isinstance(first, int) or (event == "open" and not arguments[2] & _WRITING):
        return None
    harmless = first == os.devnull or "__pycache__" in str(first) or ".pyc" in str(first)
    return None if harmless else "writes files"
