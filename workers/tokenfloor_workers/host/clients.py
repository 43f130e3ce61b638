"""In a child: makes SDK clients that were built once, at import, call on behalf of whichever conversation uses them."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass
class Current:
    call: int
    conversation: str
    api_key: str
    context: dict[str, Any]  # the scope's
    over: bool = False  # tasks and threads that the call started may outlive it


CURRENT: ContextVar[Current | None] = ContextVar("tokenfloor", default=None)


def sign_requests_to(gateway: str) -> None:
    for name in ("httpx2", "httpx"):  # the official SDKs use the first, and their older versions the second
        if importlib.util.find_spec(name):
            library = importlib.import_module(name)
            address = library.URL(gateway)
            for client in (library.Client, library.AsyncClient):
                client.send = _signing(client.send, (address.scheme, address.netloc))


def _signing(send: Any, origin: tuple[str, bytes]) -> Any:
    @functools.wraps(send)
    def signed(client: Any, request: Any, **options: Any) -> Any:
        current = CURRENT.get()
        if current and not current.over and (request.url.scheme, request.url.netloc) == origin:
            key = current.api_key or "tokenfloor-no-turn"  # the child's own key would error the turns under way
            for header in ("x-api-key", "api-key"):
                if header in request.headers:
                    request.headers[header] = key
            request.headers["authorization"] = f"Bearer {key}"
        return send(client, request, **options)

    return signed


def fix_variables(names: Collection[str]) -> None:
    """So that the user's own load_dotenv() brings back no secret, and turns no client away from the gateway."""

    class Fixed(os._Environ[str]):
        def __setitem__(self, name: str, value: str) -> None:
            if name not in names:
                super().__setitem__(name, value)

    os.environ.__class__ = Fixed
