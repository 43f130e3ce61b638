"""Moved to store.manifest and RunStore. This module goes once its last importer has followed."""

from tokenfloor.store.manifest import RecordedConversation
from tokenfloor.store.run import RunStore

__all__ = ["RecordedConversation", "recorded"]

recorded = RunStore.recorded
