"""Fills `{{name}}` placeholders. A value is put in once, and is never searched for placeholders itself."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from tokenfloor.spec.problems import nearest
from tokenfloor.spec.values import as_json

PLACEHOLDER = re.compile(r"\{\{([^{}\n]{1,200})\}\}")
MISSING: Any = object()

_PLAIN_NAME = re.compile(r"[\w .-]+")

Lookup = Callable[[str], Any]  # gives a placeholder's value, or MISSING to leave it as it is


def value_at(values: Any, path: str) -> Any:
    """Return the value at a path such as `order.lines[0].price`, or MISSING."""
    if isinstance(values, Mapping) and path in values:
        return values[path]
    for step in re.findall(r"[^.\[\]]+", path) or [path]:
        if isinstance(values, Mapping) and step in values:
            values = values[step]
        elif (
            isinstance(values, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(values) <= int(step) < len(values)
        ):
            values = values[int(step)]
        else:
            return MISSING
    return values


def column_value(data: Any, name: str) -> Any:
    """Return what `{{name}}`, or `{{data.name}}`, stands for in a scenario's data, or MISSING."""
    if (value := value_at(data, name)) is MISSING:
        value = value_at(data, name.removeprefix("data."))
    return MISSING if value is None else value


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def fill_text(text: str, lookup: Lookup, write: Callable[[Any], str] = as_text) -> str:
    """Fill a text's placeholders. One that has none to fill is returned as it came."""

    def replacement(found: re.Match[str]) -> str:
        value = lookup(found[1].strip())
        return found[0] if value is MISSING else write(value)

    filled = PLACEHOLDER.sub(replacement, text)
    return text if filled == text else filled


def fill_json(template: Any, lookup: Lookup) -> Any:
    """Fill the texts in a JSON value. One that is a placeholder and nothing else takes its value's type."""
    if isinstance(template, dict):
        return {name: fill_json(item, lookup) for name, item in template.items()}
    if isinstance(template, list):
        return [fill_json(item, lookup) for item in template]
    if not isinstance(template, str):
        return template
    if (alone := PLACEHOLDER.fullmatch(template)) and (value := lookup(alone[1].strip())) is not MISSING:
        return value
    return fill_text(template, lookup)


def placeholders_in(template: Any) -> Iterator[str]:
    """Yield the name in each placeholder of a JSON value."""
    if isinstance(template, str):
        yield from (name.strip() for name in PLACEHOLDER.findall(template))
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from placeholders_in(item)


def near_miss(name: str, known: Collection[str]) -> str | None:
    """Return the known name that a placeholder was probably meant to have."""
    return nearest(name, known, 0.75) if _PLAIN_NAME.fullmatch(name) else None
