"""Fingerprints what shapes a run's conversations and is not in its suite: models, files, packages and variables.

`runs/code.py` lists only files that are sure to be code, since a change stops a resume. Here a false change costs only
a conversation that is played again, so every file that the user's code could read counts.
"""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from hashlib import sha256
from importlib import metadata
from io import StringIO
from itertools import islice
from pathlib import Path

from dotenv import dotenv_values

from tokenfloor.archive import HEAD_FILE
from tokenfloor.runs.code import SCRIPTS, find_interpreter
from tokenfloor.spec.config import Config, Key, home
from tokenfloor.spec.documents import FILES_READ
from tokenfloor.spec.policy import DEFAULT_CASSETTES_FOLDER
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest

MAX_FILES = 5_000
TOO_MANY_FILES = f"the suite's folder has more than {MAX_FILES:,} files to check"
_MAX_HASHED_BYTES = 1_000_000  # a larger file goes by its size and the time of its last change
_NEVER_READ = ("node_modules", "__pycache__", "site-packages")
_CACHES = re.compile(r"\.(git|hg|tox|nox|idea|vscode|DS_Store|coverage|\w+_cache|.*\.sw[op])")
_VARIABLE = re.compile(r"""(?:["']|env\.|\$\{?)([A-Z][A-Z0-9_]+)\b""")
_SECRET_NAME = re.compile(r"(KEY|TOKEN)(?![A-Z])|KEYS$|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)


def model_part(name: str) -> str:
    return f"model {name!r}"


def fingerprint(suite: Suite, config: Config, manifest: Manifest) -> dict[str, str]:
    """Return a digest of each part, under a name that a message can use."""
    parts: dict[str, object] = {"tokenfloor's version": metadata.version("tokenfloor")}
    for name in manifest.models:
        model = config.models[name]
        hosts = {_address(config.keys[key]) for key in model.keys}
        parts[model_part(name)] = model.name, model.api, model.max_output_tokens, sorted(hosts)
    folder, files = suite.folder.resolve(), list[Path]()
    if suite.cassettes:
        files += islice(_files_under(folder / (suite.cassettes.folder or DEFAULT_CASSETTES_FOLDER)), MAX_FILES + 1)
    if _runs_code(suite):
        source = "\n".join(_text_of(folder / name) for name in manifest.code if name.endswith(SCRIPTS))
        files += islice((file for file in _files_under(folder) if _may_be_read(file, folder, source)), MAX_FILES + 1)
        parts |= manifest.code | _environment(suite, folder, source)
    if len(set(files)) > MAX_FILES:
        parts[TOO_MANY_FILES] = ""
    else:
        parts |= {os.path.relpath(file, folder): _content(file) for file in files}
    return {name.encode(errors="backslashreplace").decode(): _digest(part) for name, part in parts.items()}


def _address(key: Key) -> tuple[str, ...]:
    """Where a key's calls go. A header can turn on a beta feature, or choose the model behind a gateway."""
    headers = sorted(f"{name}: {value}" for name, value in key.headers.items() if isinstance(value, str))
    return key.provider, key.base_url, key.api_version or "", *headers


def _digest(part: object) -> str:
    """Digest a value without any password in an address, which could be guessed from an archive."""
    return sha256(re.sub(r"(://[^/:@]*):[^/@\"]*@", r"\1@", json.dumps(part)).encode()).hexdigest()[:16]


def _runs_code(suite: Suite) -> bool:
    """Whether any of the user's code takes part in a conversation. Evaluators come after it."""
    played = suite.model_copy(update={"evaluators": None})
    return bool(played.python_targets()) or any(arm.agent.command for arm in suite.played())


def _files_under(folder: Path) -> Iterator[Path]:
    """List files, through links too, without environments, caches and the archives of runs."""
    seen = {home().resolve()} - {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        is_foreign = here != folder and ("pyvenv.cfg" in names or {HEAD_FILE, "outcomes.jsonl"} <= set(names))
        if is_foreign or here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name not in _NEVER_READ and not _CACHES.fullmatch(name))
        yield from (here / name for name in names if not _CACHES.fullmatch(name) and os.path.isfile(here / name))  # noqa: PTH113


def _may_be_read(file: Path, folder: Path, source: str) -> bool:
    """Leave out logs, reports and the suite's own files, unless the code names them. `.env` counts by its variables."""
    is_output = file.suffix == ".log" or (file.parent == folder and file.suffix == ".html")
    return file != folder / ".env" and (file.name in source or not (is_output or file.resolve() in FILES_READ))


def _environment(suite: Suite, folder: Path, source: str) -> dict[str, object]:
    """The installed packages, and the variables that the code names or `.env` sets. Secrets are left out."""
    stated: Mapping[str, str | None] = dotenv_values(stream=StringIO(_text_of(folder / ".env")))
    names = (name for name in {*stated, *_VARIABLE.findall(source)} if not _SECRET_NAME.search(name))
    values = {f"the variable {name}": (stated.get(name), os.environ.get(name)) for name in names}
    pythons = (find_interpreter(folder, arm.agent.interpreter) for arm in suite.played())
    prefixes = {Path(python).parents[1] if python else Path(sys.prefix) for python in pythons}
    packages = sorted(found.name for prefix in prefixes for found in prefix.glob("lib/*/*-packages/*.dist-info"))
    return {name: value for name, value in values.items() if value != (None, None)} | {"the set of packages": packages}


def _content(file: Path) -> object:
    try:
        if (status := file.stat()).st_size > _MAX_HASHED_BYTES:
            return status.st_size, status.st_mtime_ns
        return sha256(file.read_bytes()).hexdigest()
    except OSError:
        return "unreadable"


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
    except OSError:
        return ""
