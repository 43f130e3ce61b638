"""A stand-in provider with a real rate limit, for the demo and for tests."""

from tokenfloor.sandbox.books import Books, Call
from tokenfloor.sandbox.demo import DEMO_SETTINGS, write_demo
from tokenfloor.sandbox.hooks import Answer, Cut, Hang, Raw
from tokenfloor.sandbox.request import read_request
from tokenfloor.sandbox.server import Sandbox, serve_in_thread
from tokenfloor.sandbox.settings import Settings

__all__ = [
    "DEMO_SETTINGS",
    "Answer",
    "Books",
    "Call",
    "Cut",
    "Hang",
    "Raw",
    "Sandbox",
    "Settings",
    "read_request",
    "serve_in_thread",
    "write_demo",
]
