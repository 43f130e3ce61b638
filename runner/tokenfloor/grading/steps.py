"""A conversation's tool calls, each with its result."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from tokenfloor.core.transcript import Message, ToolCall, Turn


class Step(NamedTuple):
    turn: int
    call: ToolCall
    result: Message | None


def steps_in(turns: Sequence[Turn]) -> list[Step]:
    """Some models use an id again, so a call takes the next result with its id."""
    steps: list[Step] = []
    for turn in turns:
        waiting: dict[str | None, deque[int]] = defaultdict(deque)
        for message in turn.messages:
            if message.tool_calls:
                waiting.clear()
            for call in message.tool_calls:
                waiting[call.id].append(len(steps))
                steps.append(Step(turn.number, call, None))
            if message.role == "tool" and waiting[message.tool_call_id]:
                index = waiting[message.tool_call_id].popleft()
                steps[index] = steps[index]._replace(result=message)
    return steps
