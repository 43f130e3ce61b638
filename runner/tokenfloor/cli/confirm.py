"""Asks on a terminal before something that needs a yes."""

import sys
from collections.abc import Callable
from typing import TypeVar

from tokenfloor.cli import output
from tokenfloor.core.errors import InputError
from tokenfloor.runs.consent import ConsentNeeded
from tokenfloor.runs.options import RunOptions

T = TypeVar("T")


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def says_yes(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)  # standard output may be a JSON document
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def confirming_cost(start: Callable[[RunOptions], T], options: RunOptions) -> T:
    """Call `start`. If the cost needs a yes and there is a terminal, ask for one and call it again."""
    try:
        return start(options)
    except ConsentNeeded as needed:
        if not can_ask():
            raise
        output.warn(needed.situation)
    if not says_yes("Go ahead?"):
        raise InputError("Not started.")
    return start(options.model_copy(update={"yes": True}))
