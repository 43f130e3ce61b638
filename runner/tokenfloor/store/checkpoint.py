"""A conversation's checkpoint: what has been saved of it, so that any worker can continue it.

It is stored in the conversation's Redis hash, beside the journal. `_STORED_AS` gives each value's field.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from tokenfloor.core.record import Json, Record
from tokenfloor.core.results import CheckResult, OwnHistory, TurnScore
from tokenfloor.core.transcript import Ending, Turn


@dataclass
class Checkpoint:
    """All that is saved of a conversation, or the part that one step adds. Each dict is keyed by turn number."""

    turns: dict[int, Turn] = field(default_factory=dict)
    scores: dict[int, TurnScore] = field(default_factory=dict)
    ending: Ending | None = None
    end_state: list[CheckResult] | None = None  # of `python` checks. Once it is saved, the world is not needed.
    counted_turns: dict[int, str] = field(default_factory=dict)  # of a recorded conversation; the values are empty
    summaries: dict[int, Json] = field(default_factory=dict)  # the built-in agent's, of the turns before
    cassette_calls: dict[int, Sequence[tuple[str, str, int, bool]]] = field(default_factory=dict)

    # For users' code.
    world: str | None = None  # the conversation id that setup was called with, until teardown
    state: Json | None = None
    returned: dict[int, list[Json]] = field(default_factory=dict)  # an own agent's messages, as it gave them
    user_words: dict[int, str] = field(default_factory=dict)  # what a `python` user returned
    side_effects: dict[int, str] = field(default_factory=dict)  # why the turn is unsafe to play again
    carried_history: dict[int, bool | None] = field(default_factory=dict)  # its requests held the turn before
    memory_lost: str | None = None  # why the turns before an interruption were not played again
    memory_lost_after: int | None = None  # the last turn before the first such interruption

    @classmethod
    def from_fields(cls, fields: Mapping[str, str]) -> Self:
        """Read a conversation's hash. Its other fields, such as the journal's, are passed over."""
        checkpoint = cls()
        for name, text in fields.items():
            prefix, _, turn = name.partition(":")
            if attribute := _ATTRIBUTES.get(prefix):
                value = _STORED_AS[attribute].load(text)
                if turn:
                    getattr(checkpoint, attribute)[int(turn)] = value
                else:
                    setattr(checkpoint, attribute, value)
        return checkpoint

    def to_fields(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        for attribute, stored in _STORED_AS.items():
            value = getattr(self, attribute)
            if stored.per_turn:
                fields |= {stored.name.format(turn): stored.dump(each) for turn, each in value.items()}
            elif value is not None:
                fields[stored.name] = stored.dump(value)
        return fields

    def update(self, part: "Checkpoint") -> None:
        for attribute, stored in _STORED_AS.items():
            value = getattr(part, attribute)
            if stored.per_turn:
                getattr(self, attribute).update(value)
            elif value is not None:
                setattr(self, attribute, value)


class _Field(NamedTuple):
    name: str  # with {} for the turn number
    dump: Callable[[Any], str] = str
    load: Callable[[str], Any] = str

    @property
    def per_turn(self) -> bool:
        return self.name.endswith("{}")


_CHECK_RESULTS = TypeAdapter(list[CheckResult])
_STORED_AS = {
    "turns": _Field("turn:{}", Record.compact_json, Turn.model_validate_json),
    "scores": _Field("score:{}", Record.compact_json, TurnScore.model_validate_json),
    "ending": _Field("ending", Record.compact_json, Ending.model_validate_json),
    "end_state": _Field(
        "end_state", lambda results: _CHECK_RESULTS.dump_json(results).decode(), _CHECK_RESULTS.validate_json
    ),
    "counted_turns": _Field("graded:{}"),
    "summaries": _Field("recap:{}", json.dumps, json.loads),
    "cassette_calls": _Field("tape:{}", json.dumps, json.loads),
    "world": _Field("world"),
    "state": _Field("state", json.dumps, json.loads),
    "returned": _Field("written:{}", json.dumps, json.loads),
    "user_words": _Field("user_words:{}"),
    "side_effects": _Field("acted:{}"),
    "carried_history": _Field("carried_history:{}", str, {"True": True, "False": False}.get),
    "memory_lost": _Field("memory_lost"),
    "memory_lost_after": _Field("memory_lost_after", str, int),
}
_ATTRIBUTES = {stored.name.partition(":")[0]: attribute for attribute, stored in _STORED_AS.items()}


def turns_in(fields: Mapping[str, str]) -> list[Turn]:
    """Read only the finished turns from a conversation's hash, in order."""
    turns: list[Turn] = []
    while stored := fields.get(_STORED_AS["turns"].name.format(len(turns) + 1)):
        turns.append(Turn.model_validate_json(stored))
    return turns


def own_history_in(fields: Mapping[str, str], turns: Sequence[Turn]) -> OwnHistory | None:
    """Read what an own agent would get back besides `turns`. None if no own agent played them here."""
    prefixes = (_STORED_AS["returned"].name.format(""), _STORED_AS["state"].name)
    saved = Checkpoint.from_fields({name: text for name, text in fields.items() if name.startswith(prefixes)})
    if not saved.returned:
        return None
    plain = {turn.number: [{"role": "assistant", "content": turn.reply}] for turn in turns}
    returned = {number: written for number, written in saved.returned.items() if written != plain.get(number)}
    return OwnHistory(returned=returned, used_state=bool(saved.state))
