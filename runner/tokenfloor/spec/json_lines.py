"""Scenarios from JSON Lines: one object a line."""

import json
from collections.abc import Iterator
from typing import Any

from tokenfloor.spec.documents import Budget, Fields, Place, too_deep
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.values import Unquoted


def read_json_lines(text: str, file: str, problems: Problems, budget: Budget) -> Iterator[Fields]:
    def to_fields(pairs: list[tuple[str, Any]]) -> Fields:
        fields = Fields(place)
        for name, value in pairs:
            if name in fields:
                problems.add(place, f"{name!r} is repeated; keep one")
            fields.put(name, Unquoted(json.dumps(value)) if isinstance(value, bool) else value, place)
        return fields

    decoder = json.JSONDecoder(object_pairs_hook=to_fields, parse_int=Unquoted, parse_float=Unquoted)
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = Place(file, number)
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError as error:
            problems.add(place, f"is not JSON at column {error.colno} ({error.msg}); write one whole object a line")
            continue
        except RecursionError:
            raise too_deep(place) from None
        budget.spend_on(place, value)
        if isinstance(value, Fields):
            yield value
        else:
            problems.add(place, "is not a JSON object; write one scenario a line")
