"""The built-in agent's prompt, and how much of the conversation it is shown: each turn whole or not at all."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from tokenfloor.core.prompt import Prompt, ToolDefinition
from tokenfloor.core.record import Record
from tokenfloor.core.tokens import estimate_tokens
from tokenfloor.core.transcript import Message, Turn, history
from tokenfloor.spec.roles import Agent, Context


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
    return _with_sentence(system, f"It is now {clock:%A}, {clock.isoformat(timespec='seconds')}.")


@lru_cache(maxsize=16)
def _with_sentence(system: str, sentence: str) -> str:
    return sys.intern(f"{system}\n\n{sentence}" if system else sentence)  # one copy for all calls in flight


_ASK = (
    "Pause the conversation. Write a summary of it so far, which you will be given in its place. Keep what the user "
    "wants, each limit and preference that they stated, what has been done and what is still open, with exact names, "
    "numbers and references. Call no tool, and write the summary alone."
)


class Recap(Record):
    """A summary that replaces the first turns."""

    text: str = ""
    through_turn: int = 0


def shown(context: Context, turns: Sequence[Turn], recap: Recap, words: str) -> list[Message]:
    """Return the messages that the agent sees in the turn after `turns`, in which the user says `words`."""
    first = max(0, len(turns) + 1 - context.window) if context.window else recap.through_turn
    return _after_recap(recap, [*history(turns[first:]), Message(role="user", text=words)])


def turns_to_summarise(context: Context, turns: Sequence[Turn], recap: Recap) -> int | None:
    """The last turn that a new summary should cover, if one is due before the turn after `turns`."""
    through = len(turns) - context.keep_turns
    if context.summarise_after_tokens is None or through <= recap.through_turn:
        return None
    lines = _lines(_after_recap(recap, history(turns[recap.through_turn :])))
    tokens = estimate_tokens(sum(len(line.encode()) for line in lines))
    return through if tokens > context.summarise_after_tokens else None


def summary_prompts(agent: Agent, clock: datetime | None, turns: Sequence[Turn], recap: Recap) -> tuple[Prompt, ...]:
    """Ways to ask for a summary of `turns`, to be tried in order.

    The first starts as the agent's own calls do, so that it reads their cache. The last has no tools: it is for a
    model that answered by calling one, and for a model other than the agent's.
    """
    ask = f"{_ASK}\n\n{agent.context.instructions}".strip()
    messages = _after_recap(recap, history(turns[recap.through_turn :]))
    written_out = Message(role="user", text="\n".join([*_lines(messages), "", ask]))
    plain = Prompt(system="", messages=(written_out,), max_tokens=agent.max_tokens, passing_messages=1)
    if agent.context.model not in (None, agent.model):
        return (plain,)
    cached = agent_prompt(agent, clock, [*messages, Message(role="user", text=ask)])
    return replace(cached, passing_messages=1), plain


def step_prompt(agent: Agent, clock: datetime | None, messages: Sequence[Message], number: int, last: int) -> Prompt:
    """The agent's prompt in turn `number`. Once a window is full, the next turn starts with other messages."""
    prompt = agent_prompt(agent, clock, messages, number == last)
    window_moves = agent.context.window is not None and number >= agent.context.window
    return replace(prompt, passing_messages=len(messages)) if window_moves and not agent.tools else prompt


def _after_recap(recap: Recap, messages: list[Message]) -> list[Message]:
    """Put the summary in the first message. The system prompt stays as it is, since all conversations cache it."""
    if not recap.text:
        return messages
    first, *rest = messages
    text = f"<summary_of_earlier_turns>\n{recap.text}\n</summary_of_earlier_turns>\n\n{first.text}"
    return [Message(role="user", text=text), *rest]


def _lines(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        if message.text:
            yield f"{message.role}: {message.text}"
        for call in message.tool_calls:
            arguments = call.raw_arguments or json.dumps(call.arguments, ensure_ascii=False)
            yield f"{message.role} calls {call.name}: {arguments}"
