"""The agents under test."""

from tokenfloor_workers.agents.answer import Answer

__all__ = ["Answer"]
