"""Turns a profile into a workload: fills in its defaults, says where each value came from, and lists its calls."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel

from tokenfloor.core.plan import Assumption, Source
from tokenfloor.core.price import Price
from tokenfloor.core.usage import Role
from tokenfloor.planning.levers import compacted
from tokenfloor.planning.workload import VERDICT, ZERO, AllowanceLimits, CallGroup, ToolUse, Workload
from tokenfloor.spec.config import Key, StatedPrice
from tokenfloor.spec.profile import Profile, ProfileAgent, ProfileContext, ProfileRole, Step
from tokenfloor.spec.profile_file import LoadedProfile
from tokenfloor.vendors import rules_for

SHARED = "the key"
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


def with_defaults(profile: Profile) -> Profile:
    """Fills in the values that a profile leaves out."""
    agent, turns = profile.roles.agent, profile.measured_at_turns or profile.turns
    seconds = profile.conversation_seconds
    return profile.model_copy(
        update={
            "measured_at_turns": turns,
            "conversation_seconds": CALL_SECONDS * turns * serial_calls(profile) if seconds is None else seconds,
            "roles": profile.roles.model_copy(
                update={role: _split(caller, turns) for role, caller in profile.roles if caller}
                | ({} if agent.steps is None else {"agent": _with_default_tokens(agent)})
            ),
        }
    )


def serial_calls(profile: Profile) -> float:
    """How many calls of one turn the conversation waits for."""
    agent = profile.roles.agent
    own = agent.calls_per_turn if agent.steps is None else 1 + sum(step.calls for step in agent.steps)
    return float(own) + bool(profile.roles.user)


def _split(caller: C, turns: int) -> C:
    """Divides a role's stated input tokens into instructions and query."""
    if caller.input_tokens is None:
        return caller
    room, instructions, query = (
        caller.input_tokens - caller.stated_parts(),
        caller.instruction_tokens,
        caller.query_tokens,
    )
    if instructions is None:
        # Not what is cached: a smaller prefix leaves more to the history, so caching could raise a longer run's cost.
        fixed = Decimal(round(caller.input_tokens / 3))
        instructions = min(room, max(ZERO, fixed - getattr(caller, "tool_tokens", ZERO)))
        room -= instructions
    if query is None:
        query = room if turns == 1 else min(room, QUERY_TOKENS)
    return caller.model_copy(update={"instruction_tokens": instructions, "query_tokens": query})


def _with_default_tokens(agent: ProfileAgent) -> ProfileAgent:
    usual = {"instruction_tokens": INSTRUCTION_TOKENS, "query_tokens": QUERY_TOKENS}
    return agent.model_copy(update={name: value for name, value in usual.items() if getattr(agent, name) is None})


def assumptions(loaded: LoadedProfile) -> Iterator[Assumption]:
    """Lists the values that the plan rests on, each with its source."""
    profile, drafted = loaded.profile, loaded.profile.draft.quantities if loaded.profile.draft else {}
    for name, value, is_stated in _leaves("", with_defaults(profile), profile):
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


def profile_workload(loaded: LoadedProfile) -> Workload:
    profile = with_defaults(loaded.profile)
    agent, context, draft = profile.roles.agent, profile.context, profile.draft
    own = [
        AllowanceLimits(_allowance(role, caller), caller.limits)
        for role, caller in profile.roles
        if caller and caller.limits
    ]
    assumed = tuple(assumptions(loaded))
    notices = [f'"{words}" was not understood, so it is not in the plan.' for words in draft.unread] if draft else []
    if any(assumption.hypothesis for assumption in assumed):
        notices.append(
            "This plan assumes that a cheaper model makes the bounded decisions equally well. Nothing here tests that."
        )
    unreviewed = draft and not draft.reviewed
    workload = Workload(
        name=profile.name,
        basis="draft" if unreviewed else "profile",
        guessed=("agent",) if unreviewed else (),
        scenarios=profile.scenarios,
        repeats=profile.repeats,
        conversations=int(_conversations(profile)),
        groups=(*_user(profile), *(_agent(profile) if agent.steps is None else _steps(profile)), *_judge(profile)),
        tools=tuple(_tools(profile)),
        allowances=(AllowanceLimits(SHARED, profile.limits), *own),
        context_held=bool(context.policies),
        workers=profile.workers,
        assumptions=assumed,
        notices=tuple(notices),
    )
    if context.summarise_after_tokens:
        return compacted(workload, context.summarise_after_tokens, context.summary_tokens)
    return workload


def _conversations(profile: Profile) -> Decimal:
    return Decimal(profile.scenarios * profile.arms * profile.repeats)


def _allowance(role: str, caller: ProfileRole) -> str:
    return f"the {role}'s key" if caller.limits else SHARED


def _price(stated: StatedPrice | None) -> Price | None:
    return Price(**dict(stated)) if stated else None


