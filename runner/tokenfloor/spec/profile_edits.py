"""Applies the editor's changes to a profile's text. A faulty value is written too, so that nothing typed is lost."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field, JsonValue

from tokenfloor.core.errors import InputError
from tokenfloor.spec.profile_file import (
    MAX_NAME_PARTS,
    UNANSWERED_HEADER,
    full_path,
    overrides_for_answers,
    pinned_sizes,
    read_fields,
    read_profile,
)
from tokenfloor.spec.typed_numbers import with_quoted_thousands
from tokenfloor.spec.values import as_json
from tokenfloor.spec.yaml_edits import with_key_renamed, with_value

FILE = "profile"  # its name in error messages


class Edit(BaseModel):
    """Sets the value at `path`, or removes it with None. With `rename` or `answer`, it does that instead."""

    path: list[str] = Field(min_length=1, max_length=MAX_NAME_PARTS)
    value: JsonValue = None
    rename: str | None = None
    answer: str | None = None  # the letter of a choice, for the draft's question at `path`


def edited(text: str, edits: Sequence[Edit]) -> str:
    for edit in edits:
        text = with_quoted_thousands(text.removeprefix("\ufeff"))
        before = read_fields(text, FILE)
        if edit.answer is not None:
            text = _answered(text, edit.path[-1], edit.answer)
        elif edit.rename is not None:
            text = with_key_renamed(text, edit.path, edit.rename)
            if edit.path[:-1] == ["roles", "agent", "tools"]:
                for path in _uses_of(edit.path[-1], before, []):
                    text = with_value(text, path, edit.rename)
        else:
            text = with_value(text, edit.path, edit.value)
            for path, size in pinned_sizes(before, read_fields(text, FILE)):
                if isinstance(size, str) and size.isdigit() and int(size):
                    text = with_value(text, path, size)
            if isinstance(edit.value, str) and not edit.value.isdigit():
                text = _with_plain_number(text, edit.path)
    return text


def _uses_of(tool: str, node: Any, path: list[str]) -> Iterator[list[str]]:
    """Yield the path of each step's `tool` that names this tool."""
    if path[:1] == ["roles"] and path[-1] == "tool" and node == tool:
        yield path
    elif isinstance(node, dict | list):
        for key, part in node.items() if isinstance(node, dict) else enumerate(node, 1):
            yield from _uses_of(tool, part, [*path, str(key)])


def _answered(text: str, key: str, letter: str) -> str:
    profile = read_profile(text, FILE).profile
    for override in overrides_for_answers(profile, [f"answer.{key}={letter}"]):
        name, _, value = override.partition("=")
        text = with_value(text, full_path(name.split(".")), as_json(read_fields(f"value: {value}", FILE)["value"]))
    if len(profile.open_questions) == 1:
        text = with_value(text, ["draft", "questions"], None).removeprefix(UNANSWERED_HEADER)
    return text


def _with_plain_number(text: str, path: list[str]) -> str:
    """Write a number that was typed as 450k as 450000, which other YAML tools read too."""
    with suppress(InputError, LookupError, TypeError, ValueError):
        value: Any = read_profile(text, FILE).profile.model_dump()
        for step in path:
            value = value[int(step) - 1 if isinstance(value, list) else step]
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return with_value(text, path, f"{Decimal(str(value)).normalize():f}")
    return text
