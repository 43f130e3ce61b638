"""The agents under test: the built-in one that a suite describes, and the user's own."""
