"""Bounds on a run's options. The command line needs them for `--help`, which must not wait for pydantic."""

MOST_PRIORITY = 1000
MOST_CAP_USD = 1_000_000
