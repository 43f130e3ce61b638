"""What comes before turn 1: the agent's greeting, and then the scenario's history."""

from functools import partial

from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Message
from tokenfloor.providers.frameworks import Translation
from tokenfloor.spec.suite import Agent, Scenario
from tokenfloor.spec.templates import as_text, column_value, fill_text


def written_opening(agent: Agent, scenario: Scenario) -> list[Json]:
    """Return the messages as Chat Completions writes them. A history that the agent opens has its own greeting."""
    messages = [message.model_dump(exclude_defaults=True) for message in scenario.history]
    for message, stated in zip(messages, scenario.history, strict=True):
        message["content"] = stated.content or (None if stated.tool_calls else "")
        for call, each in zip(message.get("tool_calls", ()), stated.tool_calls, strict=True):
            function = {"name": each.function.name, "arguments": as_text(each.function.arguments)}
            call.update(type="function", function=function)
    if agent.greeting.strip() and not (messages and messages[0]["role"] == "assistant"):
        greeting = fill_text(agent.greeting, partial(column_value, scenario.data))
        messages.insert(0, {"role": "assistant", "content": greeting})
    return messages


def opening_messages(agent: Agent, scenario: Scenario) -> tuple[Message, ...]:
    written = written_opening(agent, scenario)
    return tuple(Translation(written).read()) if written else ()
