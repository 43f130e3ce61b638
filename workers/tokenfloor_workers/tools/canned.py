"""Results that a suite states."""

from typing import Any

from tokenfloor.core.record import Json
from tokenfloor.spec.tools import Tool
from tokenfloor_workers.tools.cassette import Result


def canned_result(tool: Tool, arguments: Json) -> Result:
    row = next((row for row in tool.results if _fits(row.when, arguments)), None)
    if row is None and tool.results and tool.result is None and tool.error is None:
        return Result(error="Nothing matches these arguments.")
    source = row or tool
    return Result(result=source.result, error=source.error)


def _fits(wanted: Any, given: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(name in given and _fits(wanted[name], given[name]) for name in wanted)
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_fits, wanted, given))
    if isinstance(given, str) and not isinstance(wanted, str):  # `id: 7` in YAML, where the parameter is text
        return not isinstance(wanted, bool) and given == str(wanted)
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)
