"""Bounds on a run's options. The command line needs them for `--help`, which must not wait for pydantic."""

MAX_PRIORITY = 1000
MAX_CAP_USD = 1_000_000
MAX_LABEL = 100  # characters
