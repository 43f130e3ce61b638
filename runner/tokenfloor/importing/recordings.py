"""A recorded conversation, checked and split into turns, with its scenario, grade and usage."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending, Message, Turn
from tokenfloor.core.usage import Usage
from tokenfloor.importing.exports.export import Export, total_usage, usage_of
from tokenfloor.providers.formats import UnknownPart, system_text
from tokenfloor.providers.frameworks import Translation, ai_sdk
from tokenfloor.providers.parsing import as_text
from tokenfloor.spec.documents import Location, SizeBudget, too_deep
from tokenfloor.spec.suite import MAX_REPEATS
from tokenfloor.spec.values import MAX_TURNS, Name, Names

_ID_FIELDS = ("scenario", "task_id", "id", "conversation_id")
_FULL_REWARD = 1 - 1e-6  # tau-bench's own threshold
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_NAMES: TypeAdapter[list[str]] = TypeAdapter(Names)


@dataclass(frozen=True)
class Recording:
    place: Location
    scenario: str
    repeat: int | None  # None when the file does not say
    turns: list[Turn]
    ending: Ending
    passed: bool | None  # None when it came without a grade
    grade: str  # in words
    usage: Usage | None
    tags: list[str]
    goal: str
    system: str
    model: str
    notices: tuple[str, ...]


def read_recording(export: Export) -> Recording:
    record, place = export.fields, export.place
    translation, turns = _read_messages(export)
    passed, grade = _grade(record, place)
    ending = export.ending or Ending(by="recording", reason="the recording ends here")
    if not turns and passed is None and ending.by == "recording":
        raise InputError(f"{place}: this conversation has no message from the user or the assistant")
    if len(turns) > MAX_TURNS:
        raise InputError(f"{place}: this conversation has more than the limit of {MAX_TURNS:,} turns")
    return Recording(
        place=place,
        scenario=_scenario(record, turns, place),
        repeat=_repeat(record, place),
        turns=turns,
        ending=ending,
        passed=passed,
        grade=grade,
        usage=export.usage or _usage(record, translation),
        tags=_validated(_NAMES, record.get("tags") or [], "tags", place),
        goal=as_text(record.get("goal")),
        system=system_text([{"role": "system", "content": record.get("system")}, *translation.items]),
        model=as_text(record.get("model")),
        notices=export.notices,
    )


def _read_messages(export: Export) -> tuple[Translation, list[Turn]]:
    written, place = export.fields.get("messages"), export.place
    if not isinstance(written, list):
        raise InputError(
            f"{place}: is not a conversation: a list of messages, an object with `messages`, or another kind of "
            "export that docs/how-to/importing.md lists"
        )
    try:
        translation = Translation(written, export.translate)
        messages = translation.read()
    except UnknownPart as problem:
        raise InputError(f"{place}: {problem}") from None
    except RecursionError:
        raise too_deep(place) from None
    for call in (call for message in messages for call in message.tool_calls):
        SizeBudget().spend_on(place, call.arguments)  # refuses what is nested too deeply to be read back
    return translation, _turns(messages)


def _turns(messages: list[Message]) -> list[Turn]:
    """Messages that the user sent in a row are one turn. A greeting that came before them joins the first reply."""
    exchanges: list[tuple[list[str], list[Message]]] = [([], [])]
    answered = False
    for message in messages:
        if message.role != "user":
            exchanges[-1][1].append(message)
            answered = bool(exchanges[-1][0])
            continue
        if answered:
            exchanges.append(([], []))
            answered = False
        marks = [f"[{kind}]" for kind in message.attachments if f"[{kind}]" not in message.text]
        exchanges[-1][0].append("\n\n".join(filter(None, [message.text, *marks])))
    return [
        Turn(number=number, user="\n\n".join(said), scripted=False, messages=tuple(answer))
        for number, (said, answer) in enumerate(exchanges, 1)
        if said or answer
    ]


def _scenario(record: Json, turns: list[Turn], place: Location) -> str:
    for field in _ID_FIELDS:
        if (given := record.get(field)) is not None:
            return str(_validated(_NAME, str(int(given)) if _is_whole(given) else given, field, place))
    # Not its position in the file: two unrelated imports would then pair up.
    return "said-" + hashlib.sha256(json.dumps([turn.user for turn in turns]).encode()).hexdigest()[:12]


def _repeat(record: Json, place: Location) -> int | None:
    for field, first in (("repeat", 1), ("trial", 0)):
        if (given := record.get(field)) is not None:
            if not (_is_whole(given) and 0 <= given - first < MAX_REPEATS):
                raise InputError(f"{place}: `{field}` must be a whole number from {first} to {MAX_REPEATS + first - 1}")
            return int(given) - first + 1
    return None


def _grade(record: Json, place: Location) -> tuple[bool | None, str]:
    if (passed := record.get("passed")) is not None:
        if not isinstance(passed, bool):
            raise InputError(f"{place}: `passed` must be true, false or null, without quotes")
        return passed, f"it was recorded as {'passed' if passed else 'failed'}"
    if (reward := record.get("reward")) is not None:
        if not (isinstance(reward, int | float) and 0 <= reward <= 1 + 1e-6):
            raise InputError(f"{place}: `reward` must be a number from 0 to 1, without quotes")
        return reward >= _FULL_REWARD, f"its recorded reward is {reward:g}"
    return None, ""


def _usage(record: Json, translation: Translation) -> Usage | None:
    """The sum of the replies' usage if each has one, and otherwise what is stated for the whole conversation."""
    replies = ([item for item in items if item.get("role") == "assistant"] for items in translation.by_message)
    each = [usage_of(ai_sdk.usage_in(pieces[-1])) for pieces in replies if pieces]
    return total_usage(each) or usage_of(ai_sdk.usage_in(record))


def _is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def _validated(shape: TypeAdapter[Any], value: object, field: str, place: Location) -> Any:
    try:
        return shape.validate_python(value)
    except ValidationError:
        raise InputError(f"{place}: `{field}` must be text on one line, of 1 to 200 characters") from None
