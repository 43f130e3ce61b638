"""A refunds clerk on the OpenAI Agents SDK. Its client is built once, from OPENAI_BASE_URL and OPENAI_API_KEY."""

from agents import Agent, OpenAIChatCompletionsModel, RunContextWrapper, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from shop import query

set_tracing_disabled(True)  # traces go straight to OpenAI, and need a real key
client = AsyncOpenAI()


@function_tool
def find_order(run: RunContextWrapper[str], order_id: str) -> str:
    """Look up an order's price and age."""
    rows = query(run.context, "SELECT euros, days_old FROM orders WHERE id = ?", order_id)
    return "{} euros, {} days old".format(*rows[0]) if rows else "There is no such order."


@function_tool
def refund(run: RunContextWrapper[str], order_id: str) -> str:
    """Refund an order in full."""
    query(run.context, "INSERT INTO refunds VALUES (?)", order_id)
    return "Refunded."


async def reply(turn):
    clerk = Agent(
        name="clerk",
        instructions="You handle a shop's refunds. Look the order up, and refund it only if it is under 30 days old.",
        model=OpenAIChatCompletionsModel(turn.model, client),
        tools=[find_order, refund],
    )
    items = [*turn.state.get("items", []), turn.messages[-1]]
    result = await Runner.run(clerk, items, context=turn.conversation_id)
    turn.state["items"] = result.to_input_list()
    return result.final_output
