"""Restores what a Python agent keeps in its process, when a conversation goes on in another one.

Where that is safe, the finished turns are played again with replies from the journal. Where it is not, the
conversation goes on, since most agents keep nothing there, and is errored if it shows signs of having forgotten.
"""

from collections.abc import Awaitable, Callable

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor_workers.jobs.conversation import Conversation

# Fields of the conversation in Redis.
_LOST = "memory_lost"  # why the turns before a break were not played again
_LOST_AFTER = "memory_lost_after"  # the last turn before the first such break
_CARRIED = "carried_history:{}"  # whether a turn's requests held the turn before. Format 1 has none, and no journal.


class ReplayGuard:
    def __init__(self, conversation: Conversation, number: int) -> None:
        agent = conversation.suite.agent
        self._claim, self._number, self._field = conversation.claim, number, f"acted:{number}"
        self._repeatable = agent.has_world or agent.idempotent

    @property
    def deed(self) -> str | None:
        """What the agent's code did, under an earlier holder, that makes this turn unsafe to play again."""
        return self._claim.found.get(self._field)

    def refuse_a_repeat(self) -> None:
        if why := self.deed:
            raise CallFailed(
                f"turn {self._number} was interrupted and may have taken effect, since the agent's code {why}. "
                "It is not played again (`agent.setup` or `agent.idempotent: true` allows that); "
                "run this scenario anew"
            )

    async def may_act(self, why: str) -> None:
        """Awaited before the agent can."""
        if not self._repeatable:
            await self._claim.checkpoint({self._field: why}, [])

    async def did_not_act(self) -> None:
        await self._claim.forget([self._field])


class Memory:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._claim, self._agent = conversation, conversation.claim, conversation.suite.agent
        self._applies = bool(self._agent.python) and not self._agent.has_world  # a world starts from turn 1 anyway
        self._unrestored_turns = 0
        if self._applies:
            self._claim.kept_steps = "agent:"

    async def restore(self, replay: Callable[[Turn], Awaitable[bool]]) -> None:
        """`replay` plays a finished turn again, and says whether it came out as before."""
        turns = self._conversation.turns
        if not self._applies or not turns or turns[-1].broken:
            return
        why = self._why_no_replay(turns)
        for turn in turns:
            if not why and not await replay(turn):
                why = f"turn {turn.number} came out differently when it was played again from the journal"
        if why and not self._conversation.state:  # an agent that uses `state` has been given its memory
            self._unrestored_turns = len(turns)
            await self._keep(_LOST_AFTER, self._claim.found.get(_LOST_AFTER, str(len(turns))))
            await self._keep(
                _LOST,
                f"the conversation was interrupted after turn {len(turns)}, and what the agent kept in its process "
                f"could not be restored, since {why}. Keep it in `state`, or run this scenario anew",
            )

    async def note_turn(self, number: int, carried_history: bool | None) -> None:
        """Raises CallFailed when the first turn after a break lacks the history. None is a turn with no call."""
        if not self._applies:
            return
        before = {self._claim.found.get(_CARRIED.format(n)) for n in range(1, number)}
        never_did = "False" in before and "True" not in before
        if carried_history is False and number - 1 == self._unrestored_turns > 0 and not never_did:
            raise CallFailed(f"turn {number}: the agent has forgotten the earlier turns: {self._claim.found[_LOST]}")
        await self._keep(_CARRIED.format(number), str(carried_history))

    def _why_no_replay(self, turns: list[Turn]) -> str | None:
        for turn in turns:
            if deed := ReplayGuard(self._conversation, turn.number).deed:
                return f"its code {deed}, so its turns are not safe to play again"
        if self._agent.budget:
            return "its calls do not go through the gateway"
        if _CARRIED.format(1) not in self._claim.found:
            return "an earlier release played those turns and kept no journal of them"
        return None

    async def _keep(self, field: str, value: str) -> None:
        await self._claim.checkpoint({field: value}, [])
        self._claim.found[field] = value


def unless_forgotten(conversation: Conversation, outcome: Outcome) -> Outcome:
    """The outcome, with an error in place of a failure that lost memory could explain."""
    lost = conversation.claim.found.get(_LOST)
    if not lost or outcome.status != "failed":
        return outcome
    remembered = int(conversation.claim.found[_LOST_AFTER])
    if any(breach.turn and breach.turn <= remembered for check in outcome.checks for breach in check.breaches):
        return outcome
    problems = (f"it may have failed only by forgetting: {lost}", *outcome.problems)
    return outcome.model_copy(update={"status": "errored", "problems": problems})
