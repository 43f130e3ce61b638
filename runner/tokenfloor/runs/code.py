"""Fingerprints the user's code that a suite names, so that a run can check that it has not changed.

Files that the code may load later, such as lazy imports and prompts, are found by name in the source. Files that it
may write, such as logs and databases, are left out: they would make every run look changed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from hashlib import file_digest
from pathlib import Path

from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.spec.config import Config
from tokenfloor.spec.roles import Agent
from tokenfloor.spec.secrets import without_secrets
from tokenfloor.spec.suite import Suite
from tokenfloor.store.manifest import Manifest

DEBUG_STDIN = "TOKENFLOOR_DEBUG_STDIN"  # `run --debug` gives its worker a descriptor of the terminal in this variable
VENV_PYTHON = ".venv/bin/python"
SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".sh", ".php", ".go", ".java")
_TEMPLATES = (".md", ".j2", ".jinja", ".jinja2", ".prompt", ".prompty", ".tmpl", ".mustache", ".hbs")
_COMPILED = (".jar", ".dll")
_SETTINGS = (".yaml", ".yml", ".toml")
_OFTEN_WRITTEN = (".txt", ".json", ".xml")
_IGNORED = ("node_modules", "__pycache__", "site-packages", "cassettes", "tokenfloor.yaml")

_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t]+(?:[^\n#(]*\([^)]*\)|[^\n#]*)", re.MULTILINE)
_IMPORT_BY_NAME = re.compile(r"import_module|__import__|spec_from_file_location")
_QUOTED = re.compile(r"""["'`]([^\s"'`]{1,300})["'`]""")
_PROMPT_NAME = re.compile(r"prompt|system|instruction|polic[yi]|template|persona|rule|config|setting|schema", re.I)
_READS = re.compile(r"""read|open\([^,]*\)|encoding|["']rb?["']""")
_WRITES = re.compile(r"""write|appendFile|dump\(|["'][wax][b+]*["']|["']r\+""")


class ImportFailed(InputError):
    """One of the suite's functions could not be imported."""


def fingerprint(suite: Suite, config: Config) -> dict[str, str]:
    """Digest each file of a suite's code, by its path from the suite's folder. Raises InputError if it cannot run."""
    commands = [arm.agent.command for arm in suite.played() if arm.agent.command]
    if not (suite.cassettes and suite.cassettes.mode == "replay"):  # which needs no server
        servers = {tuple(tool.mcp.command) for tool in suite.all_tools() if tool.mcp and tool.mcp.command}
        commands += map(list, sorted(servers))
    found: dict[str, str] = {}
    for interpreter, targets in targets_by_interpreter(suite, suite.python_targets()).items():
        found |= digests(suite.folder, targets, commands, config, suite.cassettes is not None, interpreter)
    return found


def targets_by_interpreter(suite: Suite, targets: Sequence[str]) -> dict[str | None, list[str]]:
    """Share out a run's functions: each interpreter imports those of its own arms' agents, and all the others."""
    own: dict[str | None, set[str | None]] = {}
    for agent in (arm.agent for arm in suite.played()):
        named = (agent.python, agent.setup, agent.teardown, *(tool.python for tool in agent.tools))
        own.setdefault(agent.interpreter, set()).update(named)
    agents = set().union(*own.values())
    return {path: [each for each in targets if each in named or each not in agents] for path, named in own.items()}


def find_interpreter(folder: Path, written: str | None) -> str | None:
    """Return the program that `agent.interpreter` names. Links are kept, since a virtual environment's is one."""
    if written is None:
        return None
    if found := shutil.which(folder / Path(written).expanduser() if os.sep in written else written):
        return os.path.abspath(found)  # noqa: PTH100
    raise InputError(
        f"agent.interpreter: {written!r} is not a program on PATH, or an executable file such as {VENV_PYTHON} "
        f"in {folder}."
    )


def project_python(folder: Path, config_path: Path | None) -> Path | None:
    """Find the Python of a .venv that is not ours: in the suite's folder, beside the config, or in the current one."""
    folders = (folder, config_path.parent.absolute() if config_path else folder, Path.cwd())
    pythons = (each / VENV_PYTHON for each in folders)
    return next((path for path in pythons if shutil.which(path) and not path.parents[1].samefile(sys.prefix)), None)


def with_project_venv(suite: Suite, config: Config) -> Suite | None:
    """Return the suite with the project's .venv as its interpreter, or None if it names one or there is no other."""
    python = project_python(suite.folder, config.path)
    if python is None or any(arm.agent.interpreter for arm in suite.played()):
        return None

    def moved(agent: Agent) -> Agent:
        return agent.model_copy(update={"interpreter": os.path.relpath(python, suite.folder)})

    arms = {name: arm.model_copy(update={"agent": arm.agent and moved(arm.agent)}) for name, arm in suite.arms.items()}
    return suite.model_copy(update={"agent": moved(suite.agent), "arms": arms})


def digests(
    folder: Path,
    targets: list[str],
    commands: list[list[str]],
    config: Config,
    cassettes: bool,
    interpreter: str | None,
) -> dict[str, str]:
    """Digest the files behind these functions and commands.

    With `cassettes`, a recorded tool that is called at import is refused, and not run.
    """
    if not commands and not targets:
        return {}
    if not folder.is_dir():
        raise InputError(f"The suite's `folder`, {folder}, is not a folder.")
    files = _imported_files(folder, targets, config, cassettes, find_interpreter(folder, interpreter))
    for command in commands:
        if not shutil.which(folder / command[0] if os.sep in command[0] else command[0]):
            raise InputError(
                f"agent.command: {command[0]!r} is not a program on PATH, or an executable file such as ./agent in "
                f"{folder}. Write each word as an item of the list."
            )
        files += (file for word in command for file in _program_files(folder / word))
    return {os.path.relpath(file, folder): _digest(file) for file in reached_from(files, folder)}


def check_code(manifest: Manifest) -> None:
    """Raise InputError if any file has changed since the run began."""
    folder = manifest.suite.folder
    if changed := [name for name, digest in manifest.code.items() if _digest(folder / name) != digest]:
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        raise InputError(
            f"The agent's code has changed since run {manifest.run_id!r} began: {changed[0]}{more}, in {folder}. Undo "
            "the change, or start a new run."
        )


def _imported_files(
    folder: Path, targets: list[str], config: Config, cassettes: bool, interpreter: str | None
) -> list[Path]:
    if not targets:
        return []
    code = {"folder": str(folder), "targets": targets, "interpreter": interpreter}
    request = json.dumps(code | {"overrides": without_secrets(config), "cassettes": cassettes})
    probe = [sys.executable, "-P", "-m", "tokenfloor_workers.host.probe"]
    done = subprocess.run(probe, input=request.encode(), stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise TokenfloorError("The suite's code could not be loaded. See the message above.")
    if "fault" in (found := json.loads(done.stdout)):
        advice = (
            ""
            if interpreter
            else ("\nIf the code has its own environment, set `agent.interpreter` to the Python of that environment.")
        )
        raise ImportFailed(found["fault"] + advice)
    return [Path(file) for file in found["files"]]


def _program_files(path: Path) -> list[Path]:
    """The code that one word of a command names. A script may import those beside it; data files do not count."""
    if not os.path.isfile(path):  # noqa: PTH113 (a word may be too long for a file's name)
        return []
    if path.suffix in SCRIPTS:
        return sorted(path.parent.glob(f"*{path.suffix}"))
    return [path] if os.access(path, os.X_OK) or path.suffix in _COMPILED else []


def reached_from(sources: Iterable[Path], folder: Path) -> list[Path]:
    """List `sources`, the files that they name (beside themselves or in `folder`), and so on."""
    found = set(sources)
    unread = [file for file in found if file.suffix in SCRIPTS]
    while unread:
        new = set(_named_in(unread.pop(), folder)) - found
        found |= new
        unread += (file for file in new if file.suffix in SCRIPTS)
    return sorted(found)


def _named_in(source: Path, folder: Path) -> Iterator[Path]:
    try:
        text = source.read_text("utf-8", errors="replace")
    except OSError:
        return
    modules = {word for statement in _IMPORT.findall(text) for word in re.findall(r"\w+", statement)}
    read, written = (
        {name for line in text.splitlines() if verb.search(line) for name in _QUOTED.findall(line)}
        for verb in (_READS, _WRITES)
    )
    for base in {source.parent, folder}:
        if _IMPORT_BY_NAME.search(text):
            yield from base.glob("*.py")
        for name in modules if source.suffix == ".py" else ():
            yield from _files_at(base / f"{name}.py")
            yield from (file for file in _files_at(base / name) if file.suffix == ".py")
        for name in set(_QUOTED.findall(text)) - written:
            if path := _path_in(name, base, folder):
                files = (*_files_at(path), *_files_at(Path(f"{path}{source.suffix}")))
                yield from (file for file in files if _is_code_or_prompt(file, folder, name in read))


def _path_in(name: str, base: Path, folder: Path) -> Path | None:
    """The path that a quoted string names. For a template such as `prompts/{name}.md`, that is the folder."""
    fixed = re.sub(r"[^/]*[{$*%].*", "", name)
    path = Path(os.path.normpath(base / fixed))
    if fixed.startswith("/") or "\0" in fixed or any(part in _IGNORED for part in fixed.split("/")):
        return None
    return None if base.is_relative_to(path) or path == folder else path


def _is_code_or_prompt(file: Path, folder: Path, read: bool) -> bool:
    if file.suffix in _OFTEN_WRITTEN:
        return bool(_PROMPT_NAME.search(os.path.relpath(file, folder))) or (read and file.suffix == ".txt")
    return file.suffix in (*SCRIPTS, *_TEMPLATES, *_SETTINGS)


def _files_at(path: Path) -> Iterator[Path]:
    if path.name.startswith(".") or path.name in _IGNORED:
        return
    if os.path.isfile(path):  # noqa: PTH113 (a word may be too long for a file's name)
        yield path
    elif os.access(path, os.R_OK) and path.is_dir() and not path.is_symlink() and not (path / "pyvenv.cfg").exists():
        for entry in path.iterdir():
            yield from _files_at(entry)


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return "unreadable"
