"""Users' code, in processes that can be killed."""

from tokenfloor_workers.host.current import CURRENT, Current
from tokenfloor_workers.host.failures import CodeFailed, CodeLost, CodeRaised, Displaced, NotStarted
from tokenfloor_workers.host.host import Host
from tokenfloor_workers.host.scope import Scope

__all__ = ["CURRENT", "CodeFailed", "CodeLost", "CodeRaised", "Current", "Displaced", "Host", "NotStarted", "Scope"]
