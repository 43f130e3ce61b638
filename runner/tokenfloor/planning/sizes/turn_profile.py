"""What an agent does in a turn, whether that was measured or assumed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenfloor.core.transcript import Message, ToolCall, Turn
from tokenfloor.core.usage import ROLES, Role
from tokenfloor.planning.sizes.prompts import Prompts
from tokenfloor.planning.sizes.text import NOTHING, TextSize, messages_bulk

Shares = dict[str, float]


@dataclass(frozen=True)
class TurnProfile:
    """The user's words and the tools' results are left out, since the suite may state them. Tools' errors stay in."""

    calls: float
    output_tokens: float  # of all the calls
    shown: dict[Role, TextSize]  # what the turn adds to each role's later prompts
    within: TextSize  # what the turn's own calls are shown of it, summed over them
    reply: TextSize  # the last message, which none of them is shown
    tool_calls: Shares  # by tool
    tool_results: Shares  # the calls that did not fail
    tool_reads: Shares  # how many times the turn's own calls are shown a result


def habit_of(turn: Turn, output_tokens: float, prompts: Prompts) -> TurnProfile:
    messages = tuple(
        m.model_copy(update={"text": ""}) if m.role == "tool" and not m.is_error else m for m in turn.messages
    )
    bare = turn.model_copy(update={"user": "", "messages": messages})
    calls = later = sum(message.role == "assistant" for message in messages)
    within = messages_bulk([Message(role="user")]) * calls
    tool_calls, tool_results, tool_reads = (defaultdict[str, float](float) for _ in range(3))
    for message in messages:
        later -= message.role == "assistant"
        if later:
            within += messages_bulk([message]) * later
        for call in message.tool_calls:
            tool_calls[call.name] += 1
            if not ((result := turn.result_of(call)) and result.is_error):
                tool_results[call.name] += 1
                tool_reads[call.name] += later
    shown = {role: prompts.shown(role, bare) for role in ROLES}
    return TurnProfile(
        calls, output_tokens, shown, within, messages_bulk(messages[-1:]), tool_calls, tool_results, tool_reads
    )


def blend(habits: Sequence[TurnProfile], weights: Sequence[float] = ()) -> TurnProfile:
    weighted = list(zip(habits, weights or [1 / len(habits)] * len(habits), strict=True))

    def shares(field: str) -> Shares:
        total = defaultdict[str, float](float)
        for habit, weight in weighted:
            for name, count in getattr(habit, field).items():
                total[name] += count * weight
        return dict(total)

    return TurnProfile(
        calls=sum(habit.calls * weight for habit, weight in weighted),
        output_tokens=sum(habit.output_tokens * weight for habit, weight in weighted),
        shown={role: sum((h.shown[role] * weight for h, weight in weighted), NOTHING) for role in ROLES},
        within=sum((habit.within * weight for habit, weight in weighted), NOTHING),
        reply=sum((habit.reply * weight for habit, weight in weighted), NOTHING),
        tool_calls=shares("tool_calls"),
        tool_results=shares("tool_results"),
        tool_reads=shares("tool_reads"),
    )


def assumed_habit(calls: float, output_tokens: float, words: TextSize, prompts: Prompts) -> TurnProfile:
    """Each call writes `words`, and each but the last calls one tool, which has no name."""

    def with_calls(count: int) -> TurnProfile:
        asks = Message(role="assistant", text=" ", tool_calls=(ToolCall(id="", name="", arguments={}),))
        steps = (asks, Message(role="tool", tool_call_id="")) * (count - 1)
        turn = Turn(number=1, user="", scripted=False, messages=(*steps, Message(role="assistant")))
        bare = habit_of(turn, 0, prompts)
        shown = {role: bulk + words * count for role, bulk in bare.shown.items()}
        within = bare.within + words * (count * (count - 1) / 2)
        return replace(bare, output_tokens=output_tokens * count, shown=shown, within=within, reply=bare.reply + words)

    whole = math.floor(calls)
    return blend([with_calls(whole), with_calls(whole + 1)], [whole + 1 - calls, calls - whole])
