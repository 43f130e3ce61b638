"""An OpenAI Agents SDK agent. The items that it returns come back in the next turn's `messages`."""

from agents import Agent, RunConfig, Runner, function_tool


@function_tool
def track(parcel: str) -> str:
    """Find where a parcel is."""
    return "At the depot in Ghent."


agent = Agent(name="parcels", instructions="You answer questions about parcels.", tools=[track])


async def reply(turn):
    result = await Runner.run(agent, turn.messages, run_config=RunConfig(model=turn.model))
    return [item.to_input_item() for item in result.new_items]
