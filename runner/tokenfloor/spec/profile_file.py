"""Reads and writes profiles. A profile names no other file, so one from a stranger is safe to read."""

import json
from collections.abc import Iterator, Sequence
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
from tokenfloor.spec.profile import Profile, ProfileAgent, ProfileJudge, Question
from tokenfloor.spec.typed_numbers import with_quoted_thousands
from tokenfloor.spec.yaml_reader import read_yaml

MAX_PROFILE_CHARACTERS = 100_000
MAX_PROFILE_VALUES = 5_000
MAX_OVERRIDES = 200
MAX_NAME_PARTS = 40

UNANSWERED_HEADER = (
    "# The cost is not estimated while draft.questions has entries. Put in the right numbers, then delete each entry.\n"
)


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
    """Read a profile that is to be priced. A draft that still has questions is refused."""
    loaded = read_profile(read_text(path), str(path), overrides)
    if questions := loaded.profile.open_questions:
        heading = f"{path}: this draft has no cost estimate until its questions are answered."
        raise InputError("\n".join([heading, *question_lines(questions), how_to_answer(questions, in_file=True)]))
    return loaded


def question_lines(questions: dict[str, Question]) -> Iterator[str]:
    """Yield each question of a draft, with the option that gives each answer."""
    for key, question in questions.items():
        yield f'"{question.words}": {question.why}'
        yield from (f"  --set answer.{key}={letter}  {choice.means}" for letter, choice in question.choices.items())


def how_to_answer(questions: dict[str, Question], in_file: bool) -> str:
    options = "one of these options" if len(questions) == 1 else "one option for each question"
    if in_file:
        return f"Plan the file with {options}. Or put the right numbers in it, and delete draft.questions."
    return f"Run the command again with {options}, or reword the sentence."


def overrides_for_answers(profile: Profile, answers: Sequence[str]) -> list[str]:
    """Return the overrides that make each choice, written as `answer.1=a`, and that close its question."""
    made = []
    for answer in answers:
        name, _, letter = (part.strip() for part in answer.partition("="))
        if not (question := profile.open_questions.get(key := name.removeprefix("answer."))):
            raise InputError(f"--set {name}: there is no open question {key!r}")
        if not (choice := question.choices.get(letter.lower())):
            raise InputError(f"--set {name}: choose from {', '.join(question.choices)}")
        taken = json.dumps({"words": question.words, "taken_as": choice.means}, ensure_ascii=False)
        made += [*choice.set, f"draft.questions.{key}=", f"draft.numbers.{key}={taken}"]
    return made


def read_profile(text: str, file: str, overrides: Sequence[str] = ()) -> LoadedProfile:
    """Parse a profile and apply overrides, each written as `name=value` with dots between the parts of the name."""
    problems, budget, top = Problems(), _ProfileBudget(), Location(file, 1)
    if len(overrides) > MAX_OVERRIDES:
        raise InputError(f"more than the limit of {MAX_OVERRIDES} overrides")
    written = fields = _fields(text, top, problems, budget)
    if answers := [override for override in overrides if override.lstrip().startswith("answer.")]:
        # An answer completes what the file says, so it comes first and is not counted as a change.
        for override in overrides_for_answers(read_profile(text, file).profile, answers):
            written = fields = _overridden(fields, override, top, problems, budget)[0]
    names = set()
    for number, override in enumerate(overrides, 1):
        if override not in answers:
            fields, path = _overridden(fields, override, Location("--set", number), problems, budget)
            names.add(".".join(path))
    pinned = set()
    for path, value in pinned_sizes(written, fields):
        fields = _with_value(fields, path, value, top)
        pinned.add(".".join(path))
    profile = problems.validate(Profile, fields)
    problems.raise_any()
    assert profile is not None
    return LoadedProfile(profile, frozenset(names), frozenset(pinned))


def read_fields(text: str, file: str) -> Fields:
    """Parse a profile's YAML without checking its fields."""
    fields = _fields(text, Location(file, 1), problems := Problems(), _ProfileBudget())
    problems.raise_any()
    return fields


def _fields(text: str, top: Location, problems: Problems, budget: SizeBudget) -> Fields:
    if len(text) > MAX_PROFILE_CHARACTERS:
        raise _too_large(top)
    fields = read_yaml(with_quoted_thousands(text), top, problems, budget)
    if not isinstance(fields, Fields):
        raise InputError(f"{top}: a profile is a mapping with `name`, `scenarios`, `turns` and `roles`")
    return fields


def profile_text(profile: Profile) -> str:
    fields = profile.model_dump(exclude_unset=True, exclude_none=True)
    text = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=116)
    return UNANSWERED_HEADER + text if profile.open_questions else text


class _Dumper(yaml.SafeDumper):
    def decimal(self, number: Decimal) -> yaml.Node:
        text = f"{number.normalize():f}"
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)


_Dumper.add_representer(Decimal, _Dumper.decimal)


def _overridden(
    fields: Fields, override: str, place: Location, problems: Problems, budget: SizeBudget
) -> tuple[Fields, list[str]]:
    """Return the fields with one override applied, and the path that it set."""
    name, equals, value = override.partition("=")
    path = full_path(name.strip().split("."))
    if not equals or not all(path) or len(path) > MAX_NAME_PARTS:
        raise InputError(f"{place}: write name=value, such as turns=24 or agent.cached_tokens=2400")
    return _with_value(fields, path, read_yaml(with_quoted_thousands(value), place, problems, budget), place), path


def _too_large(place: Location) -> InputError:
    return OverLimit(
        f"{place}: exceeds a profile's limit of {MAX_PROFILE_VALUES:,} values or {MAX_PROFILE_CHARACTERS:,} characters"
    )


def full_path(path: list[str]) -> list[str]:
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


def pinned_sizes(written: Fields, changed: Fields) -> list[tuple[list[str], Any]]:
    """Return the fields to add so that measurements stay tied to the file's size when an override changes that."""
    pins = []
    if "measured_at_turns" not in changed and written.get("turns") not in (None, changed.get("turns")):
        pins.append((["measured_at_turns"], written["turns"]))
    maintenance = costs.get("maintenance") if isinstance(costs := changed.get("costs"), Fields) else None
    resized = written.get("scenarios") not in (None, changed.get("scenarios"))
    if resized and isinstance(maintenance, Fields) and "at_scenarios" not in maintenance:
        pins.append((["costs", "maintenance", "at_scenarios"], written["scenarios"]))
    return pins
