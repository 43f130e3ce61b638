"""Reads a suite that was built in Python. It is written as YAML first, so that every rule for a file holds for it."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from tokenfloor.core.errors import InputError
from tokenfloor.spec.config import Config
from tokenfloor.spec.documents import MAX_NESTING
from tokenfloor.spec.suite import Suite, read_suite

_FILE = Path("<suite>")  # in the current folder, which is where the files that it names are looked for
_FUNCTION_KEYS = ("python", "setup", "teardown")
_NOT_IN_FILES = ("recorded", "chosen", "profile")
_STR, _FLOAT = "tag:yaml.org,2002:str", "tag:yaml.org,2002:float"


class _Dumper(yaml.CSafeDumper):
    """Quotes all text, so that "610" or "1e3" stays text."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar(_STR, text, style='"'))
_Dumper.add_representer(Decimal, lambda dumper, number: dumper.represent_scalar(_FLOAT, f"{number:f}"))


def suite_from_code(written: Suite | Mapping[str, Any], config: Config, save_tool_lists: bool = False) -> Suite:
    """Validate a suite that is given as the mapping that its file would hold, or as a model with those fields."""
    profile = written.profile if isinstance(written, Suite) else None
    if isinstance(written, Suite):
        written = {k: v for k, v in _stated(written).items() if v is not None and k not in _NOT_IN_FILES}
    functions = _Functions()
    fields = _plain(written, (), functions)
    if folder := functions.folder(fields.get("folder")):
        fields["folder"] = folder
    try:
        text = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)
    except UnicodeError:
        raise InputError("The suite has text with half of a surrogate pair, which cannot be stored or sent.") from None
    try:
        suite = read_suite(text, _FILE, config, save_tool_lists)
    except InputError as error:
        raise InputError(_with_keys_for_lines(str(error), text)) from None
    return suite.model_copy(update={"profile": profile}) if profile else suite


def _stated(model: BaseModel) -> dict[str, Any]:
    """A model's fields, without those that were left at their defaults."""
    defaults = {name: field.default for name, field in type(model).model_fields.items()}
    return {name: value for name, value in model if name in model.model_fields_set or value != defaults[name]}


def _plain(value: Any, keys: tuple[object, ...], functions: "_Functions") -> Any:
    """Convert a value to what YAML can hold. `keys` lead to it from the top of the suite."""
    if len(keys) > MAX_NESTING:
        raise InputError(f"{_place(keys[:4])}: is nested deeper than the limit of {MAX_NESTING} levels")
    match value:
        case Enum():
            return _plain(value.value, keys, functions)
        case None | bool() | Decimal():
            return value
        case str() | os.PathLike():
            return "".join(os.fspath(value))  # of the class str itself
        case int() | float():
            return int(value) if isinstance(value, int) else float(value)
        case date():
            return value.isoformat()
        case BaseModel():
            return _plain(_stated(value), keys, functions)
        case Mapping():
            return {_plain(k, keys, functions): _plain(v, (*keys, k), functions) for k, v in value.items()}
        case list() | tuple():
            return [_plain(item, (*keys, index), functions) for index, item in enumerate(value)]
    if callable(value) and keys[-1] in _FUNCTION_KEYS:
        return functions.target_of(value, _place(keys))
    raise InputError(f"{_place(keys)}: is a {type(value).__name__}; give text, a number, a list or a dict")


class _Functions:
    """Names a suite's functions for the workers, which import them in other processes."""

    def __init__(self) -> None:
        self._roots: dict[Path, str] = {}  # the folder that each is imported from, unless it is installed

    def target_of(self, function: object, place: str) -> str:
        module, name = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__name__", "")
        if module is None or getattr(module, name, None) is not function:
            raise InputError(
                f"{place}: workers import this function by its name, so it must be defined at the top of a module. "
                "A lambda, a nested function, a method or a partial cannot be; pass it values in `params` or `data`."
            )
        if module.__name__ == "__main__" or not getattr(module, "__file__", None):
            raise InputError(
                f"{place}: {name} is defined in the running script or notebook, which workers cannot import. "
                "Move it to a module of its own."
            )
        file, parts = Path(module.__file__ or "").absolute(), module.__name__.split(".")
        path = file.parent if file.stem == "__init__" else file.with_suffix("")
        if list(path.parts[-len(parts) :]) != parts:
            raise InputError(f"{place}: {file} cannot be imported as {module.__name__}; give 'module:{name}' as text.")
        root = path.parents[len(parts) - 1].resolve()
        if root not in {Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")}:
            self._roots.setdefault(root, f"{module.__name__}:{name}")
        return f"{module.__name__}:{name}"

    def folder(self, stated: object) -> str | None:
        """The `folder` from which workers import these same functions, and no others of their names."""
        if not self._roots:
            return None
        folder = Path(stated).resolve() if isinstance(stated, str) else next(iter(self._roots))
        for root, target in self._roots.items():
            if root != folder:
                raise InputError(
                    f"{target} is imported from {root}, and the suite's code is run in {folder}. Keep its functions "
                    f"under one folder, or give {target!r} as text if it is installed."
                )
        return str(folder)


def _place(keys: tuple[object, ...]) -> str:
    return "suite" + "".join(f"[{key!r}]" for key in keys)


def _with_keys_for_lines(message: str, text: str) -> str:
    """Replace each line number in an error with the keys that lead there, since the user never saw the text."""
    places: dict[int, str] = {}
    top = yaml.compose(text, Loader=yaml.CBaseLoader)
    for line, keys in _keys_by_line(top, ()) if top else ():
        places.setdefault(line, _place(keys))
    return re.sub(rf"{_FILE}(?::([0-9]+))?", lambda found: places.get(int(found[1] or 0), "suite"), message)


def _keys_by_line(node: yaml.Node, keys: tuple[object, ...]) -> Iterator[tuple[int, tuple[object, ...]]]:
    """Yield the line of each entry, outer ones first."""
    yield node.start_mark.line + 1, keys
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield key.start_mark.line + 1, (*keys, key.value)
            yield from _keys_by_line(value, (*keys, key.value))
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _keys_by_line(item, (*keys, index))
