"""Reading JSON that someone else wrote, where any field may be missing or of the wrong type."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from tokenfloor.core.record import Json

# The group is an escape to keep. What else matches is half of a surrogate pair.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)

_OBJECT_ARGUMENTS = re.compile(rb'"(?:input|args|arguments)"\s*:\s*\{')

_NUMBER = r"\d{1,15}(?:\.\d{1,12})?"
_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
DURATION = re.compile(rf"(?:{_NUMBER}(?:ms|[dhms])){{1,5}}")
_BARE = re.compile(_NUMBER)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse(data: bytes | str) -> Any:
    """Parse JSON, or return None when it is not JSON."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        pass
    # A reply that was cut in the middle of a character has been paid for all the same.
    text = data if isinstance(data, str) else data.decode(errors="replace")
    try:
        return from_json(_ESCAPE.sub(lambda found: found[1] or "\ufffd", text), allow_inf_nan=False)
    except ValueError:
        return None


def serialise(value: object) -> bytes:
    return to_json(value, inf_nan_mode="null")


class WrittenFloat(float):
    """A number that Python would spell differently from its JSON text, such as 1.10. It keeps that text for display."""

    text: str


def read_float(text: str) -> float:
    if repr(value := float(text)) == text:
        return value
    written = WrittenFloat(value)
    written.text = text
    return written


def parse_as_written(data: bytes | str) -> Any:
    """Parse JSON so that `text_as_written` can give its numbers back unchanged. Raises ValueError."""
    from_json(data, allow_inf_nan=False)  # which is stricter, about depth and broken characters
    return json.loads(data, parse_float=read_float)


def parse_reply(body: bytes) -> Any:
    """Parse a model's reply as `parse` does, and as written if it has a tool call whose arguments are an object."""
    if _OBJECT_ARGUMENTS.search(body):
        with suppress(ValueError):
            return parse_as_written(body)
    return parse(body)


def text_as_written(value: object, space: str = " ") -> str:
    """Return what `json.dumps` does, but with each WrittenFloat as it was written. `space` follows , and :."""
    if isinstance(value, dict):
        fields = (f"{text_as_written(str(key))}:{space}{text_as_written(each, space)}" for key, each in value.items())
        return "{" + f",{space}".join(fields) + "}"
    if isinstance(value, list):
        return "[" + f",{space}".join(text_as_written(each, space) for each in value) + "]"
    return value.text if isinstance(value, WrittenFloat) else json.dumps(value, ensure_ascii=False)


def compact_text(value: object) -> str:
    """Return what `serialise` does, as text, but with each WrittenFloat as it was written."""
    return text_as_written(value, space="") if has_written_float(value) else serialise(value).decode()


def has_written_float(value: object) -> bool:
    pending = [value]
    for each in pending:
        if isinstance(each, WrittenFloat):
            return True
        pending += each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
    return False


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(text: str | None) -> float | None:
    return float(text) if text and _BARE.fullmatch(text.strip()) else None


def parse_count(text: str | None) -> int | None:
    value = number(text)
    return None if value is None else int(value)


def duration_seconds(text: str | None) -> float | None:
    """Parse a duration with its units, such as `12ms` or `20m52.666s`."""
    if not text or not DURATION.fullmatch(text.strip()):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(text))
