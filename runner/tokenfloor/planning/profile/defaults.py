"""Fills in what a profile leaves out, and says where each of its values came from."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel

from tokenfloor.core.plan import Assumption, Source
from tokenfloor.planning.workload import ZERO
from tokenfloor.spec.profile import Profile, ProfileAgent, ProfileRole, Step
from tokenfloor.spec.profile_file import Loaded

CALL_SECONDS = 2.5
QUERY_TOKENS = Decimal(50)
INSTRUCTION_TOKENS = Decimal(800)

C = TypeVar("C", bound=ProfileRole)

_WHY = {
    "measured_at_turns": "the file's turns",
    "conversation_seconds": f"{CALL_SECONDS} s a call",
    "window": "history grows",
}
_SHOWN_WHEN_EMPTY = ("limits.tokens_per_minute", "context.window")
_SHOWN_WHEN_DEFAULT = ("cached_tokens",)  # other defaults of zero or false say nothing
_NOT_ASSUMED = ("name", "draft", "costs.not_covered")


def settled(profile: Profile) -> Profile:
    agent, turns = profile.roles.agent, profile.measured_at_turns or profile.turns
    seconds = profile.conversation_seconds
    return profile.model_copy(
        update={
            "measured_at_turns": turns,
            "conversation_seconds": CALL_SECONDS * turns * serial_calls(profile) if seconds is None else seconds,
            "roles": profile.roles.model_copy(
                update={role: _split(caller, turns) for role, caller in profile.roles if caller}
                | ({} if agent.steps is None else {"agent": _spelt_out(agent)})
            ),
        }
    )


def serial_calls(profile: Profile) -> float:
    """Those of one turn that the conversation waits for."""
    agent = profile.roles.agent
    own = agent.calls_per_turn if agent.steps is None else 1 + sum(step.calls for step in agent.steps)
    return float(own) + bool(profile.roles.user)


def _split(caller: C, turns: int) -> C:
    if caller.input_tokens is None:
        return caller
    room, instructions, query = (
        caller.input_tokens - caller.stated_parts(),
        caller.instruction_tokens,
        caller.query_tokens,
    )
    if instructions is None:
        fixed = caller.cached_tokens or Decimal(round(caller.input_tokens / 3))
        instructions = min(room, max(ZERO, fixed - getattr(caller, "tool_tokens", ZERO)))
        room -= instructions
    if query is None:
        query = room if turns == 1 else min(room, QUERY_TOKENS)
    return caller.model_copy(update={"instruction_tokens": instructions, "query_tokens": query})


def _spelt_out(agent: ProfileAgent) -> ProfileAgent:
    usual = {"instruction_tokens": INSTRUCTION_TOKENS, "query_tokens": QUERY_TOKENS}
    return agent.model_copy(update={name: value for name, value in usual.items() if getattr(agent, name) is None})


def assumptions(loaded: Loaded) -> Iterator[Assumption]:
    profile, drafted = loaded.profile, loaded.profile.draft.quantities if loaded.profile.draft else {}
    for name, value, is_stated in _leaves("", settled(profile), profile):
        last = name.rpartition(".")[2]
        source: Source
        detail = ""
        if any(f"{name}.".startswith(f"{above}.") for above in loaded.overridden) and is_stated:
            source = "override"
        elif name in drafted and drafted[name].value == value:
            source, detail = ("phrase", phrase) if (phrase := drafted[name].phrase) else ("default", "")
        elif is_stated and name not in loaded.pinned:
            source = "profile"
        elif _default_matters(profile, name, value):
            source, detail = "default", _WHY.get(last, "")
        else:
            continue
        yield Assumption(
            name=name.removeprefix("roles."),
            value=_plain(value),
            source=source,
            detail=detail,
            hypothesis=last == "bounded_decision" and value,
        )


def _default_matters(profile: Profile, name: str, value: Any) -> bool:
    last = name.rpartition(".")[2]
    if last == "summary_tokens":
        return bool(profile.context.summarise_after_tokens)
    if last == "calls_per_turn":
        return profile.roles.agent.steps is None
    if last == "result_tokens" and name.startswith("roles.agent.tools."):
        return name in _results_left_to_tools(profile.roles.agent.steps or [])
    if name == "context.window":
        return not profile.context.policies
    return bool(value) or name in _SHOWN_WHEN_EMPTY or last in _SHOWN_WHEN_DEFAULT


def _results_left_to_tools(steps: list[Step]) -> Iterator[str]:
    for step in steps:
        yield from _results_left_to_tools(step.steps or [])
        if step.tool and step.result_tokens is None:
            yield f"roles.agent.tools.{step.tool}.result_tokens"


def _leaves(name: str, value: Any, written: Any, is_stated: bool = True) -> Iterator[tuple[str, Any, bool]]:
    parts: list[tuple[object, Any, Any, bool]]
    if name in _NOT_ASSUMED:
        return
    if isinstance(value, BaseModel):
        own = ("repeat", "steps") if isinstance(value, Step) and value.steps else type(value).model_fields
        pairs = ((key, getattr(value, key), getattr(written, key)) for key in own)
        parts = [(key, now, was, key in written.model_fields_set and was is not None) for key, now, was in pairs]
    elif isinstance(value, dict | list):
        parts = [
            (key, item, item, True) for key, item in (value.items() if isinstance(value, dict) else enumerate(value, 1))
        ]
    else:
        yield name, value, is_stated
        return
    for key, *part in parts:
        yield from _leaves(f"{name}.{key}" if name else str(key), *part)


def _plain(value: Any) -> int | float | str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | Decimal):
        return int(value) if value == int(value) else float(value)
    return None if value is None else str(value)
