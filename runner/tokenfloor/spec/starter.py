"""The files that `tokenfloor init` writes."""

import os
from importlib.resources import files
from pathlib import Path

from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import CONFIG_NAME
from tokenfloor.spec.schemas import schema_files


def write_starter(folder: Path) -> list[Path]:
    """Write whichever of the config, the suite and their schemas are not there yet, and return those."""
    templates = files("tokenfloor.spec") / "starter_files"
    starters = {folder / name: (templates / name).read_text(encoding="utf-8") for name in (CONFIG_NAME, "suite.yaml")}
    if all(map(os.path.lexists, starters)):
        raise InputError(f"{folder} already has {CONFIG_NAME} and suite.yaml; nothing was written. Name another.")
    schemas = {folder / ".tokenfloor" / name: text for name, text in schema_files().items()}
    missing = {path: text for path, text in (starters | schemas).items() if not os.path.lexists(path)}
    for path, text in missing.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}. Name another folder.") from None
    return list(missing)
