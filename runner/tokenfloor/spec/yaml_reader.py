"""Reads YAML 1.2, keeping line numbers.

Only libyaml's parser is used, for its speed. What a value means is settled here and in `Unquoted`, so none of
YAML 1.1's surprises (`no`, `12:30`, dates) can arise, and nothing in a file can name a Python object.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from tokenfloor.core.errors import InputError
from tokenfloor.spec.documents import MAX_NESTING, Fields, Items, Location, SizeBudget, too_deep
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.values import Unquoted

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_NUMBER_SIGN = re.compile(r" #[0-9]")  # "order #12 is late" would silently become "order"
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_TAGS = {None, *_TEXT_TAGS, *(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "map", "seq"))}


def read_yaml(text: str, start: Location, problems: Problems, budget: SizeBudget) -> Any:
    """Parse one document into Fields, Items and scalars. `start` is the location of its first line."""
    try:
        return _Reader(text, start, problems, budget).document()
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        unclosed = "end of stream" in str(error.problem) or "could not find" in str(error.problem)
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        line = start.line + (mark.line if mark else 0)
        begun = f" ({error.context} from line {start.line + error.context_mark.line})" if error.context_mark else ""
        fix = "indent with spaces, and put text that has ': ' or starts with punctuation in quotes"
        if odd_space := re.search(r"(:|^ *-?)\xa0", text, re.MULTILINE):
            odd_line = start.line + text.count("\n", 0, odd_space.start())
            fix = f"line {odd_line} has a no-break space; type a plain one"
        raise InputError(f"{start.file}:{line}: is not valid YAML: {error.problem}{begun}; {fix}") from None
    except yaml.reader.ReaderError as error:
        line = start.line + text.encode().count(b"\n", 0, error.position)
        raise InputError(
            f"{start.file}:{line}: has a control character; remove it, or save the file as UTF-8"
        ) from None


class _Reader:
    def __init__(self, text: str, start: Location, problems: Problems, budget: SizeBudget) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CBaseLoader)
        self._text, self._start, self._problems, self._budget = text, start, problems, budget
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # with its values, characters and height
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if found is not None and value is not None:
                    raise InputError(f"{self._place(event)}: starts a second document; remove the ---")
                found = found if value is None else value
        return found

    def _place(self, event: Any) -> Location:
        return Location(self._start.file, self._start.line + event.start_mark.line)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if depth > MAX_NESTING:
            raise too_deep(self._place(event))
        if event.tag not in _TAGS:
            self._problems.add(self._place(event), "YAML tags are not read; put text that starts with ! in quotes")
        budget = self._budget
        values, characters, deepest = budget.values, budget.characters, self._deepest
        self._deepest = depth
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            budget.spend(self._start, 1, len(event.value))
            value = event.value
            if not event.style and event.tag not in _TEXT_TAGS:
                value = None if value in _NULLS else Unquoted(value)
                if event.end_mark and _NUMBER_SIGN.match(self._text, event.end_mark.index):
                    self._problems.add(self._place(event), "# starts a comment, which cuts this text short; quote it")
        else:
            budget.spend(self._start, 1, 0)
            value = self._items(depth) if isinstance(event, yaml.SequenceStartEvent) else self._fields(event, depth)
        if event.anchor:
            size = (budget.values - values, budget.characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise InputError(
                f"{self._place(event)}: this alias has no finished anchor above it; quote text that starts with *"
            )
        value, values, characters, height = self._anchors[event.anchor]
        self._budget.spend(self._place(event), values, characters)
        self._deepest = max(self._deepest, depth + height)
        if self._deepest > MAX_NESTING:
            raise too_deep(self._place(event))
        return value

    def _items(self, depth: int) -> Items:
        items = Items()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.put(self._value(event, depth + 1), self._place(event))
        return items

    def _fields(self, start: Any, depth: int) -> Fields:
        fields = Fields(self._place(start))
        merged: list[Fields] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            place, key = self._place(event), self._value(event, depth + 1)
            value = self._value(next(self._events), depth + 1)
            key = event.value if key is None and isinstance(event, yaml.ScalarEvent) else key
            if not isinstance(key, str):
                self._problems.add(place, "a key must be text; put text that starts with a bracket in quotes")
            elif key == "<<" and isinstance(key, Unquoted):
                sources = value if isinstance(value, list) else [value]
                merged += [source for source in sources if isinstance(source, Fields)]
                if not all(isinstance(source, Fields) for source in sources):
                    self._problems.add(place, "<< merges only mappings")
            elif key in fields:
                self._problems.add(place, f"{key!r} is repeated from line {fields.places[key].line}; keep one")
            else:
                fields.put(str(key), value, place)
        for source in merged:
            for name in source:
                if name not in fields:
                    fields.put(name, source[name], source.places[name])
        return fields
