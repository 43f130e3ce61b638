"""A stand-in provider with real rate limits, for the demo and for `python -m tokenfloor.sandbox`."""

from tokenfloor.sandbox.demo import DEMO_SETTINGS, write_demo
from tokenfloor.sandbox.server import Sandbox, Settings

__all__ = ["DEMO_SETTINGS", "Sandbox", "Settings", "write_demo"]
