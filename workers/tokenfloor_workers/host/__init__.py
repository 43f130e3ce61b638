"""Runs users' functions and programs in child processes, so that a hang or a crash cannot harm the worker.

`host` is the worker's side. `child_main` is the child's side, and `child_hooks` is what it patches there.
"""

from tokenfloor_workers.host.calls import CodeFailed, CodeLost, CodeRaised, Displaced, NotStarted, Scope
from tokenfloor_workers.host.host import Host

__all__ = ["CodeFailed", "CodeLost", "CodeRaised", "Displaced", "Host", "NotStarted", "Scope"]
