"""Orbit, the demo's invented airline: its suite, and the rules that stand in for its three models."""
