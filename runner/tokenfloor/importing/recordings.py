"""One recorded conversation: what was said, whose it is, and how it was graded, if it was."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.core.usage import Usage
from tokenfloor.importing.messages import read_turns, system_prompt
from tokenfloor.importing.records import is_message
from tokenfloor.providers.documents import as_object, as_text
from tokenfloor.providers.usage import read_usage
from tokenfloor.spec.documents import Place
from tokenfloor.spec.suite import MAX_REPEATS
from tokenfloor.spec.values import MAX_TURNS, Name, Names

_ID_FIELDS = ("scenario", "task_id", "id", "conversation_id")
_FULL_REWARD = 1 - 1e-6  # tau-bench's own line
_TAU_STOP = "###STOP###"
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_NAMES: TypeAdapter[list[str]] = TypeAdapter(Names)


@dataclass(frozen=True)
class Recording:
    place: Place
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


def read_recording(value: Any, place: Place) -> Recording:
    record = {"messages": value} if isinstance(value, list) else as_object(value)
    written = record.get("messages", record.get("traj"))
    if is_message(record):
        raise InputError(f"{place}: is a single message; put each conversation's messages in a list")
    if not isinstance(written, list):
        raise InputError(f"{place}: is not a conversation: a list of messages, or an object with `messages` or `traj`")
    turns = read_turns(written, place)
    passed, grade = _grade(record, place)
    if not turns and passed is None:
        raise InputError(f"{place}: this conversation has no message from the user or the assistant")
    if len(turns) > MAX_TURNS:
        raise InputError(f"{place}: this conversation has more than the limit of {MAX_TURNS:,} turns")
    recording = Recording(
        place=place,
        scenario=_scenario(record, turns, place),
        repeat=_repeat(record, place),
        turns=turns,
        ending=Ending(by="recording", reason="the recording ends here"),
        passed=passed,
        grade=grade,
        usage=_usage(record, written),
        tags=_named(_NAMES, record.get("tags") or [], "tags", place),
        goal=as_text(record.get("goal")),
        system=system_prompt(record, written),
        model=as_text(record.get("model")),
    )
    return _from_tau_bench(recording, as_object(record.get("info"))) if "traj" in record else recording


def _from_tau_bench(recording: Recording, info: Json) -> Recording:
    turns, ending = [_with_errors_marked(turn) for turn in recording.turns], recording.ending
    if len(turns) > 1 and not turns[-1].messages and _TAU_STOP in turns[-1].user:  # the agent never sees this one
        ending = Ending(by="user", reason=f"the user's last words: {turns.pop().user}")
    if error := as_text(info.get("error")):
        ending = Ending(by="agent_failure", reason=error)
    return replace(recording, turns=turns, ending=ending, goal=as_text(as_object(info.get("task")).get("instruction")))


def _with_errors_marked(turn: Turn) -> Turn:
    """tau-bench's tools say so in their first word."""
    messages = tuple(
        m.model_copy(update={"is_error": True}) if m.role == "tool" and m.text.startswith("Error:") else m
        for m in turn.messages
    )
    return turn.model_copy(update={"messages": messages})


def _scenario(record: Json, turns: list[Turn], place: Place) -> str:
    for field in _ID_FIELDS:
        if (given := record.get(field)) is not None:
            return str(_named(_NAME, str(int(given)) if _is_whole(given) else given, field, place))
    # Not its position in the file: two unrelated imports would then pair up.
    return "said-" + hashlib.sha256(json.dumps([turn.user for turn in turns]).encode()).hexdigest()[:12]


def _repeat(record: Json, place: Place) -> int | None:
    for field, first in (("repeat", 1), ("trial", 0)):
        if (given := record.get(field)) is not None:
            if not (_is_whole(given) and 0 <= given - first < MAX_REPEATS):
                raise InputError(f"{place}: `{field}` must be a whole number from {first} to {MAX_REPEATS + first - 1}")
            return int(given) - first + 1
    return None


def _grade(record: Json, place: Place) -> tuple[bool | None, str]:
    if (passed := record.get("passed")) is not None:
        if not isinstance(passed, bool):
            raise InputError(f"{place}: `passed` must be true, false or null, without quotes")
        return passed, f"it was recorded as {'passed' if passed else 'failed'}"
    if (reward := record.get("reward")) is not None:
        if not (isinstance(reward, int | float) and 0 <= reward <= 1 + 1e-6):
            raise InputError(f"{place}: `reward` must be a number from 0 to 1, without quotes")
        return reward >= _FULL_REWARD, f"its recorded reward is {reward:g}"
    return None, ""


def _usage(record: Json, written: list[Json]) -> Usage | None:
    """Of the whole conversation. A sum that lacks one reply is unknown, not smaller."""
    each = [_usage_in(message) for message in written if message["role"] == "assistant"]
    return sum(filter(None, each), Usage()) if each and all(each) else _usage_in(record)


def _usage_in(holder: Json) -> Usage | None:
    counts = as_object(holder.get("usage"))
    if "input_tokens_details" in counts:  # its `input_tokens` includes the cached ones, and Messages' does not
        return read_usage("responses", holder)
    return read_usage("chat" if "prompt_tokens" in counts else "messages", holder)


def _is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def _named(shape: TypeAdapter[Any], value: object, field: str, place: Place) -> Any:
    try:
        return shape.validate_python(value)
    except ValidationError:
        raise InputError(f"{place}: `{field}` must be text on one line, of 1 to 200 characters") from None
