"""Moved to app.one_off_calls. This module goes once its last importer has followed."""

from tokenfloor.app.one_off_calls import list_keys, probe, probe_keys

__all__ = ["list_keys", "probe", "probe_keys"]
