"""Users' code, in processes that can be killed."""

from tokenfloor_workers.host.current import CURRENT, Current
from tokenfloor_workers.host.failures import CodeFailed, CodeRaised, Displaced
from tokenfloor_workers.host.host import Host
from tokenfloor_workers.host.scope import Scope

__all__ = ["CURRENT", "CodeFailed", "CodeRaised", "Current", "Displaced", "Host", "Scope"]
