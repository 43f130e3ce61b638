"""Validates tool calls against their JSON Schemas. It has a time limit, since it runs on a worker's event loop."""

import json
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from tokenfloor.core.record import Json
from tokenfloor.grading.checks import PATTERN_SECONDS
from tokenfloor.spec.checks import checked_pattern

_UNTIMED_KEYWORDS = re.compile(r'"(patternProperties|\$schema)":')  # these lead to the library's own matching


class PatternTimeout(Exception):
    """A `pattern` in a tool's schema ran out of time."""


class ArgumentValidator:
    """Validates the arguments of one conversation's calls, within one time limit for them all."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + PATTERN_SECONDS
        self._timed_dialects: dict[Any, Any] = {}

    def broken_rule(self, arguments: Json, schema: Json) -> str | None:
        """Return the keyword of a rule that the arguments break. None if there is none, or if it cannot be told."""
        dialect = validators.validator_for(schema, Draft202012Validator)
        rules = {word: rule for word, rule in schema.items() if word != "$schema"}
        if _UNTIMED_KEYWORDS.search(json.dumps(rules)):
            return None
        if dialect not in self._timed_dialects:
            keywords = {word: self._timed(check) for word, check in {**dialect.VALIDATORS, "pattern": _matches}.items()}
            self._timed_dialects[dialect] = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
        try:
            # With an empty registry, a $ref to another host is not fetched.
            error = next(self._timed_dialects[dialect](rules, registry=Registry()).iter_errors(arguments), None)
        except (Unresolvable, RecursionError, TimeoutError, ValueError):
            return None
        return None if error is None else str(error.validator or "false")

    def _timed(self, check: Callable[..., Any]) -> Callable[..., Any]:
        def in_time(*arguments: Any) -> Any:
            if time.thread_time() > self._deadline:
                raise TimeoutError
            return check(*arguments)

        return in_time


def _matches(_validator: Any, pattern: str, value: Any, _schema: Json) -> Iterator[ValidationError]:
    try:
        if isinstance(value, str) and not regex.search(checked_pattern(pattern), value, timeout=PATTERN_SECONDS):
            yield ValidationError("does not match")
    except TimeoutError:
        raise PatternTimeout from None
