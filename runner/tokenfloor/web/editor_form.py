"""Builds the editor's form from the profile's schema, so that the form holds all that a profile can.

A field is one input. A group has fields and other groups, and buttons that add or remove a part.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from tokenfloor.core.plan import Assumption
from tokenfloor.core.record import Json
from tokenfloor.reports import plan_wording as words
from tokenfloor.spec.profile import Profile

Path = tuple[str, ...]  # a list's items are numbered from 1

_PRICE = {"input": 3, "output": 15}
# What an Add button writes, by the name of the part's model or field.
_NEW: Json = {
    "user": {"input_tokens": 1200, "output_tokens": 60, "price": _PRICE},
    "judge": {"input_tokens": 2500, "output_tokens": 150, "price": _PRICE},
    "agent": {"input_tokens": 5000, "output_tokens": 300, "price": _PRICE},
    "price": _PRICE,
    "cheaper_price": {"input": 0.1, "output": 0.4},
    "maintenance": {"chores": {"repairs": {"hours_per_quarter": 8}}},
    "cadence": {"runs_per_month": 30},
    "chores": {"hours_per_quarter": 8},
    "steps": {"repeat": 1},
    "not_covered": "a kind of failure",
}
_ITEM = {"tools": "tool", "steps": "step", "cadence": "cadence", "chores": "chore", "not_covered": "gap"}
_LABELS = {
    "user": "simulated user",
    "limits": "rate limits",
    "context": "history",
    "costs": "running costs",
    "cadence": "how often it runs",
}
_UNITS = {
    r"price\.\w+$": "$ for a million tokens",
    r"usd$": "$",
    r"day_rate$": "for a day, in the currency below",
    r"roles\.\w+\.(input|output|cached|instruction|query|tool)_tokens$": "in one call",
    r"context\.window$": "turns",
    r"\.seconds$": "for one call",
}
# Other fields are behind "More fields" until they have a value.
_ALWAYS_SHOWN = re.compile(
    r"^(repeats|conversation_seconds|context\.window|costs\.max_minutes)$|agent\.(cached|instruction|query)_tokens$"
    r"|\.(tokens_per_minute|requests_per_minute|cache_read|tool|repeat|result_tokens|fee_usd|scenarios|day_rate)$"
)
_OF_MEANS = ("input_tokens", "calls_per_turn", "tool_tokens", "tool_fees_per_turn_usd")
_OF_STEPS = ("steps", "tools", "cheaper_price")
_AGENT = ("roles", "agent")


def profile_form(fields: Json, assumptions: Iterable[Assumption], faults: dict[Path, str]) -> Json:
    """Return the top group of the form for a profile's fields, which need not be valid."""
    return _Form(fields, assumptions, faults).node((), _schema(), fields, "suite")


@cache
def _schema() -> Json:
    return Profile.model_json_schema()


def _resolved(schema: Json) -> Json:
    """The schema of a value itself, without the choice of null, and with any reference followed."""
    first = schema.get("anyOf", [schema])[0]
    return dict(_schema()["$defs"][first["$ref"].rpartition("/")[2]] if "$ref" in first else first)


def _button(label: str, *edits: tuple[Path, Any]) -> Json:
    return {"label": label, "edits": [{"path": path, "value": value} for path, value in edits]}


