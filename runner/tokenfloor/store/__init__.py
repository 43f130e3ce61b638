"""A run's state in Redis: its conversations, their journals, and the ledger."""
