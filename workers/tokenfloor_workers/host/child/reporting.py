"""Describes users' code to the worker: its tracebacks, its return values and its source files."""

from __future__ import annotations

import dataclasses
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

_OURS = (str(Path(__file__).parent), "<frozen ")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_MAX_FRAMES = 12
_MAX_CAUSES = 6


def format_error(error: BaseException) -> str:
    """Write a traceback with the user's frames first, and the exception's causes after it."""
    errors, parts = [error], list[str]()
    for each in errors:  # it grows
        stack = format_stack(traceback.extract_tb(each.__traceback__))
        heading = "Caused by:\n" if parts else "Traceback (most recent call last):\n" if stack else ""
        lines = traceback.TracebackException(type(each), each, None).format_exception_only()
        parts.append(heading + stack + "".join(lines))
        errors += [cause for cause in _causes(each) if not any(cause is known for known in errors)]
        del errors[_MAX_CAUSES:]
    return "".join(parts)


def _causes(error: BaseException) -> Iterator[BaseException]:
    if cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        yield cause
    if type(error).__name__.endswith("ExceptionGroup"):
        yield from getattr(error, "exceptions", ())


def format_stack(stack: list[traceback.FrameSummary]) -> str:
    """Write the user's frames, and then the innermost frame if that is a library's."""
    while stack and _is_plumbing(stack[0]):
        stack = stack[1:]
    frames = [frame for frame in stack if not frame.filename.startswith(_OURS)]
    own = [frame for frame in frames if not frame.filename.startswith(_INSTALLED)]
    text = "".join(traceback.format_list(own[-_MAX_FRAMES:]))
    if frames and (not own or frames[-1] is not own[-1]):
        if left_out := len(frames) - len(own) - 1:
            text += f"  [{left_out} more in libraries]\n"
        text += "".join(traceback.format_list(frames[-1:]))
    return text


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith((*_OURS, f"{_INSTALLED[0]}/asyncio/", f"{_INSTALLED[0]}/importlib/"))


def coroutine_stack(coroutine: Any) -> list[traceback.FrameSummary]:
    """Return where a suspended coroutine is waiting."""
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append((frame, frame.f_lineno))
        coroutine = coroutine.cr_await
    return traceback.StackSummary.extract(iter(frames))


def to_json(value: Any) -> Any:
    """Convert what users often return: SDKs' messages are pydantic models, and databases give dates and decimals."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, (date, Decimal)):
        return value.isoformat() if isinstance(value, date) else str(value)
    raise TypeError(f"it contains a {type(value).__name__}")


def source_files() -> list[str]:
    """List the user's source files that this process has imported.

    Whole packages count, since a module may be imported only when it is needed.
    """
    files: set[Path] = set()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "__mp_main__", "tokenfloor", "tokenfloor_child"):
            continue
        fields = getattr(module, "__dict__", {})
        for path in map(Path, filter(None, fields.get("__path__") or [fields.get("__file__")])):
            if not any(map(path.is_relative_to, _INSTALLED)):
                files.update(path.rglob("*.py") if path.is_dir() else [path])
    return sorted(str(file) for file in files if file.is_file())
