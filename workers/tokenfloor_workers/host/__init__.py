"""Users' code, in processes that can be killed."""

from tokenfloor_workers.host.calls import CodeFailed, CodeLost, CodeRaised, Displaced, NotStarted, Scope
from tokenfloor_workers.host.clients import CURRENT, Current
from tokenfloor_workers.host.host import Host

__all__ = ["CURRENT", "CodeFailed", "CodeLost", "CodeRaised", "Current", "Displaced", "Host", "NotStarted", "Scope"]
