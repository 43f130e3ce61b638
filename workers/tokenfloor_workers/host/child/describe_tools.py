"""Describes a module's functions as tools, from their signatures and docstrings.

It runs in the agent's interpreter, so it needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import collections.abc
import importlib
import inspect
import json
import re
import types
import typing
from typing import Any

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_SEQUENCES = (list, collections.abc.Sequence, collections.abc.Iterable)
_MAPPINGS = (dict, collections.abc.Mapping)
_ARGUMENTS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class NoSchema(Exception):
    """A parameter cannot be given as JSON."""


def describe_module(module: str, only: list[str], skip: list[str]) -> dict[str, Any]:
    """Return {tools} for the functions in `only`, else in `__all__`, else the module's own public ones; or {fault}."""
    loaded = importlib.import_module(module)
    functions = {name: value for name, value in vars(loaded).items() if inspect.isfunction(value)}
    own = [name for name, value in functions.items() if value.__module__ == module and not name.startswith("_")]
    listed = [name for name in getattr(loaded, "__all__", own) if name in functions and name not in skip]
    if not all(name in functions for name in only):
        return {"tools": [{"name": name} for name in listed]}  # the caller says which is misspelt
    tools = []
    for name in only or listed:
        try:
            tools.append(_tool(name, functions[name]))
        except (NoSchema, NameError, TypeError) as error:
            return {"fault": f"{module}:{name} cannot be a tool: {error}. Leave it out with `only`, or list it by name"}
    return {"tools": tools}


def _tool(name: str, function: Any) -> dict[str, Any]:
    docstring, hints = inspect.getdoc(function) or "", typing.get_type_hints(function, include_extras=True)
    section = _ARGUMENTS_SECTION.search(docstring)
    notes = {found[2]: " ".join(found[3].split()) for found in _ARGUMENT.finditer(section[1] if section else "")}
    properties, required = {}, []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise NoSchema(f"`{parameter.name}` cannot be passed by name")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        schema = properties[parameter.name] = _schema(hints.get(parameter.name, Any))
        if parameter.name in notes:
            schema["description"] = notes[parameter.name]
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        elif isinstance(parameter.default, (str, int, float)):
            schema["default"] = parameter.default
    description = _ARGUMENTS_SECTION.sub("", docstring).strip()
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": parameters}


def _schema(hint: Any) -> dict[str, Any]:
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any:
        return {}
    if origin is typing.Annotated:
        notes = [note for note in inner[1:] if isinstance(note, str)]
        return {**_schema(inner[0]), **({"description": notes[0]} if notes else {})}
    if origin is typing.Literal:
        kinds = {_PLAIN.get(type(option)) for option in inner}
        return {**({"type": kinds.pop()} if len(kinds) == 1 else {}), "enum": json.loads(json.dumps(inner))}
    if origin in (typing.Union, getattr(types, "UnionType", typing.Union)):
        return {"anyOf": [_schema(each) for each in inner]}
    if origin in _PLAIN:
        return {"type": _PLAIN[origin]}
    if origin in _SEQUENCES:
        return {"type": "array", "items": _schema(inner[0]) if inner else {}}
    if origin in _MAPPINGS:
        return {"type": "object"}
    if hasattr(hint, "__required_keys__"):  # a TypedDict
        properties = {name: _schema(each) for name, each in typing.get_type_hints(hint).items()}
        return {"type": "object", "properties": properties, "required": sorted(hint.__required_keys__)}
    raise NoSchema(f"it is called with plain JSON values, and takes a {getattr(hint, '__name__', hint)}")
