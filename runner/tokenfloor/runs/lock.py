"""Moved to runs.start. This module goes once its last importer has followed."""

from tokenfloor.runs.start import Conflict

__all__ = ["Conflict"]
