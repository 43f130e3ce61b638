"""Reading JSON that someone else wrote, where any field may be missing or of the wrong type."""

from typing import Any

from pydantic_core import from_json, to_json

from tokenfloor.core.record import Json


def parse(data: bytes | str) -> Any:
    """The value, or None when it is not JSON."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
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
