"""What a job does: play one conversation, and grade it."""

from tokenfloor_workers.jobs.open_run import OpenRun
from tokenfloor_workers.jobs.play import play

__all__ = ["OpenRun", "play"]
