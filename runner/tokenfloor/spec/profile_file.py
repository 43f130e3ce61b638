"""Reads and writes profiles. A profile names no other file, so one from a stranger is safe to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from tokenfloor.core.errors import InputError
from tokenfloor.core.usage import ROLES
from tokenfloor.spec.config import Limits
from tokenfloor.spec.documents import Fields, Items, Location, OverLimit, SizeBudget, read_text
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.profile import Profile, ProfileAgent, ProfileJudge
from tokenfloor.spec.yaml_reader import read_yaml

MAX_PROFILE_CHARACTERS = 100_000
MAX_PROFILE_VALUES = 5_000
MAX_OVERRIDES = 200
MAX_NAME_PARTS = 40


@dataclass(frozen=True)
class LoadedProfile:
    """A profile, and which of its fields the overrides changed."""

    profile: Profile
    overridden: frozenset[str] = frozenset()  # full dotted names
    pinned: frozenset[str] = frozenset()  # defaults that were written out because of an override


class _ProfileBudget(SizeBudget):
    def spend(self, place: Location, values: int, characters: int) -> None:
        super().spend(place, values, characters)
        if self.values > MAX_PROFILE_VALUES or self.characters > MAX_PROFILE_CHARACTERS:
            raise _too_large(place)


def is_profile(path: Path) -> bool:
    """Whether a file holds a profile rather than a suite."""
    if len(text := read_text(path)) > 10 * MAX_PROFILE_CHARACTERS:
        return False
    fields = read_yaml(text, Location(str(path), 1), Problems(), SizeBudget())
    if not isinstance(fields, Fields):
        return False
    return "roles" in fields or (isinstance(count := fields.get("scenarios"), str) and count.isdigit())


def load_profile(path: Path, overrides: Sequence[str] = ()) -> LoadedProfile:
    return read_profile(read_text(path), str(path), overrides)


def read_profile(text: str, file: str, overrides: Sequence[str] = ()) -> LoadedProfile:
    """Parse a profile and apply overrides, each written as `name=value` with dots between the parts of the name."""
    problems, budget, top = Problems(), _ProfileBudget(), Location(file, 1)
    if len(text) > MAX_PROFILE_CHARACTERS:
        raise _too_large(top)
    if len(overrides) > MAX_OVERRIDES:
        raise InputError(f"more than the limit of {MAX_OVERRIDES} overrides")
    written = fields = read_yaml(text, top, problems, budget)
    if not isinstance(fields, Fields):
        raise InputError(f"{top}: a profile is a mapping with `name`, `scenarios`, `turns` and `roles`")
    names = set()
    for number, override in enumerate(overrides, 1):
        place = Location("--set", number)
        name, equals, value = override.partition("=")
        path = _full_path(name.strip().split("."))
        if not equals or not all(path) or len(path) > MAX_NAME_PARTS:
            raise InputError(f"{place}: write name=value, such as turns=24 or agent.cached_tokens=2400")
        fields = _with_value(fields, path, read_yaml(value, place, problems, budget), place)
        names.add(".".join(path))
    pinned = set()
    for path, value in _pinned_sizes(written, fields):
        fields = _with_value(fields, path, value, top)
        pinned.add(".".join(path))
    profile = problems.validate(Profile, fields)
    problems.raise_any()
    assert profile is not None
    return LoadedProfile(profile, frozenset(names), frozenset(pinned))


def profile_text(profile: Profile) -> str:
    fields = profile.model_dump(exclude_unset=True, exclude_none=True)
    return yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=116)


class _Dumper(yaml.SafeDumper):
    def decimal(self, number: Decimal) -> yaml.Node:
        text = f"{number.normalize():f}"
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)


_Dumper.add_representer(Decimal, _Dumper.decimal)


def _too_large(place: Location) -> InputError:
    return OverLimit(
        f"{place}: passes a profile's limit of {MAX_PROFILE_VALUES:,} values or {MAX_PROFILE_CHARACTERS:,} characters"
    )


def _full_path(path: list[str]) -> list[str]:
    """Expand a short name, such as agent.cached_tokens, to its path from the top of the profile."""
    if path[0] in Profile.model_fields:
        return path
    for known, above in (
        (ROLES, ["roles"]),
        (Limits.model_fields, ["limits"]),
        (ProfileAgent.model_fields, ["roles", "agent"]),
        (ProfileJudge.model_fields, ["roles", "judge"]),
    ):
        if path[0] in known:
            return above + path
    return path


def _with_value(node: Any, path: list[str], value: Any, place: Location) -> Any:
    """Return a copy with `value` at `path`; None removes the entry. It copies since YAML aliases share mappings."""
    if not path:
        return value
    step, *rest = path
    if isinstance(node, Items):
        if step not in map(str, range(1, len(node) + 1)):
            raise InputError(f"{place}: a list's items are numbered from 1 to {len(node)}")
        items = Items()
        for number, (item, at) in enumerate(zip(node, node.places, strict=True), 1):
            items.put(_with_value(item, rest, value, place) if str(number) == step else item, at)
        return items
    if value is None and not (isinstance(node, Fields) and step in node):
        return node
    fields = Fields(place).merged_with(node) if isinstance(node, Fields) else Fields(place)
    fields.put(
        step, _with_value(fields.get(step), rest, value, place), fields.places.get(step, place) if rest else place
    )
    if fields[step] is None:
        del fields[step]
    return fields


def _pinned_sizes(written: Fields, changed: Fields) -> list[tuple[list[str], Any]]:
    """Return the fields to add so that measurements stay tied to the file's size when an override changes that."""
    pins = []
    if "measured_at_turns" not in changed and written.get("turns") not in (None, changed.get("turns")):
        pins.append((["measured_at_turns"], written["turns"]))
    maintenance = costs.get("maintenance") if isinstance(costs := changed.get("costs"), Fields) else None
    resized = written.get("scenarios") not in (None, changed.get("scenarios"))
    if resized and isinstance(maintenance, Fields) and "at_scenarios" not in maintenance:
        pins.append((["costs", "maintenance", "at_scenarios"], written["scenarios"]))
    return pins
