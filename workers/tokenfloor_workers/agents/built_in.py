"""The agent that a suite spells out: a system prompt, a model, tools and a context policy."""

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.dialogue.context import Recap, shown, step_prompt, summary_prompts, turns_to_summarise
from tokenfloor.dialogue.replies import cap_remedy, is_incomplete, why_incomplete
from tokenfloor_workers.agents.answer import Answer
from tokenfloor_workers.jobs.conversation import Conversation


async def answer(conversation: Conversation, number: int, words: str, into: Answer) -> None:
    agent, clock = conversation.suite.agent, conversation.suite.clock
    before = shown(agent.context, conversation.turns, await _recap(conversation, number, into), words)
    for _ in range(agent.max_steps):
        prompt = step_prompt(agent, clock, before + into.messages, number, conversation.scenario.last_turn)
        reply = await conversation.ask("agent", prompt, number)
        await conversation.require_whole(reply.message, "agent", number)  # before any of its tools is called
        into.messages += [*reply.hosted, reply.message]
        into.seconds += reply.seconds
        if not reply.message.tool_calls:
            return
        for call in reply.message.tool_calls:
            result, seconds = await conversation.toolbox.result_of(call)
            into.messages.append(result)
            into.seconds += seconds
    raise AgentFailed(f"the agent was still calling tools after {agent.max_steps} steps (agent.max_steps)")


async def _recap(conversation: Conversation, number: int, into: Answer) -> Recap:
    """The summary that this turn starts from. If the turn is played again, the journal has its call."""
    context, claim = conversation.suite.agent.context, conversation.claim
    if context.summarise_after_tokens is None:
        return Recap()
    earlier = (claim.found.get(f"recap:{turn}") for turn in range(number - 1, 0, -1))
    recap = Recap.model_validate_json(next(filter(None, earlier), "{}"))
    if through := turns_to_summarise(context, conversation.turns, recap):
        recap = Recap(text=await _summary(conversation, number, through, recap, into), through_turn=through)
        keep = {f"recap:{number}": recap.compact_json()}
        await claim.checkpoint(keep, [])
        claim.found.update(keep)
    return recap


async def _summary(conversation: Conversation, number: int, through: int, recap: Recap, into: Answer) -> str:
    agent, step = conversation.suite.agent, f"summary:{number}"
    purpose = conversation.purpose("agent", number, step)
    for prompt in summary_prompts(agent, conversation.suite.clock, conversation.turns[:through], recap):
        try:
            reply = await conversation.client.ask(agent.context.model or agent.model, prompt, purpose)
        except CallFailed as error:
            raise CallFailed(f"turn {number}, the call for a summary: {error}", error.cause) from None
        into.seconds += reply.seconds
        if is_incomplete(reply.message):  # the agent would go on without what the summary had yet to say
            await conversation.client.forget_last_reply(step)
            why = why_incomplete(
                reply.message, "the summary of the earlier turns", cap_remedy("agent", agent.max_tokens)
            )
            raise CallFailed(f"turn {number}: {why}", "an incomplete summary")
        if reply.message.text.strip() and not reply.message.tool_calls:
            return reply.message.text.strip()
    await conversation.claim.checkpoint({}, [step])  # so that `resume` asks again
    raise CallFailed(f"turn {number}: the model wrote no summary of the earlier turns", "an incomplete summary")
