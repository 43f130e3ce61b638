"""Where a run came from."""

from tokenfloor.core.record import Record


class Origin(Record):
    """The project that a run was started in, and the state of its suite's Git repository. None is unknown."""

    project: str | None = None  # the project's folder: see spec/project.py
    git_commit: str | None = None
    git_dirty: bool | None = None  # a tracked file differed from that commit
