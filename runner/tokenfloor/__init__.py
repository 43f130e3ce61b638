"""Multi-turn evaluations of LLM agents, run at the floor that the rate limit sets.

What `tokenfloor.api` exports is here too. It is loaded on first use, so that `--help` and users' agents start quickly.
PYTEST_DONT_REWRITE keeps pytest from warning when this package was imported before its plugin.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenfloor import aio as aio
    from tokenfloor.api import *  # noqa: F403
else:
    _NAMES = ["Choice", "Comparison", "Conversation", "Plan", "RunOptions", "Scenario", "Suite", "Summary", "Tolerance"]
    _NAMES += ["ConsentNeeded", "InputError", "NothingToPlay", "TokenfloorError"]
    _NAMES += ["cancel", "compare", "conversations", "list_runs", "plan", "resubmit", "resume", "run", "status"]
    _NAMES += ["submit", "wait"]

    def __getattr__(name: str) -> object:
        if name == "aio":
            return import_module("tokenfloor.aio")
        if name not in _NAMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("tokenfloor.api"), name)
