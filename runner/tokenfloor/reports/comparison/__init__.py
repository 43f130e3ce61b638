"""A comparison of two sides: its `words`, and a module for each format."""
