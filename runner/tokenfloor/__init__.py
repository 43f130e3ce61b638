"""Multi-turn evaluations of LLM agents, run at the floor that the rate limit sets.

What `tokenfloor.api` exports is here too. It is loaded on first use, so that `--help` and users' agents start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenfloor.api import *  # noqa: F403
else:
    _NAMES = ["Choice", "InputError", "RunOptions", "Summary", "TokenfloorError"]
    _NAMES += ["cancel", "list_runs", "resubmit", "resume", "run", "status", "submit", "wait"]

    def __getattr__(name: str) -> object:
        if name not in _NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("tokenfloor.api"), name)
