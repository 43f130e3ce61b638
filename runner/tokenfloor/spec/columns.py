"""Fills `{{column}}` in a scenario from its `data`, before the scenario is validated."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache, partial
from typing import Any

import regex

from tokenfloor.spec.checks import sentence_fields
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.templates import MISSING, PLACEHOLDER, as_text, column_value, fill_text, near_miss, placeholders_in
from tokenfloor.spec.tools import Tool
from tokenfloor.spec.values import Unquoted

_TEXTS = ("script", "goal", "persona", "criteria", "reference", "context", "history")
_TYPED = ("equals", "one_of", "exactly")  # the fields of a check that hold JSON values
_PATH = re.compile(r"[\w -]+(?:\.[\w -]+|\[-?[0-9]+\])+")  # such as order.lines[0]
_REPEATED = re.compile(r"\}\}(?:[*+?]|\{[0-9,])")


class ColumnFiller:
    """Fills scenarios. `columns` are the names in any scenario's data; other names in braces stay as they are."""

    def __init__(
        self, columns: Collection[str], tools: Mapping[str, Tool | None], problems: Problems, budget: SizeBudget
    ) -> None:
        self._columns, self._tools, self._problems, self._budget = columns, tools, problems, budget
        self._near_miss = cache(partial(near_miss, known=columns))
        self._scenario: Mapping[str, Any] = {}

    def filled(self, scenario: Fields) -> Fields:
        """Return a filled copy. The scenario's parts may be shared with others, so none is changed."""
        if not self._columns:
            return scenario
        self._scenario, filled = scenario, Fields(scenario.place).merged_with(scenario)
        for name, value in scenario.items():
            if name not in (*_TEXTS, "checks", "tool_results") or next(placeholders_in(value), None) is None:
                continue
            place = scenario.places[name]
            if name == "checks" and isinstance(value, list):
                filled[name] = checks = Items()
                for check, at in zip(value, getattr(value, "places", [place] * len(value)), strict=True):
                    checks.put(self._check(check, at), at)
            else:
                filled[name] = self._fill(value, place, typed=name == "tool_results")
        self._type_rows(scenario.get("tool_results"), filled.get("tool_results"))
        return filled

    def check_greeting(self, greeting: object, place: Location, scenarios: Iterable[Scenario]) -> None:
        """Report the placeholders that a scenario cannot fill. The greeting is the agent's, so it is filled in play."""
        if self._columns and isinstance(greeting, str) and PLACEHOLDER.search(greeting):
            for scenario in scenarios:
                self._scenario = {"id": scenario.id, "data": scenario.data}
                self._fill(greeting, place)

    def _lookup(self, place: Location, written: str) -> Any:
        data = self._scenario.get("data")
        data = data if isinstance(data, dict) else {}
        name = written if written in self._columns else written.removeprefix("data.")
        if (value := column_value(data, written)) is not MISSING:
            self._budget.spend_on(place, value)
            return value
        root = re.split(r"[.\[]", name)[0]
        is_path = bool(_PATH.fullmatch(name))
        inside_a_column = root in self._columns if is_path else isinstance(data.get(root), dict | list)
        if name in self._columns or (inside_a_column and "|" not in name):
            scenario = self._scenario.get("id")
            fix = "give it one, or put a default under `defaults.data`"
            self._problems.add(place, f"scenario {scenario!r} has no value for {{{{{written}}}}}; {fix}")
        elif meant := self._near_miss(name):
            self._problems.add(place, f"no column is named {{{{{written}}}}}; did you mean {{{{{meant}}}}}?")
        elif is_path and (meant := self._near_miss(root)):
            self._problems.add(place, f"no column is named {root}, in {{{{{written}}}}}; did you mean {meant}?")
        return MISSING

    def _fill(self, value: Any, place: Location, typed: bool = False) -> Any:
        """Fill the texts in a value. With `typed`, a placeholder that stands alone keeps its value's type."""
        if isinstance(value, dict):
            fields = Fields(getattr(value, "place", place))
            for name, item in value.items():
                at = getattr(value, "places", {}).get(name, place)
                fields.put(name, self._fill(item, at, typed), at)
            return fields
        if isinstance(value, list):
            items = Items()
            for item, at in zip(value, getattr(value, "places", [place] * len(value)), strict=True):
                items.put(self._fill(item, at, typed), at)
            return items
        if not isinstance(value, str):
            return value
        if typed and (alone := PLACEHOLDER.fullmatch(value)):
            found = self._lookup(place, alone[1].strip())
            return value if found is MISSING else found
        return fill_text(value, partial(self._lookup, place))

    def _check(self, check: Any, place: Location) -> Any:
        if next(placeholders_in(check), None) is None:
            return check
        if isinstance(check, str):  # parsed first, so that no value can be read as a part of the sentence
            try:
                check = sentence_fields(check)
            except ValueError:
                return check
        if not isinstance(check, dict):
            return check
        filled = Fields(place)
        for name, value in check.items():
            if name == "matches" and isinstance(value, str):
                wrap = "(?:{})" if _REPEATED.search(value) else "{}"
                filled.put(name, fill_text(value, partial(self._lookup, place), partial(_as_pattern, wrap)), place)
            elif name != "python":
                filled.put(name, self._fill(value, place, typed=name in _TYPED), place)
            else:
                filled.put(name, value, place)
        self._type_arguments(check, filled)
        return filled

    def _type_arguments(self, written: dict[str, Any], check: Fields) -> None:
        """A sheet's cell is text, even 480. Compare it as the tool's schema types it, or else in both ways."""
        for before, call in _pairs(written.get("exactly"), check.get("exactly")):
            if isinstance(before, dict) and "arguments" in before:
                call["arguments"] = _as_schema_says(before["arguments"], call["arguments"], self._schema(call))
        if not isinstance(argument := check.get("argument"), str):
            return
        schema = self._schema(check)
        for step in re.findall(r"[^.\[\]]+", argument):
            schema = _part_of(schema, step)
        if "equals" in check and "one_of" not in check:
            readings = _readings(written["equals"], check["equals"], schema)
            del check["equals"]
            check.update({"one_of": readings} if len(readings) > 1 else {"equals": readings[0]})
        elif options := _pairs(written.get("one_of"), check.get("one_of")):
            check["one_of"] = [each for before, option in options for each in _readings(before, option, schema)]
        if isinstance(options_given := check.get("one_of"), list) and isinstance(written.get("one_of"), list):
            check["one_of"] = _flattened(written["one_of"], options_given)

    def _type_rows(self, written: Any, overrides: Any) -> None:
        """Likewise for the arguments that a row of `tool_results` matches."""
        for tool, override in written.items() if isinstance(written, dict) and written is not overrides else ():
            if not isinstance(override, dict):
                continue
            for before, row in _pairs(override.get("results"), overrides[tool].get("results")):
                if isinstance(before, dict) and "when" in before:
                    row["when"] = _as_schema_says(before["when"], row["when"], self._schema({"tool": tool}))

    def _schema(self, call: Mapping[str, Any]) -> Any:
        tool = self._tools.get(name) if isinstance(name := call.get("tool"), str) else None
        return tool.parameters if tool else {}


