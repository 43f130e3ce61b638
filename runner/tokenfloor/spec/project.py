"""Finds the project that a command is typed in, and the Git commit of its suite."""

import os
import subprocess
from pathlib import Path

from tokenfloor.core.errors import InputError
from tokenfloor.core.summary import Origin
from tokenfloor.spec.config import find_config

GIT_SECONDS = 10
_COMMIT_LINE = "# branch.oid "


def this_project() -> str:
    """Return the folder of the nearest tokenfloor.yaml, or else the current folder, as text that JSON can hold."""
    try:
        folder = find_config(Path.cwd()).parent
    except InputError:
        folder = Path.cwd()
    return os.fsencode(folder).decode(errors="backslashreplace")


def find_origin(suite_folder: Path | None = None) -> Origin:
    """Describe where a new run comes from. A suite that was sent as text has no absolute folder, and no commit."""
    lines = _git_status(suite_folder) if suite_folder and suite_folder.is_absolute() else []
    commit = next((line.removeprefix(_COMMIT_LINE) for line in lines if line.startswith(_COMMIT_LINE)), None)
    if commit in (None, "(initial)"):
        return Origin(project=this_project())
    return Origin(project=this_project(), git_commit=commit, git_dirty=any(line[0] != "#" for line in lines))


def _git_status(folder: Path) -> list[str]:
    """Return the lines of `git status`, or none if the folder is not in a repository or Git is not installed."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=GIT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.decode("ascii", errors="replace").splitlines()
