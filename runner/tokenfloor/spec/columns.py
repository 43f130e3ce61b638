"""Fills `{{column}}` in a scenario from its `data`, before the scenario is validated."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache, partial
from typing import Any

import regex

from tokenfloor.spec.cell_lists import listed_values, written_list
from tokenfloor.spec.checks import sentence_fields
from tokenfloor.spec.documents import Fields, Items, Location, SizeBudget
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.suite import Scenario
from tokenfloor.spec.templates import MISSING, PLACEHOLDER, as_text, column_value, fill_text, near_miss, placeholders_in
from tokenfloor.spec.tools import Tool
from tokenfloor.spec.values import FormattedNumber, Unquoted

_TEXTS = ("script", "goal", "persona", "criteria", "reference", "context", "history")
_TYPED = ("equals", "one_of", "exactly")  # the fields of a check that hold JSON values
_ONE_VALUE = ("contains", "lacks", "called", "never_called")  # those that hold one text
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
                    for each in self._checks(check, at):
                        checks.put(each, at)
            elif name in ("context", "criteria") and isinstance(value, str | list):
                texts = value if isinstance(value, list) else [value]
                lists = [self._listed(name, text, place) for text in texts]
                if all(values is None for values in lists):
                    filled[name] = self._fill(value, place)
                else:
                    pairs = zip(texts, lists, strict=True)
                    filled[name] = [v for text, vs in pairs for v in ([self._fill(text, place)] if vs is None else vs)]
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

    def _listed(self, field: str, text: Any, place: Location) -> list[Any] | None:
        """Return the values of a list, if `text` is a placeholder and nothing else, and its column holds one."""
        if not isinstance(text, str) or not (alone := PLACEHOLDER.fullmatch(text)):
            return None
        value = self._lookup(place, alone[1].strip())
        if isinstance(value, list):
            return [item for item in value if item is not None]
        try:
            return listed_values(field, value) if isinstance(value, str) else None
        except ValueError as error:
            self._problems.add(place, f"scenario {self._scenario.get('id')!r}: in {text}, {error}")
            return None

    def _checks(self, check: Any, place: Location) -> list[Any]:
        """Fill a check. Where a column gives it a list of texts or tools, it becomes one check for each."""
        if next(placeholders_in(check), None) is None:
            return [check]
        if isinstance(check, str):  # parsed first, so that no value can be read as a part of the sentence
            try:
                check = sentence_fields(check)
            except ValueError:
                return [check]
        if not isinstance(check, dict):
            return [check]
        filled = self._check(check, place)
        lists = {n: values for n in _ONE_VALUE if (values := self._listed(n, check.get(n), place)) is not None}
        for name in placeholders_in(None if "lacks" in lists else check.get("lacks")):
            value = column_value(self._scenario.get("data"), name)
            if isinstance(value, list) or (isinstance(value, str) and written_list(value)):  # no reply would have it
                fault = f"{{{{{name}}}}} is a list, so it must stand alone after `lacks`"
                self._problems.add(place, f"scenario {self._scenario.get('id')!r}: {fault}")
        if not lists:
            return [filled]
        first = {name: values[0] for name, values in lists.items() if values}
        others = {name: value for name, value in filled.items() if name not in lists} | first
        return [others | {name: value} for name, values in lists.items() for value in values]

    def _check(self, check: dict[str, Any], place: Location) -> Fields:
        filled = Fields(place)
        for name, value in check.items():
            if name == "matches" and isinstance(value, str):
                wrap = "(?:{})" if _REPEATED.search(value) else "{}"
                filled.put(name, fill_text(value, partial(self._lookup, place), partial(_as_pattern, wrap)), place)
            elif name in ("at_most", "at_least") and isinstance(value, str):
                filled.put(name, fill_text(value, partial(self._lookup, place), _as_number), place)
            elif name != "python":
                filled.put(name, self._fill(value, place, typed=name in _TYPED), place)
            else:
                filled.put(name, value, place)
        options = check.get("one_of")
        if isinstance(options, list) and len(options) == 1 and isinstance(options[0], Unquoted):
            options = options[0]  # from the sentence `seat one of {{seats}}`
        if (listed := self._listed("one_of", options, place)) is not None:
            filled["one_of"] = listed
        else:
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


def _as_number(value: Any) -> str:
    return value.digits if isinstance(value, FormattedNumber) else as_text(value)


def _pairs(written: Any, filled: Any) -> list[tuple[Any, Any]]:
    return list(zip(written, filled, strict=True)) if isinstance(written, list) else []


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
    return str(value) if "string" in types else Unquoted(_as_number(value))


def _readings(written: Any, value: Any, schema: Any) -> list[Any]:
    from_a_cell = value is not written and isinstance(value, str) and not isinstance(value, Unquoted)
    if from_a_cell and not _types(schema) and not isinstance(Unquoted(_as_number(value)).meaning(), str):
        return [value, Unquoted(_as_number(value))]
    return [_as_schema_says(written, value, schema)]
