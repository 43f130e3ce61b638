"""The agent that a suite spells out: a system prompt, a model, and tools with stated results."""

import json

from tokenfloor.core.errors import AgentFailed
from tokenfloor.core.transcript import Message, ToolCall, history
from tokenfloor.dialogue.agent import agent_prompt
from tokenfloor.spec.suite import Agent
from tokenfloor_workers.agents.answer import Answer
from tokenfloor_workers.jobs.conversation import Conversation


async def answer(conversation: Conversation, number: int, words: str, into: Answer) -> None:
    agent, clock = conversation.suite.agent, conversation.suite.clock
    before = [*history(conversation.turns), Message(role="user", text=words)]
    for _ in range(agent.max_steps):
        prompt = agent_prompt(agent, clock, before + into.messages, number == conversation.scenario.last_turn)
        reply = await conversation.ask("agent", prompt, number)
        into.messages.append(reply.message)
        into.seconds += reply.seconds
        if not reply.message.tool_calls:
            return
        into.messages += [_result_of(agent, call) for call in reply.message.tool_calls]
    raise AgentFailed(f"the agent was still calling tools after {agent.max_steps} steps (agent.max_steps)")


def _result_of(agent: Agent, call: ToolCall) -> Message:
    tool = next((tool for tool in agent.tools if tool.name == call.name), None)
    if tool is None:
        error: str | None = f"There is no tool named {call.name}."
    else:
        error = "The arguments are not a JSON object." if call.arguments is None else tool.error
    if tool is None or error:
        return Message(role="tool", tool_call_id=call.id, text=error or "", is_error=True)
    text = tool.result if isinstance(tool.result, str) else json.dumps(tool.result, ensure_ascii=False)
    return Message(role="tool", tool_call_id=call.id, text=text)
