"""Finds and compares the JSON values in tool calls."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.spec.checks import path_steps

MISSING: Any = object()

_SHOWN_CHARACTERS = 200


def values_at(arguments: Json, path: str) -> list[tuple[str, Any]]:
    """Each value that the path names, with its own path. Never empty: what is not there is MISSING."""
    if path in arguments:
        return [(path, arguments[path])]
    found: list[tuple[str, Any]] = [("", arguments)]
    for step in path_steps(path):
        found = [below for at, value in found for below in _step(at, value, step)]
    return [(at.removeprefix("."), value) for at, value in found]


def _step(at: str, value: Any, step: str) -> list[tuple[str, Any]]:
    if isinstance(value, dict) and step in value:
        return [(f"{at}.{step}", value[step])]
    if isinstance(value, list) and value and step == "*":
        return [(f"{at}[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return [(f"{at}[{step}]", value[int(step)])]
    return [(f"{at}[{step}]" if step == "*" or step.isdecimal() else f"{at}.{step}", MISSING)]


def number(value: Any) -> Decimal | None:
    """The value as it was written, if it is a finite number. Neither "610" nor true is one."""
    if isinstance(value, int) and not isinstance(value, bool):
        return Decimal(value)
    return Decimal(repr(value)) if isinstance(value, float) and math.isfinite(value) else None


def same(found: Any, wanted: Any) -> bool:
    return next(differences(found, wanted), None) is None


def differences(found: Any, wanted: Any, at: str = "") -> Iterator[str]:
    """Where two JSON values differ. 1 is 1.0, true is not 1, and the order of a list counts."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        for name in wanted | found:
            yield from differences(found.get(name, MISSING), wanted.get(name, MISSING), f"{at}.{name}" if at else name)
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        for index, (one, other) in enumerate(zip(found, wanted, strict=True)):
            yield from differences(one, other, f"{at}[{index}]")
    elif found is MISSING:
        yield f"{at} is missing"
    elif wanted is MISSING:
        yield f"{shown(at)} was not expected"
    elif found != wanted or isinstance(found, bool) != isinstance(wanted, bool):
        yield f"{at} is {shown(found)}, not {shown(wanted)}"


def shown(value: Any) -> str:
    """A value on one short line, with nothing in it that a terminal would act on."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
