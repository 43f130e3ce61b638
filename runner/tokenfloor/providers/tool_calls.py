"""Tool calls as models really write them: with broken arguments, and without ids."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import ToolCall
from tokenfloor.providers.parsing import as_text, has_written_float, parse, parse_as_written, serialise, text_as_written


def read_tool_calls(written: Iterable[tuple[object, object, object]], body: bytes) -> tuple[ToolCall, ...]:
    """Build calls from (id, name, arguments). A missing or repeated id is replaced, since results match by it."""
    calls: dict[str, ToolCall] = {}
    for index, (given_id, name, arguments) in enumerate(written):
        call_id = as_text(given_id)
        if not call_id or call_id in calls:
            call_id = f"call_{hashlib.sha256(body).hexdigest()[:16]}_{index}"
        value = arguments
        if arguments is None or isinstance(arguments, str):
            value = parse(arguments) if arguments and arguments.strip() else {}
        if isinstance(value, dict):
            exact = _as_written(arguments)
            calls[call_id] = ToolCall(id=call_id, name=as_text(name), arguments=value, written_arguments=exact)
        else:
            raw = as_text(arguments) or serialise(arguments).decode()
            calls[call_id] = ToolCall(id=call_id, name=as_text(name), arguments=None, raw_arguments=raw)
    return tuple(calls.values())


def _as_written(arguments: object) -> str | None:
    """Return the arguments as JSON text, if parsing has respelled any of their numbers."""
    with suppress(ValueError):
        value = parse_as_written(arguments) if isinstance(arguments, str) else arguments
        return text_as_written(value) if has_written_float(value) else None
    return None


def arguments_to_send(call: ToolCall) -> Json:
    """Return the arguments for a history. Broken ones are wrapped in an object, since most servers need one."""
    return {"invalid_json": call.raw_arguments or ""} if call.arguments is None else call.arguments
