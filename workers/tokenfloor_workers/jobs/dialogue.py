"""The turns of a conversation: the user speaks, the agent answers, and each finished turn is checkpointed."""

from collections import Counter
from collections.abc import Awaitable, Callable

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.dialogue.replies import SAID_NOTHING, is_silent, last_reply
from tokenfloor.dialogue.user import UserWords, ask_user_again, read_user_reply, user_prompt
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.totals import of_replies
from tokenfloor_workers.agents import built_in
from tokenfloor_workers.agents.own import OwnAgent
from tokenfloor_workers.conversation import Answer, Conversation
from tokenfloor_workers.tools import Toolbox


class Dialogue:
    """Plays a conversation's remaining turns. `on_turn` is awaited after each is saved, with whether it is last."""

    def __init__(
        self,
        conversation: Conversation,
        toolbox: Toolbox,
        own: OwnAgent | None,
        on_turn: Callable[[bool], Awaitable[None]],
    ) -> None:
        self._conversation, self._toolbox, self._own, self._on_turn = conversation, toolbox, own, on_turn
        self._scenario, self._claim = conversation.scenario, conversation.claim

    async def play(self) -> Ending:
        ending = self._claim.checkpoint.ending
        while not ending:
            ending = await self._turn(len(self._conversation.turns) + 1)
        return ending

    async def _turn(self, number: int) -> Ending | None:
        words = await self._user_words(number)
        stopped = Ending(by="user", reason=f"the user ended it at turn {number}") if words.stops else None
        if stopped and not words.text:
            await self._claim.save(Checkpoint(ending=stopped), [f"user:{number}"])
            return stopped

        answer, failure, sums = Answer(), None, Counter(turns=1)
        try:
            async with self._toolbox.turn(number):
                if self._own:
                    await self._own.answer(number, words.text, answer, sums)
                else:
                    await built_in.answer(self._conversation, self._toolbox, number, words.text, answer)
            await self._require_answer(number, answer, sums)
        except AgentFailed as error:
            failure = Ending(by="agent_failure", reason=f"turn {number}: {error}")
        turn = Turn(
            number=number,
            user=words.text,
            scripted=number in self._scenario.script,
            messages=tuple(answer.messages),
            agent_seconds=round(answer.seconds, 4),
            broken=failure is not None,
        )
        ending = failure or stopped or self._ending_after(turn)
        finished = Checkpoint(turns={number: turn}, ending=ending)
        finished.update(self._conversation.code_checkpoint(number))
        await self._claim.save(finished, [f"user:{number}", f"agent:{number}"], sums)
        self._conversation.turns.append(turn)
        await self._on_turn(ending is not None)
        return ending

    async def _require_answer(self, number: int, answer: Answer, sums: Counter[str]) -> None:
        # The built-in agent's replies have each been counted and checked as they came.
        if self._own and (reply := last_reply(answer.messages)):
            await self._own.require_complete(number, reply, self._conversation.suite.agent.accept_cut_off)
        if is_silent(answer.messages, self._scenario):
            sums[of_replies("agent", "empty")] = 1
            raise AgentFailed(SAID_NOTHING)

    async def _user_words(self, number: int) -> UserWords:
        conversation, scenario = self._conversation, self._scenario
        if number in scenario.script:
            return UserWords(scenario.script[number], stops=False)
        assert conversation.suite.user, "a suite with unscripted turns and no user is refused when it is loaded"
        prompt = user_prompt(conversation.suite.user, scenario, conversation.turns, conversation.suite.clock)
        may_stop = scenario.max_turns is not None and number > max(scenario.script, default=1)
        for asked in (prompt, ask_user_again(prompt)):
            reply = (await conversation.ask("user", asked, number)).message
            await conversation.require_complete(reply, "user", number)
            words = read_user_reply(reply.text)
            if words.text or (words.stops and may_stop):
                return UserWords(words.text, words.stops and may_stop)
        await self._claim.drop_replies([f"user:{number}"])  # so that `resume` asks again
        raise CallFailed(f"turn {number}: the simulated user said nothing, though it was asked twice", "a silent user")

    def _ending_after(self, turn: Turn) -> Ending | None:
        scenario = self._scenario
        if called := next((call.name for call in turn.tool_calls if call.name in scenario.end_on_tool), None):
            return Ending(by="tool", reason=f"the agent called {called} at turn {turn.number}")
        if turn.number < scenario.last_turn:
            return None
        if scenario.turns or scenario.max_turns:
            return Ending(by="turn_limit", reason=f"turn {turn.number} was the last allowed")
        return Ending(by="script", reason="the script was played to its end")
