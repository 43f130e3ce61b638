"""Asks on a terminal before a run that needs a yes."""

import sys
from collections.abc import Callable
from typing import TypeVar

from tokenfloor.cli import output
from tokenfloor.core.errors import InputError
from tokenfloor.runs.consent import ConsentNeeded
from tokenfloor.runs.options import RunOptions

T = TypeVar("T")


def confirming_cost(start: Callable[[RunOptions], T], options: RunOptions) -> T:
    """Call `start`. If the cost needs a yes and there is a terminal, ask for one and call it again."""
    try:
        return start(options)
    except ConsentNeeded as needed:
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        output.warn(needed.situation)
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)  # standard output may be a JSON document
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Not started.")
    return start(options.model_copy(update={"yes": True}))
