"""Joins a Lua command and the modules that it requires into one script for Redis.

A package keeps its commands in `lua/`, and the modules that they share in `lua/lib/`. Redis has no `require`, so this
loader resolves these lines:

    local meters = require('meter')     -- lua/lib/meter.lua of the same package
    local now = require('store.now')    -- lua/lib/now.lua of the store

Each module runs once in a script, in a scope of its own, and `require` gives what it returns.
Redis runs a script's modules again on every call, so a command should require no more than it needs.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

_STORE = "tokenfloor.store"
_REQUIRE = re.compile(r"(local \w+ = )require\('(store\.)?(\w+)'\)")
_SCRIPT_LINE = re.compile(r"@?user_script:(\d+)")  # how Redis names a line in an error


class LuaFile(NamedTuple):
    package: str
    name: str  # under the package's lua/, without ".lua"

    def __str__(self) -> str:
        return f"{self.package.replace('.', '/')}/lua/{self.name}.lua"

    def read(self) -> str:
        return (files(self.package) / "lua" / f"{self.name}.lua").read_text("utf-8")


_FORMAT_CHECK = LuaFile(_STORE, "check_format")


class _Line(NamedTuple):
    text: str
    origin: str  # "file:line"


@dataclass(frozen=True)
class LoadedScript:
    """A script's source, and for each of its lines, the file and line that it came from."""

    source: str
    origins: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        return sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def locate(self, error: str) -> str:
        """Rewrite an error from Redis so that it names our files and lines."""
        return _SCRIPT_LINE.sub(lambda match: self.origins[int(match[1]) - 1], error)


@cache
def load(command: LuaFile) -> LoadedScript:
    """Build a command's script: the format check, then each module after those that it requires, then the command."""
    lines: list[_Line] = []
    added: set[LuaFile] = set()

    def add(file: LuaFile, opening: str, closing: str, required_by: tuple[LuaFile, ...] = ()) -> None:
        if file in required_by:
            raise ValueError(f"Lua modules require each other: {' -> '.join(map(str, (*required_by, file)))}")
        own = [_Line(opening, f"{file}:1")]
        for number, text in enumerate(file.read().splitlines(), 1):
            if match := _REQUIRE.match(text):
                module = LuaFile(_STORE if match[2] else file.package, f"lib/{match[3]}")
                variable = "_" + re.sub(r"\W", "_", str(module))
                if module not in added:
                    add(module, f"local {variable} = (function()", "end)()", (*required_by, file))
                    added.add(module)
                text = match[1] + variable
            own.append(_Line(text, f"{file}:{number}"))
        lines.extend([*own, _Line(closing, own[-1].origin)])

    for file in dict.fromkeys((_FORMAT_CHECK, command)):
        add(file, "do", "end")
    return LoadedScript("\n".join(line.text for line in lines), tuple(line.origin for line in lines))
