"""Provides `@recorded`, which records and replays the tools of a user's own agent. Outside a run it does nothing.

Users import this module in production, so importing it needs only the standard library, of Python 3.9 or later.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, cast, get_type_hints, overload
from urllib.parse import urljoin

__all__ = ["CassetteError", "NoConversation", "Setting", "current", "during", "recorded"]

ROUTE = "/tokenfloor/cassette"
ROUTE_VARIABLE = "TOKENFLOOR_CASSETTE_URL"  # set for users' code when its suite has cassettes
_TIMEOUT_SECONDS = 60

Function = TypeVar("Function", bound=Callable[..., Any])
_Json = dict[str, Any]


class CassetteError(Exception):
    """A tool call was neither replayed nor made. Its conversation is errored, even if this is caught."""


class NoConversation(BaseException):
    """A tool call belongs to no known conversation. None can be errored, so `except Exception` must not hide this."""


@dataclass(frozen=True)
class Setting:
    """What a tool can know about its conversation. Outside a run, every field is empty."""

    clock: datetime | None = None
    data: _Json = field(default_factory=dict)
    conversation_id: str | None = None
    call_id: str | None = None  # the same when a call of the built-in agent's is sent again


_turn: ContextVar[Mapping[str, Any] | None] = ContextVar("tokenfloor_turn", default=None)
_within_tool: ContextVar[bool] = ContextVar("tokenfloor_within_tool", default=False)
_call_sources: list[Callable[[], _Json | None]] = []
_route = os.environ.get(ROUTE_VARIABLE)  # read once, so that code which clears its environment does not go live
_on_cassettes = bool(_route)  # from then on, this process runs no recorded tool that belongs to no turn


def set_call_source(source: Callable[[], _Json | None]) -> None:
    """Register the function that returns the call under way. Only tokenfloor's child process uses this."""
    _call_sources.append(source)


def _call() -> _Json:
    return (_call_sources[0]() if _call_sources else None) or {}


@contextmanager
def during(turn: MutableMapping[str, Any]) -> Iterator[None]:
    """Mark a `url` or `command` agent's work on a turn. With cassettes, this fills in `messages` and `data`."""
    global _on_cassettes
    if turn.get("sealed"):
        turn.update(_Gateway.of(turn).ask({"open": True}))
        _on_cassettes = True
    token = _turn.set(turn)
    try:
        yield
    finally:
        _turn.reset(token)


def current() -> Setting:
    """Return the clock, data and ids of the conversation that is being played."""
    fields = _turn.get() or _call().get("context") or {}
    clock = datetime.fromisoformat(fields["clock"]) if fields.get("clock") else None
    return Setting(clock, fields.get("data") or {}, fields.get("conversation_id"), fields.get("call_id"))


@overload
def recorded(function: Function, /) -> Function: ...
@overload
def recorded(
    *, name: str | None = None, read_only: bool = False, ignore: Iterable[str] = ()
) -> Callable[[Function], Function]: ...
def recorded(
    function: Any = None, /, *, name: str | None = None, read_only: bool = False, ignore: Iterable[str] = ()
) -> Any:
    """Record or play back a sync or async function. `ignore` names parameters such as a connection."""
    if function is None:
        return functools.partial(recorded, name=name, read_only=read_only, ignore=ignore)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__} is a generator, which cannot be recorded; have it return a list")
    tool = _Tool(function, name or function.__name__, read_only, {ignore} if isinstance(ignore, str) else set(ignore))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (gateway := _gateway()) is None:
            return function(*args, **kwargs)
        with _record_or_replay(gateway, tool, tool.request(args, kwargs)) as outcome:
            if outcome.live:
                outcome.value = function(*args, **kwargs)
        return outcome.value

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (gateway := _gateway()) is None:
            return await function(*args, **kwargs)
        # The request to the gateway blocks on purpose, so that calls which are started together keep their order.
        with _record_or_replay(gateway, tool, tool.request(args, kwargs)) as outcome:
            if outcome.live:
                outcome.value = await function(*args, **kwargs)
        return outcome.value

    return call_async if inspect.iscoroutinefunction(function) else call


@dataclass
class _Outcome:
    live: bool
    value: Any = None


@contextmanager
def _record_or_replay(gateway: _Gateway, tool: _Tool, request: _Json) -> Iterator[_Outcome]:
    """Replay a call from the cassette, or let the block make it and then report its outcome."""
    answer = gateway.ask(request)
    if answer["action"] == "replay":
        yield _Outcome(live=False, value=tool.replay(answer))
        return
    token = _within_tool.set(True)  # tools that this one calls are part of it, since a replay never reaches them
    try:
        yield (outcome := _Outcome(live=True))
    except Exception as error:
        gateway.ask(tool.error_report(answer, error))
        raise
    finally:
        _within_tool.reset(token)
    gateway.ask(report := tool.result_report(answer, outcome.value))
    if "result" in report:
        outcome.value = tool.replay(report)


