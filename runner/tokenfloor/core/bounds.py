"""Bounds on a run's options. The command line needs them for `--help`, which must not wait for pydantic."""

MAX_PRIORITY = 1000
MAX_CAP_USD = 1_000_000
HISTORY_RUNS = 30  # how many runs a history looks at by default
MAX_LABEL = 100  # characters
