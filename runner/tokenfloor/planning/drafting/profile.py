"""Writes the profile for a sentence, with how each of its numbers was taken and the questions that remain."""

from collections.abc import Sequence
from decimal import Decimal
from string import ascii_lowercase
from typing import Any

import yaml

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.planning.drafting import vocabulary
from tokenfloor.planning.drafting.meanings import AGENT, Meaning, Reading
from tokenfloor.planning.drafting.rules import Reader
from tokenfloor.planning.drafting.sentence import Sentence
from tokenfloor.spec.profile_file import profile_text, read_profile

MAX_TASK_CHARACTERS = 1_000
MAX_STEPS = 50
MAX_NUMBERS = 40
MAX_CHOICES = 6

_PRICE = {"input": 3, "output": 15, "cache_read": 0.3}
_JUDGE = {"input_tokens": 2_500, "output_tokens": 150, "price": _PRICE}
_USER = {"input_tokens": 1_200, "output_tokens": 60, "price": _PRICE}


def draft(task: str) -> str:
    """Return the text of a profile for a task described in a sentence."""
    if len(task) > MAX_TASK_CHARACTERS:
        raise InputError(f"the task is longer than the limit of {MAX_TASK_CHARACTERS:,} characters")
    if not (task := " ".join("".join(c if c.isprintable() else " " for c in task).split())):
        raise InputError('the task is empty; describe it, such as "read ten contracts and prepare a report"')
    if len((sentence := Sentence(task)).numerals) > MAX_NUMBERS:
        raise InputError(f"the task has more than the limit of {MAX_NUMBERS} numbers")
    if len((reader := Reader(sentence)).steps) > MAX_STEPS:
        raise InputError(f"the task has more than the limit of {MAX_STEPS} steps")
    fields = _defaults(reader)
    quantities = {name: {"value": value} for name, value in _numbers_in(fields)}
    for step in reader.steps:
        quantities[f"{AGENT}.steps.{step.number}.tool"] = {"value": step.tool, "phrase": step.verb[:200]}
    taken: list[Meaning] = []
    for reading in reader.readings:
        if (meaning := reading.taken) and not _fits(fields, [*taken, meaning]):
            reading.doubt = f"A profile cannot hold {meaning}."
        elif meaning:
            taken.append(meaning)
            quantities[meaning.field] = {"value": str(meaning.value), "phrase": reading.words[:200]}
    readings = reader.readings + _uncounted_steps(reader) + _roles(reader)
    numbered = {str(key): reading for key, reading in enumerate(readings, 1)}
    record = {
        "questions": {key: _question(r, fields, taken) for key, r in numbered.items() if r.doubt},
        "numbers": {
            key: {"words": r.words[:200], "taken_as": str(r.taken or r.note)}
            for key, r in numbered.items()
            if not r.doubt
        },
        "quantities": quantities,
        "unread": [words[:200] for words in dict.fromkeys(reader.unread)],
    }
    fields["draft"] = {"task": task, "reviewed": False} | {name: part for name, part in record.items() if part}
    profile = read_profile(_yaml(fields), "draft", [meaning.override for meaning in taken]).profile
    # Overriding `turns` pins the means to the default of one turn. They are meant for the sentence's length.
    return profile_text(profile.model_copy(update={"measured_at_turns": None}))


def _defaults(reader: Reader) -> Json:
    agent = {
        "output_tokens": 800,
        "price": _PRICE,
        "tools": {step.tool: {} for step in reader.steps},
        "steps": [
            {"tool": step.tool, "repeat": 1, "result_tokens": vocabulary.USUAL_RESULT[step.tool]}
            for step in reader.steps
        ],
    }
    roles: Json = {"agent": agent}
    if reader.role(vocabulary.SIMULATED_USER):
        roles["user"] = _USER
    if reader.role(vocabulary.JUDGE):
        roles["judge"] = _JUDGE | {"per_turn": _judges_each_turn(reader)}
    return {"name": "draft", "scenarios": 1, "turns": 1, "roles": roles}


def _judges_each_turn(reader: Reader) -> bool:
    return bool(reader.role(vocabulary.EACH_TURN) or not reader.role(vocabulary.AT_THE_END))


def _uncounted_steps(reader: Reader) -> list[Reading]:
    """Show each step that a verb alone added, since it raises the bill as a number would."""
    once = [(step.verb, step.meaning("repeat", Decimal(1))) for step in reader.steps]
    taken = {reading.taken.field for reading in reader.readings if reading.taken}
    asked = {one.field for reading in reader.readings if reading.doubt for one in reading.meanings}
    return [Reading(verb, note=str(calls)) for verb, calls in once if calls.field not in taken | asked]


def _roles(reader: Reader) -> list[Reading]:
    judged = "every turn, and each whole conversation" if _judges_each_turn(reader) else "each conversation once"
    notes = {
        vocabulary.SIMULATED_USER: "a model plays the user, with one call in each turn",
        vocabulary.JUDGE: f"a judge scores {judged}",
    }
    return [Reading(words, note=note) for pattern, note in notes.items() if (words := reader.role(pattern))]


def _question(reading: Reading, fields: Json, taken: list[Meaning]) -> Json:
    possible = [one for one in reading.meanings[:MAX_CHOICES] if one.is_possible and _fits(fields, [*taken, one])]
    choices: list[Json] = [{"means": str(meaning), "set": [meaning.override]} for meaning in possible]
    choices.append({"means": "not used in the plan"})
    return {
        "words": reading.words[:200],
        "why": reading.doubt,
        "choices": dict(zip(ascii_lowercase, choices, strict=False)),
    }


def _fits(fields: Json, meanings: Sequence[Meaning]) -> bool:
    try:
        read_profile(_yaml(fields), "draft", [meaning.override for meaning in meanings])
    except InputError:
        return False
    return True


def _numbers_in(node: Any, name: str = "") -> list[tuple[str, Any]]:
    if isinstance(node, dict | list):
        parts = node.items() if isinstance(node, dict) else enumerate(node, 1)
        return [found for key, part in parts for found in _numbers_in(part, f"{name}.{key}".lstrip("."))]
    return [] if isinstance(node, str | bool) else [(name, node)]


def _yaml(fields: Json) -> str:
    return yaml.dump(fields, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False)