@dataclass(frozen=True)
class _Gateway:
    """A client for the gateway's cassette route."""

    url: str
    api_key: str

    @classmethod
    def of(cls, turn: Mapping[str, Any]) -> _Gateway:
        return cls(urljoin(turn["base_url"], ROUTE), turn["api_key"])

    def ask(self, message: _Json) -> _Json:
        import urllib.error
        import urllib.request

        if message.get("id", "") is None:  # the end of a call that is not being recorded
            return {}
        headers = {"Authorization": f"Bearer {self.api_key}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url, json.dumps(message).encode(), headers)
        try:
            with _opener().open(request, timeout=_TIMEOUT_SECONDS) as response:
                return cast(_Json, json.load(response))
        except urllib.error.HTTPError as error:
            with error:
                text = error.read().decode(errors="replace")
            if error.code == 409:
                raise CassetteError(json.loads(text)["error"]["message"]) from None
            raise NoConversation(f"a recorded tool was refused with HTTP {error.code}: {text}") from None
        except OSError as error:
            raise NoConversation(f"a recorded tool cannot reach tokenfloor's gateway: {error}") from None


@functools.cache
def _opener() -> Any:
    import urllib.request

    return urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _gateway() -> _Gateway | None:
    """Return the gateway to record or replay through, or None if the tool should simply run."""
    if _within_tool.get() or current().call_id:  # the built-in agent's calls have been through the cassette
        return None
    if (turn := _turn.get()) and turn.get("base_url"):
        return _Gateway.of(turn)
    if _route and (api_key := _call().get("api_key")):
        return _Gateway(_route, api_key)
    if _on_cassettes:
        raise NoConversation(
            "a recorded tool was called outside any turn, in a process that uses cassettes, and was not run. Call it "
            "while answering a turn: inside cassettes.during(turn) in a `url` or `command` agent, where a thread of "
            "your own needs contextvars.copy_context().run."
        )
    return None


@dataclass(frozen=True)
class _Tool:
    """Turns one function's calls, values and exceptions into JSON, and back."""

    function: Callable[..., Any]
    name: str
    read_only: bool
    ignore: set[str]

    def request(self, args: tuple[Any, ...], kwargs: _Json) -> _Json:
        signature = inspect.signature(self.function)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        names = [name for name in signature.parameters if name not in {"self", "cls", *self.ignore}]
        request = {"tool": self.name, "read_only": self.read_only, "signature": sorted(names)}
        try:
            return request | {"arguments": _as_json({name: bound.arguments[name] for name in names})}
        except (TypeError, ValueError) as error:
            return {"tool": self.name, "fault": f"has an argument that is not JSON; name it in `ignore`: {error}"}

    def result_report(self, answer: _Json, value: Any) -> _Json:
        if answer["id"] is None:
            return {"id": None}
        try:
            written = _as_json(value)
            if self._as_return_type(written) != value:
                json.dumps(value)  # a tuple may come back as a list, and is a list when recording too
        except (TypeError, ValueError) as error:
            advice = "return JSON, or annotate the type that it returns"
            return {"tool": self.name, "fault": f"returned what cannot be played back; {advice}: {error}"}
        return {"id": answer["id"], "result": written}

    def error_report(self, answer: _Json, error: Exception) -> _Json:
        plain = all(isinstance(item, (str, int)) for item in error.args)
        recording: _Json = {"type": f"{type(error).__module__}:{type(error).__qualname__}"}
        fields = {name: item for name, item in vars(error).items() if isinstance(item, (str, int, type(None)))}
        recording |= {"args": list(error.args) if plain else [str(error)]} | ({"fields": fields} if fields else {})
        return {"id": answer["id"], "error": recording}

    def replay(self, answer: _Json) -> Any:
        if answer.get("error") is not None:
            raise _rebuild_exception(answer["error"])
        return self._as_return_type(answer["result"])

    def _as_return_type(self, written: Any) -> Any:
        """Convert a JSON value to the function's annotated return type, if it fits that type."""
        if "return" not in getattr(self.function, "__annotations__", {}):
            return written
        try:
            return _return_adapter(self.function).validate_json(json.dumps(written), strict=True)
        except (ImportError, NameError, TypeError, ValueError, RuntimeError):
            return written


@functools.cache
def _return_adapter(function: Callable[..., Any]) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(get_type_hints(function)["return"])


def _as_json(value: Any) -> Any:
    def plain(item: Any) -> Any:
        try:
            from pydantic_core import to_jsonable_python
        except ImportError:
            raise TypeError(f"a {type(item).__name__} needs pydantic 2 in the agent's environment") from None

        if isinstance(item, Iterator):
            raise TypeError("an iterator would be used up")
        written = to_jsonable_python(item)
        return sorted(written, key=json.dumps) if isinstance(item, (set, frozenset)) else written

    return json.loads(json.dumps(value, default=plain, allow_nan=False))


def _rebuild_exception(recording: Any) -> Exception:
    """Rebuild a recorded exception, with its class if that is already imported. A cassette never causes an import."""
    if not isinstance(recording, dict):
        return RuntimeError(recording)
    module, _, path = str(recording.get("type")).partition(":")
    kind: Any = sys.modules.get(module)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = RuntimeError
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = built_in.__new__(kind, *recording.get("args", ()))
    error.args = tuple(recording.get("args", ()))
    vars(error).update(recording.get("fields", {}))
    return error
