"""The plan that a run freezes."""

from tokenfloor.core.plan import Plan
from tokenfloor.spec.config import Config
from tokenfloor.spec.suite import Suite


def plan_to_freeze(suite: Suite, config: Config) -> Plan | None:
    return None
