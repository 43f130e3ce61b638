"""The user's code that a suite names: that it can be run, and that it stays the same throughout a run."""

import json
import os
import shutil
import subprocess
import sys
from hashlib import file_digest
from pathlib import Path

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.runs.code_files import SCRIPTS, reached_from
from tokenfloor.spec.config import Config
from tokenfloor.spec.secrets import without_secrets
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest

_BUILT = (".jar", ".dll")


def fingerprint(suite: Suite, config: Config) -> dict[str, str]:
    """A digest of each file, by its path from the suite's folder. Raises InputError when the code cannot be run."""
    commands = [arm.agent.command for arm in suite.played() if arm.agent.command]
    return digests(suite.folder, suite.python_targets(), commands, config, suite.cassettes is not None)


def digests(
    folder: Path, targets: list[str], commands: list[list[str]], config: Config, cassettes: bool
) -> dict[str, str]:
    """With `cassettes`, a recorded tool that is called at import is refused, and not run."""
    if not commands and not targets:
        return {}
    if not folder.is_dir():
        raise InputError(f"The suite's `folder`, {folder}, is not a folder.")
    files = _imported_files(folder, targets, config, cassettes)
    for command in commands:
        if not shutil.which(folder / command[0] if os.sep in command[0] else command[0]):
            raise InputError(
                f"agent.command: {command[0]!r} is not a program on PATH, or an executable file such as ./agent in "
                f"{folder}. Write each word as an item of the list."
            )
        files += (file for word in command for file in _program_files(folder / word))
    return {os.path.relpath(file, folder): _digest(file) for file in reached_from(files, folder)}


def check_code(manifest: Manifest) -> None:
    folder = manifest.suite.folder
    if changed := [name for name, digest in manifest.code.items() if _digest(folder / name) != digest]:
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        raise InputError(
            f"The agent's code has changed since run {manifest.run_id!r} began: {changed[0]}{more}, in {folder}. "
            "Put that back, or start a new run."
        )


def _imported_files(folder: Path, targets: list[str], config: Config, cassettes: bool) -> list[Path]:
    if not targets:
        return []
    overrides = without_secrets(config)
    request = json.dumps({"folder": str(folder), "targets": targets, "overrides": overrides, "cassettes": cassettes})
    probe = [sys.executable, "-P", "-m", "tokenfloor_workers.host.probe"]
    done = subprocess.run(probe, input=request.encode(), stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise TokenfloorError("The suite's code could not be tried; the message is above.")
    if "fault" in (found := json.loads(done.stdout)):
        raise InputError(found["fault"])
    return [Path(file) for file in found["files"]]


def _program_files(path: Path) -> list[Path]:
    """A script may import those beside it. A word that names data, which may well change, counts for nothing."""
    if not os.path.isfile(path):  # noqa: PTH113 (a word may be too long for a file's name)
        return []
    if path.suffix in SCRIPTS:
        return sorted(path.parent.glob(f"*{path.suffix}"))
    return [path] if os.access(path, os.X_OK) or path.suffix in _BUILT else []


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
