"""Decides whether a process that has imported users' code can be forked, and prepares it for that."""

from __future__ import annotations

import fcntl
import gc
import importlib
import os
import stat
import sys
import threading
from contextlib import suppress

# What these packages import at their first request. Each forked process would otherwise import it again.
_LAZY_IMPORTS = {
    "openai": ("openai.resources.chat", "openai.resources.responses"),
    "anthropic": ("anthropic.resources",),
    "httpx": ("httpcore", "anyio._backends._asyncio"),
    "httpx2": ("httpcore2", "anyio._backends._asyncio"),
    "socket": ("encodings.idna", "concurrent.futures.thread"),
}


def open_descriptors() -> set[int]:
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):  # the listing's own is closed by now
            os.fstat(descriptor)
            found.add(descriptor)
    return found


def prepare_to_fork(own_descriptors: set[int]) -> bool:
    """Return whether forks of this process would be independent and whole.

    A fork has none of its parent's threads, and shares its connections and file positions. On macOS, system libraries
    can crash in one.
    """
    gc.collect()  # closes files that were only read
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    if not all(map(_can_be_shared, open_descriptors() - own_descriptors)):
        return False
    for name in [name for package, names in _LAZY_IMPORTS.items() if package in sys.modules for name in names]:
        with suppress(Exception):  # another version has other modules
            importlib.import_module(name)
    gc.freeze()  # or each fork's first collection would copy every page
    return True


def _can_be_shared(descriptor: int) -> bool:
    """Whether it is a device such as /dev/null, or a log that is only appended to."""
    return stat.S_ISCHR(os.fstat(descriptor).st_mode) or bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)


def reseed() -> None:
    """Keep forks from drawing the same numbers. The standard library's `random` does this by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
