"""The files that an agent's code may load later: modules imported when needed, and prompts.

They are found by name in the source. Files that the code may well write, such as logs and databases, stay out: they
would make every run look changed.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".sh", ".php", ".go", ".java")
_WORDING = (".md", ".j2", ".jinja", ".jinja2", ".prompt", ".prompty", ".tmpl", ".mustache", ".hbs")
_SETTINGS = (".yaml", ".yml", ".toml")
_OFTEN_WRITTEN = (".txt", ".json", ".xml")
_NOT_THE_AGENTS = ("node_modules", "__pycache__", "site-packages", "cassettes", "tokenfloor.yaml")

_IMPORT = re.compile(r"^[ \t]*(?:from|import)[ \t]+(?:[^\n#(]*\([^)]*\)|[^\n#]*)", re.MULTILINE)
_IMPORT_BY_NAME = re.compile(r"import_module|__import__|spec_from_file_location")
_QUOTED = re.compile(r"""["'`]([^\s"'`]{1,300})["'`]""")
_PROMPT_NAME = re.compile(r"prompt|system|instruction|polic[yi]|template|persona|rule|config|setting|schema", re.I)
_READS = re.compile(r"""read|open\([^,]*\)|encoding|["']rb?["']""")
_WRITES = re.compile(r"""write|appendFile|dump\(|["'][wax][b+]*["']|["']r\+""")


def reached_from(sources: Iterable[Path], folder: Path) -> list[Path]:
    """`sources`, and what they name beside themselves or in `folder`, and so on."""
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
                yield from (file for file in files if _counts(file, folder, name in read))


def _path_in(name: str, base: Path, folder: Path) -> Path | None:
    """Of `prompts/{name}.md`, the folder."""
    fixed = re.sub(r"[^/]*[{$*%].*", "", name)
    path = Path(os.path.normpath(base / fixed))
    if fixed.startswith("/") or "\0" in fixed or any(part in _NOT_THE_AGENTS for part in fixed.split("/")):
        return None
    return None if base.is_relative_to(path) or path == folder else path


def _counts(file: Path, folder: Path, read: bool) -> bool:
    if file.suffix in _OFTEN_WRITTEN:
        return bool(_PROMPT_NAME.search(os.path.relpath(file, folder))) or (read and file.suffix == ".txt")
    return file.suffix in (*SCRIPTS, *_WORDING, *_SETTINGS)


def _files_at(path: Path) -> Iterator[Path]:
    if path.name.startswith(".") or path.name in _NOT_THE_AGENTS:
        return
    if os.path.isfile(path):  # noqa: PTH113 (a word may be too long for a file's name)
        yield path
    elif os.access(path, os.R_OK) and path.is_dir() and not path.is_symlink() and not (path / "pyvenv.cfg").exists():
        for entry in path.iterdir():
            yield from _files_at(entry)
