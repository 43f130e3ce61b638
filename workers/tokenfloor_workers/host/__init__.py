"""Runs users' functions and programs in child processes, so that a hang or a crash cannot harm the worker.

`host` is the worker's side. `child_main` is the child's side, and `child_hooks` is what it patches there.
"""

from tokenfloor_workers.host.calls import CallScope, CodeFailed, CodeLost, CodeRaised, NotStarted, SharedChildLost
from tokenfloor_workers.host.host import Host

__all__ = ["CallScope", "CodeFailed", "CodeLost", "CodeRaised", "Host", "NotStarted", "SharedChildLost"]