def _first_call(profile: Profile, role: Role, caller: ProfileRole) -> CallGroup:
    """A role's first call in each conversation, which has no history."""
    return CallGroup(
        role=role,
        turn=1,
        conversations=_conversations(profile),
        calls=_conversations(profile),
        model=role,
        price=_price(caller.price),
        allowances=(_allowance(role, caller),),
        rules=rules_for(Key.model_construct(provider=profile.provider), caller.model or ""),
        query_tokens=caller.query_tokens or ZERO,
        instruction_tokens=caller.instruction_tokens or ZERO,
        tool_tokens=getattr(caller, "tool_tokens", ZERO),
        output_tokens=caller.output_tokens,
        max_tokens=caller.max_tokens,
        seconds=(profile.conversation_seconds or 0) / (profile.measured_at_turns or 1) / serial_calls(profile),
        serial=role != "judge",
    )


def _history(profile: Profile, caller: ProfileRole, turns_before: Decimal | int) -> Decimal:
    """The tokens of history at a turn. It grows evenly from zero, with the stated mean over the measured turns."""
    mean, measured = caller.input_tokens - caller.stated_parts(), profile.measured_at_turns or 1
    if profile.context.flat:
        return mean
    if measured == 1:  # which shows no growth: each turn leaves its words and its replies
        replies = caller.output_tokens * getattr(caller, "calls_per_turn", 1)
        return mean + turns_before * ((caller.query_tokens or ZERO) + replies)
    return 2 * mean * turns_before / (measured - 1)


def _at(first: CallGroup, caller: ProfileRole, turn: int, history: Decimal) -> CallGroup:
    """The first call, moved to a later turn. Beyond the prefix, a constant share of the prompt is cached."""
    read = min(caller.cached_tokens, first.prefix_tokens)
    if beyond := caller.cached_tokens - read:
        read += (history + first.query_tokens) * beyond / (caller.input_tokens - first.prefix_tokens)
    return replace(first, turn=turn, history_tokens=history, cache_read_tokens=read)


def _agent(profile: Profile) -> Iterator[CallGroup]:
    agent, context = profile.roles.agent, profile.context
    first = _first_call(profile, "agent", agent)
    first = replace(first, calls=first.calls * agent.calls_per_turn)
    for turn in range(1, profile.turns + 1):
        history = _history(profile, agent, min(turn, context.window or turn) - 1)
        yield _at(first, agent, turn, _windowed(context, history))


def _user(profile: Profile) -> Iterator[CallGroup]:
    if user := profile.roles.user:
        first = _first_call(profile, "user", user)
        for turn in range(1, profile.turns + 1):
            yield _at(first, user, turn, _history(profile, user, turn - 1))


def _judge(profile: Profile) -> Iterator[CallGroup]:
    """The judge's calls. All have the mean size, which follows the conversation's length."""
    if judge := profile.roles.judge:
        history = _history(profile, judge, Decimal(profile.turns - 1) / 2)
        mean = _at(_first_call(profile, "judge", judge), judge, profile.turns, history)
        if judge.per_turn:
            yield from (replace(mean, turn=turn) for turn in range(judge.from_turn, profile.turns + 1))
        yield replace(mean, step=VERDICT)


def _windowed(context: ProfileContext, history: Decimal) -> Decimal:
    return min(history, Decimal(context.window_tokens or history))


def _in_order(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        for _ in range(step.repeat):
            yield from _in_order(step.steps) if step.steps else (step,)


def _steps(profile: Profile) -> Iterator[CallGroup]:
    agent, context = profile.roles.agent, profile.context
    definitions = sum((tool.definition_tokens for tool in agent.tools.values()), ZERO)
    first = replace(_first_call(profile, "agent", agent), tool_tokens=definitions)
    steps, cheaper = list(_in_order(agent.steps or ())), _price(agent.cheaper_price)

    def left_by(step: Step) -> Decimal:
        usual = agent.tools[step.tool].result_tokens if step.tool else ZERO
        return step.output_tokens + (usual if step.result_tokens is None else step.result_tokens)

    def call(turn: int, name: str, history: Decimal, output: Decimal) -> CallGroup:
        group = replace(first, turn=turn, step=name, history_tokens=_windowed(context, history), output_tokens=output)
        return replace(group, cache_read_tokens=min(agent.cached_tokens, group.prefix_tokens + group.history_tokens))

    whole_turn = first.query_tokens + sum(map(left_by, steps)) + agent.output_tokens
    for turn in range(1, profile.turns + 1):
        history = whole_turn * (min(turn, context.window or turn) - 1)
        for step in steps:
            own = call(turn, step.tool or "think", history, step.output_tokens)
            # Another model has a cache of its own.
            yield replace(own, model="cheaper", price=cheaper, cache_read_tokens=ZERO) if step.bounded_decision else own
            if step.fallback:
                yield replace(own, step=f"{own.step} again")
            history += left_by(step)
        yield call(turn, "answer", history, agent.output_tokens)


def _tools(profile: Profile) -> Iterator[ToolUse]:
    agent, conversations = profile.roles.agent, _conversations(profile)
    turns = conversations * profile.turns
    if agent.tool_fees_per_turn_usd:
        yield ToolUse(name="tools", conversations=conversations, calls=turns, fee_usd=agent.tool_fees_per_turn_usd)
    for name, count in Counter(step.tool for step in _in_order(agent.steps or ()) if step.tool).items():
        tool = agent.tools[name]
        yield ToolUse(
            name=name, conversations=conversations, calls=turns * count, fee_usd=tool.fee_usd, seconds=tool.seconds
        )
