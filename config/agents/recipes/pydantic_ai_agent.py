"""A PydanticAI agent, which keeps its own messages in the turn's `state`."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessagesTypeAdapter as Messages

agent = Agent(instructions="You answer questions about parcels.")


@agent.tool_plain
def track(parcel: str) -> str:
    """Find where a parcel is."""
    return "At the depot in Ghent."


def reply(turn):
    history = Messages.validate_json(turn.state.get("history", "[]"))
    result = agent.run_sync(turn.messages[-1]["content"], model=f"openai:{turn.model}", message_history=history)
    turn.state["history"] = result.all_messages_json().decode()
    return result.output
