"""The built-in agent, which a suite describes with a system prompt, a model, tools and a context policy."""

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.dialogue.agent import Recap, shown, step_prompt, summary_prompts, turns_to_summarise
from tokenfloor.dialogue.replies import cap_remedy, is_incomplete, kind_of_incomplete, why_incomplete
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor_workers.conversation import Answer, Conversation
from tokenfloor_workers.tools import Toolbox


async def answer(conversation: Conversation, toolbox: Toolbox, number: int, words: str, into: Answer) -> None:
    """Answer the user's words in turn `number`: call the model and its tools until it asks for no more."""
    agent, clock = conversation.suite.agent, conversation.suite.clock
    before = shown(agent.context, conversation.turns, await _recap(conversation, number, into), words)
    if number == 1:  # later turns find it in the first
        before = [*conversation.opening, *before]
    for _ in range(agent.max_steps):
        prompt = step_prompt(agent, clock, before + into.messages, number, conversation.scenario.last_turn)
        reply = await conversation.ask("agent", prompt, number)
        await conversation.require_complete(reply.message, "agent", number)  # before any of its tools is called
        into.messages += [*reply.hosted, reply.message]
        into.seconds += reply.seconds
        if not reply.message.tool_calls:
            return
        for call in reply.message.tool_calls:
            result, seconds = await toolbox.result_of(call)
            into.messages.append(result)
            into.seconds += seconds
    raise AgentFailed(f"the agent was still calling tools after {agent.max_steps} steps (agent.max_steps)")


async def _recap(conversation: Conversation, number: int, into: Answer) -> Recap:
    """Return the summary that this turn starts from, and write a new one if the history has grown too long."""
    context, claim = conversation.suite.agent.context, conversation.claim
    if context.summarise_after_tokens is None:
        return Recap()
    earlier = (claim.checkpoint.summaries.get(turn) for turn in range(number - 1, 0, -1))
    recap = Recap.model_validate(next(filter(None, earlier), {}))
    if through := turns_to_summarise(context, conversation.turns, recap):
        recap = Recap(text=await _summary(conversation, number, through, recap, into), through_turn=through)
        await claim.save(Checkpoint(summaries={number: recap.model_dump()}))
    return recap


async def _summary(conversation: Conversation, number: int, through: int, recap: Recap, into: Answer) -> str:
    agent, step = conversation.suite.agent, f"summary:{number}"
    purpose = conversation.purpose("agent", number, step)
    for prompt in summary_prompts(agent, conversation.suite.clock, conversation.turns[:through], recap):
        try:
            reply = await conversation.client.ask(agent.context.model or agent.model, prompt, purpose)
        except CallFailed as error:
            raise CallFailed(f"turn {number}, the call for a summary: {error}", error.cause, error.kind) from None
        into.seconds += reply.seconds
        if is_incomplete(reply.message):  # the agent would go on without what the summary had yet to say
            await conversation.client.forget_last_reply(step)
            why = why_incomplete(
                reply.message, "the summary of the earlier turns", cap_remedy("agent", agent.max_tokens)
            )
            raise CallFailed(f"turn {number}: {why}", "an incomplete summary", kind_of_incomplete(reply.message))
        if reply.message.text.strip() and not reply.message.tool_calls:
            return reply.message.text.strip()
    await conversation.claim.drop_replies([step])  # so that `resume` asks again
    raise CallFailed(f"turn {number}: the model wrote no summary of the earlier turns", "an incomplete summary")
