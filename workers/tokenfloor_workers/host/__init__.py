"""Runs users' functions and programs in child processes, so that a hang or a crash cannot harm the worker.

`host` gives each conversation its processes. `python_process` is the worker's side of one, and `child/` is the other.
"""

from tokenfloor_workers.host.calls import (
    CallScope,
    CodeFailed,
    CodeLost,
    CodeRaised,
    NoAnswerLine,
    NotStarted,
    ProcessLost,
    TimedOut,
)
from tokenfloor_workers.host.host import Host

__all__ = [
    "CallScope",
    "CodeFailed",
    "CodeLost",
    "CodeRaised",
    "Host",
    "NoAnswerLine",
    "NotStarted",
    "ProcessLost",
    "TimedOut",
]
