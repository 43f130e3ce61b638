"""The turns of a conversation: the user speaks, the agent answers, and each finished turn is checkpointed."""

from collections import Counter
from collections.abc import Awaitable, Callable

from tokenfloor.core.errors import AgentFailed, CallFailed
from tokenfloor.core.transcript import Ending, Turn
from tokenfloor.dialogue.replies import SAID_NOTHING, is_silent, last_reply
from tokenfloor.dialogue.user import UserWords
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor.store.totals import of_replies
from tokenfloor_workers.agents import built_in
from tokenfloor_workers.agents.own import OwnAgent
from tokenfloor_workers.conversation import Answer, Conversation
from tokenfloor_workers.jobs.user import User
from tokenfloor_workers.tools import Toolbox


class Dialogue:
    """Plays a conversation's remaining turns. `on_turn` is awaited after each is saved, with whether it is last."""

    def __init__(
        self,
        conversation: Conversation,
        toolbox: Toolbox,
        user: User,
        own: OwnAgent | None,
        on_turn: Callable[[bool], Awaitable[None]],
    ) -> None:
        self._conversation, self._toolbox, self._own, self._on_turn = conversation, toolbox, own, on_turn
        self._user, self._scenario, self._claim = user, conversation.scenario, conversation.claim

    async def play(self) -> Ending:
        ending = self._claim.checkpoint.ending
        while not ending:
            ending = await self._turn(len(self._conversation.turns) + 1)
        return ending

    async def _turn(self, number: int) -> Ending | None:
        answer, failure, sums = Answer(), None, Counter(turns=1)
        words: UserWords | None = None
        try:
            async with self._toolbox.turn(number):
                words = await self._user.speak(number)
                if words.text and self._own:
                    await self._own.answer(number, words.text, answer, sums)
                elif words.text:
                    await built_in.answer(self._conversation, self._toolbox, number, words.text, answer)
            if not words.text:
                ending: Ending | None = _stopped(number, words)
                await self._claim.save(Checkpoint(ending=ending), _steps(number))
                return ending
            await self._require_answer(number, answer, sums)
        except AgentFailed as error:
            failure = Ending(by="agent_failure", reason=f"turn {number}: {error}")
        except CallFailed:
            if words and words.text:
                self._conversation.unanswered_turn = self._record(number, words, answer)
            raise
        assert words is not None
        output = self._conversation.host.take_output(self._conversation.id)
        turn = self._record(number, words, answer, broken=failure is not None, output=output)
        ending = failure or (_stopped(number, words) if words.stops else self._ending_after(turn))
        finished = Checkpoint(turns={number: turn}, ending=ending)
        finished.update(self._conversation.code_checkpoint(number))
        await self._claim.save(finished, _steps(number), sums)
        self._conversation.turns.append(turn)
        await self._on_turn(ending is not None)
        return ending

    def _record(self, number: int, words: UserWords, answer: Answer, broken: bool = False, output: str = "") -> Turn:
        return Turn(
            number=number,
            user=words.text,
            scripted=number in self._scenario.script,
            messages=tuple(answer.messages),
            agent_seconds=round(answer.seconds, 4),
            broken=broken,
            output=output,
            before=self._conversation.opening if number == 1 else (),
            user_steps=words.steps,
        )

    async def _require_answer(self, number: int, answer: Answer, sums: Counter[str]) -> None:
        # The built-in agent's replies have each been counted and checked as they came.
        if self._own and (reply := last_reply(answer.messages)):
            await self._own.require_complete(number, reply, self._conversation.suite.agent.accept_cut_off)
        if is_silent(answer.messages, self._scenario):
            sums[of_replies("agent", "empty")] = 1
            raise AgentFailed(SAID_NOTHING)

    def _ending_after(self, turn: Turn) -> Ending | None:
        scenario = self._scenario
        if called := next((call.name for call in turn.tool_calls if call.name in scenario.end_on_tool), None):
            return Ending(by="tool", reason=f"the agent called {called} at turn {turn.number}")
        if turn.number < scenario.last_turn:
            return None
        if scenario.turns or scenario.max_turns:
            return Ending(by="turn_limit", reason=f"turn {turn.number} was the last allowed")
        return Ending(by="script", reason="the script was played to its end")


def _steps(number: int) -> list[str]:
    """The steps whose replies leave the journal once the turn is saved."""
    return [f"user:{number}", f"user_tool:{number}", f"agent:{number}"]


def _stopped(number: int, words: UserWords) -> Ending:
    # With no words there is no turn to hold the user's last calls, and they may explain the end state.
    calls = [] if words.text else [call.name for step in words.steps for call in step.tool_calls]
    after = f", after it called {', '.join(calls)}" if calls else ""
    return Ending(by="user", reason=f"the user ended it at turn {number}{after}")