class _Form:
    def __init__(self, fields: Json, assumptions: Iterable[Assumption], faults: dict[Path, str]) -> None:
        self._assumed = {assumption.name: assumption for assumption in assumptions}
        self._faults = faults
        self._has_questions = isinstance(draft := fields.get("draft"), dict) and bool(draft.get("questions"))
        self._tools: list[str] = []

    def node(self, path: Path, schema: Json, value: Any, label: str, is_required: bool = True) -> Json:
        kind = _resolved(schema)
        node = {
            "path": path,
            "name": ".".join(path).removeprefix("roles."),
            "label": label,
            "help": schema.get("description", "").replace("`", ""),
            "fault": self._faults.get(path, ""),
        }
        if kind["type"] not in ("object", "array"):
            return node | self._field(path, schema, value, is_required)
        if "properties" in kind:
            return node | self._model(path, kind, value if isinstance(value, dict) else {})
        return node | self._collection(path, kind, value)

    def _field(self, path: Path, schema: Json, value: Any, is_required: bool) -> Json:
        kind, name = _resolved(schema), ".".join(path)
        assumed = self._assumed.get(name.removeprefix("roles."))
        typed = value if isinstance(value, str) else ""
        if kind["type"] != "string" and re.fullmatch("[1-9][0-9]{3,15}", typed):
            typed = f"{int(typed):,}"
        usual = "none" if (default := schema.get("default")) is None else str(default).lower()
        choices = ["true", "false"] if kind["type"] == "boolean" else kind.get("enum")
        choices = self._tools if path[-1] == "tool" else choices
        return {
            "value": typed,
            "placeholder": "needed" if is_required else words.assumed_value(assumed) if assumed else usual,
            "choices": choices and list(dict.fromkeys(["", *choices, typed])),
            "unit": next((unit for pattern, unit in _UNITS.items() if re.search(pattern, name)), ""),
            "source": assumed.source if assumed else "profile" if typed else "default",
            "origin": words.origin(assumed) if assumed and assumed.source != "profile" else "",
            "spare": not (typed or is_required or _ALWAYS_SHOWN.search(name) or path in self._faults),
        }

    def _model(self, path: Path, kind: Json, value: Json) -> Json:
        children, buttons = [], list(self._other_description(value) if path == _AGENT else ())
        if path == _AGENT and isinstance(value.get("tools"), dict):
            self._tools = list(value["tools"])
        for key, schema in kind["properties"].items():
            if key == "draft" or (key not in value and not _applies(path, key, value)):
                continue
            label, inner = _LABELS.get(key, key.removesuffix("_usd").replace("_", " ")), (*path, key)
            is_optional_part = "properties" in _resolved(schema) and schema.get("default", "") is None
            if is_optional_part and value.get(key) is None:
                buttons.append(_button(f"Add {label}", (inner, _NEW.get(key, {}))))
                continue
            is_required = key in kind.get("required", ()) or (inner == (*_AGENT, "input_tokens"))
            child = self.node(inner, schema, value.get(key), label, is_required)
            children.append(child | ({"remove": _button(f"Remove {label}", (inner, None))} if is_optional_part else {}))
        return {"children": children, "buttons": buttons}

    def _other_description(self, agent: Json) -> Iterator[Json]:
        """The button that switches between describing the agent by means and by steps."""
        if agent.get("steps") is None:
            dropped = [((*_AGENT, key), None) for key in _OF_MEANS] + [(("context", "flat"), None)]
            yield _button("Describe by steps", *dropped, ((*_AGENT, "steps"), []))
        elif not self._has_questions:
            dropped = [((*_AGENT, key), None) for key in _OF_STEPS]
            yield _button("Describe by averages", *dropped, ((*_AGENT, "input_tokens"), _NEW["agent"]["input_tokens"]))

    def _collection(self, path: Path, kind: Json, value: Any) -> Json:
        item, new, is_list = _ITEM[path[-1]], _NEW.get(path[-1], {}), kind["type"] == "array"
        is_usable = isinstance(value, list if is_list else dict)
        entries = {} if not is_usable else {str(n): one for n, one in enumerate(value, 1)} if is_list else value
        children = []
        for key, one in entries.items():
            label = f"{item} {key}"
            child = self.node((*path, key), kind["items" if is_list else "additionalProperties"], one, label)
            if not (item == "step" and self._has_questions):  # a question's choices name steps by their numbers
                child["remove"] = _button(f"Remove {label}", ((*path, key), None))
            children.append(child if is_list else child | {"label": item, "key": key})

        def adding(label: str, one: Any) -> Json:
            names = (f"{item} {number}" for number in range(1, len(entries) + 2))
            key = str(len(entries) + 1) if is_list else next(name for name in names if name not in entries)
            return _button(label, ((*path, key), one) if is_usable else (path, [one] if is_list else {key: one}))

        buttons = [adding(f"Add {item}", new)]
        if item == "step":
            buttons.append(adding("Add group of steps", {"repeat": 2, "steps": [new]}))
        return {"children": children, "buttons": buttons}


def _applies(path: Path, key: str, value: Json) -> bool:
    """Whether a field can go with those that its neighbours have."""
    has_steps = value.get("steps") is not None
    if path == _AGENT:
        return key not in (_OF_MEANS if has_steps else _OF_STEPS)
    if path[-2:-1] == ("steps",) and path[-1].isdigit():
        return key == "repeat" if has_steps else key != "steps"
    return True
