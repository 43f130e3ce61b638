"""A LangGraph agent whose checkpointer holds the history, so that it is given only the latest words."""

import functools

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver


def track(parcel: str) -> str:
    """Find where a parcel is."""
    return "At the depot in Ghent."


@functools.cache
def graph(model):
    prompt = "You answer questions about parcels."
    return create_agent(ChatOpenAI(model=model), [track], system_prompt=prompt, checkpointer=InMemorySaver())


def reply(turn):
    thread = {"configurable": {"thread_id": turn.conversation_id}}
    return graph(turn.model).invoke({"messages": turn.messages[-1:]}, thread)["messages"][-1].text