def _as_pattern(wrap: str, value: Any) -> str:
    return wrap.format(regex.escape(as_text(value)))


def _pairs(written: Any, filled: Any) -> list[tuple[Any, Any]]:
    return list(zip(written, filled, strict=True)) if isinstance(written, list) else []


def _flattened(written: list[Any], options: list[Any]) -> list[Any]:
    """The sentence `seat one of {{seats}}` takes a list's items as its options."""
    lone_list = len(written) == 1 and isinstance(written[0], Unquoted) and isinstance(options[0], list)
    return options[0] if lone_list else options


def _part_of(schema: Any, step: str) -> Any:
    if not isinstance(schema, dict):
        return {}
    return schema.get("items") or schema.get("properties", {}).get(step, {})


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    stated = schema.get("type", [])
    return {*([stated] if isinstance(stated, str) else stated)}.union(*map(_types, schema.get("anyOf", ()))) - {"null"}


def _as_schema_says(written: Any, value: Any, schema: Any) -> Any:
    """Give each value that came from a column the type that the schema has for it."""
    if isinstance(written, dict):
        return {name: _as_schema_says(written[name], value[name], _part_of(schema, name)) for name in value}
    if isinstance(written, list):
        return [_as_schema_says(before, item, _part_of(schema, "*")) for before, item in _pairs(written, value)]
    if value is written or not isinstance(value, str) or not (types := _types(schema)):
        return value
    return str(value) if "string" in types else Unquoted(value)


def _readings(written: Any, value: Any, schema: Any) -> list[Any]:
    from_a_cell = value is not written and isinstance(value, str) and not isinstance(value, Unquoted)
    if from_a_cell and not _types(schema) and not isinstance(Unquoted(value).meaning(), str):
        return [value, Unquoted(value)]
    return [_as_schema_says(written, value, schema)]
