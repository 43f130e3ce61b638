"""How runs are shown to people."""
