"""Reading JSON that someone else wrote, where any field may be missing or of the wrong type."""

import re
from typing import Any

from pydantic_core import from_json, to_json

from tokenfloor.core.record import Json

# The group is an escape to keep. What else matches is half of a surrogate pair.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def parse(data: bytes | str) -> Any:
    """The value, or None when it is not JSON."""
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


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""
