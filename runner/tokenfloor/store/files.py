"""Reads and writes files that outlive a release. Each has a format version, and is replaced atomically."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO
from uuid import uuid4

from pydantic import ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json


class NewerFormat(InputError):
    """The data was written by a later release. It is not damaged, and must not be replaced."""


def read_versioned(path: Path, newest: int) -> Json:
    """Read a JSON file of format `newest` or older. Raises NewerFormat, or OSError or ValueError if it is damaged."""
    document = json.loads(path.read_bytes())
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format_version")
    if version > newest:
        raise NewerFormat(
            f"{path} has format version {version}, and this tokenfloor reads up to {newest}. "
            "It is left as it is; upgrade tokenfloor to open it."
        )
    return dict(document)


def describe_damage(error: OSError | ValueError) -> str:
    """Say briefly why a file could not be read."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
    return getattr(error, "strerror", None) or str(error)


def require_writable(folder: Path, what: str, advice: str) -> None:
    """Raise InputError unless a file can be written in this folder, or the folder made. It leaves nothing behind."""
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(each))
    try:
        with TemporaryFile(dir=nearest, buffering=0) as trial:
            trial.write(b"\n")  # a full disk may still take an empty file
    except OSError as error:
        raise InputError(f"Cannot write {what} in {nearest}: {error.strerror}. {advice}") from None


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a file atomically: a reader finds the old file or the new one, and an error leaves the old."""
    draft = path.with_name(f".{path.name}.{uuid4().hex[:8]}")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
