"""Pure functions from a transcript to its grades."""
