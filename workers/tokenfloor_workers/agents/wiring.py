"""Tells a mistake in how an own agent is set up, which is an error, from a failure of the agent's."""

import re

from tokenfloor.core.errors import CallFailed
from tokenfloor_workers.host import CodeFailed, CodeRaised, NotStarted

# As Python, Node and the shell print them. Each says that something the agent depends on is not there.
_MISSING_DEPENDENCY = re.compile(
    r"^(?:[\w.]+\.)?(?:ModuleNotFoundError|ImportError|ConnectionRefusedError|gaierror|ConnectError)\b.*"
    r"|^.*\b(?:Cannot find (?:module|package)|connect ECONNREFUSED|getaddrinfo ENOTFOUND|can't open file)\b.*"
    r"|^.*: (?:command not found|No module named .*)$",
    re.MULTILINE,
)


def miswired(reason: str) -> CallFailed:
    """Make the error for a mistake in how the agent is connected, which is no failure of the agent's."""
    return CallFailed(reason, cause="the agent's wiring")


def wiring_error(error: CodeFailed) -> CallFailed | None:
    """Return the mistake in the wiring that explains this failure, or None when the fault is the agent's own."""
    # A TypeError with none of the user's frames comes from the call itself: the function takes other arguments.
    uncallable = isinstance(error, CodeRaised) and error.kind == "TypeError" and 'File "' not in error.detail
    if isinstance(error, NotStarted) or uncallable:
        return miswired(f"the agent {error}")
    if missing := _MISSING_DEPENDENCY.search(error.detail):
        return miswired(f"the agent lacks something that it needs: {missing[0].strip()}\nIt {error}")
    return None
