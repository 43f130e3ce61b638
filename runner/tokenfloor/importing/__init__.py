"""Reads conversations that were recorded by other tools, for `tokenfloor import`."""
