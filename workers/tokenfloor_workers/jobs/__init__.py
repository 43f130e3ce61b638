"""The jobs that a worker runs. Each plays one conversation and grades it."""

from tokenfloor_workers.jobs.open_run import OpenRun
from tokenfloor_workers.jobs.play import play

__all__ = ["OpenRun", "play"]
