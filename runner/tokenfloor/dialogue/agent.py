"""The built-in agent's prompt."""

import sys
from collections.abc import Sequence
from datetime import datetime

from tokenfloor.core.prompt import Prompt, ToolDefinition
from tokenfloor.core.transcript import Message
from tokenfloor.spec.roles import Agent


def agent_prompt(agent: Agent, clock: datetime | None, messages: Sequence[Message], last_turn: bool = False) -> Prompt:
    """Build the prompt. In the `last_turn`, new messages may not be worth caching."""
    last_call = last_turn and not agent.tools
    return Prompt(
        system=with_clock(agent.system, clock),
        messages=tuple(messages),
        max_tokens=agent.max_tokens,
        tools=tuple(ToolDefinition(tool.name, tool.description, tool.parameters) for tool in agent.tools),
        temperature=agent.temperature,
        passing_messages=min(2, len(messages)) if last_call else 0,
        params=agent.params,
    )


def with_clock(system: str, clock: datetime | None) -> str:
    """Add the suite's time to a system prompt. It never ticks, so the prefix stays the same for every call."""
    if clock is None:
        return system
    sentence = f"It is now {clock:%A}, {clock.isoformat(timespec='seconds')}."
    return sys.intern(f"{system}\n\n{sentence}" if system else sentence)  # one copy for all calls in flight
