"""The files in page/, which `serve` sends as they are, and their joining for a page that is one file."""

import json
import re
from importlib.resources import files

PAGE_FILES = files("tokenfloor.reports") / "page"

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.-]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|const) (\w+))", re.MULTILINE)


def joined_styles(*names: str) -> str:
    return "\n".join((PAGE_FILES / name).read_text("utf-8") for name in names)


def joined_script(entry: str) -> str:
    """Return a module and all that it imports as one script, in which each keeps a scope of its own.

    The modules may use only `import { a, b } from "./file.js";`, `export function` and `export const`.
    """
    wrapped: dict[str, str] = {}

    def add(name: str) -> None:
        source = (PAGE_FILES / name).read_text("utf-8")
        for _, imported in _IMPORT.findall(source):
            if imported not in wrapped:
                add(imported)
        exports = ", ".join(exported for _, exported in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r'const \1 = modules["\2"];', source))
        wrapped[name] = f"modules[{json.dumps(name)}] = (() => {{\n{body}return {{ {exports} }};\n}})();\n"

    add(entry)
    return '"use strict";\nconst modules = {};\n' + "".join(wrapped.values())
