"""The built-in agent's prompt."""

from collections.abc import Sequence
from datetime import datetime

from tokenfloor.core.prompt import Prompt, ToolDefinition
from tokenfloor.core.transcript import Message
from tokenfloor.dialogue.clock import with_clock
from tokenfloor.spec.suite import Agent


def agent_prompt(agent: Agent, clock: datetime | None, messages: Sequence[Message], last_turn: bool = False) -> Prompt:
    """`last_turn` says that no turn follows this one, so that its new messages may not be worth caching."""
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
