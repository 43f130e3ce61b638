"""The command line."""

from tokenfloor.cli.app import main

__all__ = ["main"]
