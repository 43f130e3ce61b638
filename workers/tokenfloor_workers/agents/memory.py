"""Restores what an own agent keeps in its process, when a conversation goes on in another one.

Where that is safe, the finished turns are played again with replies from the journal. Where it is not, the
conversation goes on, since most agents keep nothing there, and is errored if it shows signs of having forgotten.
"""

from collections.abc import Awaitable, Callable

from tokenfloor.core.errors import CallFailed
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor.spec.roles import Agent
from tokenfloor.store.checkpoint import Checkpoint
from tokenfloor_workers.conversation import Conversation


def keeps_a_process(agent: Agent) -> bool:
    """Whether one process of ours plays all of a conversation's turns, and so can remember them."""
    return bool(agent.python or agent.keep_alive)


class ReplayGuard:
    """Keeps an own agent's turn from being played twice when it may have had side effects."""

    def __init__(self, conversation: Conversation, number: int) -> None:
        agent = conversation.suite.agent
        self._claim, self._number = conversation.claim, number
        self._repeatable = agent.has_setup_or_teardown or agent.idempotent

    def refuse_a_repeat(self) -> None:
        if why := self._claim.checkpoint.side_effects.get(self._number):
            raise CallFailed(
                f"turn {self._number} was interrupted and may have taken effect, since the agent's code {why}. It is "
                "not played again (`agent.setup` or `agent.idempotent: true` allows that); run this scenario in a new "
                "run"
            )

    async def may_act(self, why: str) -> None:
        """Save that the turn may have a side effect. The agent waits for this before it acts."""
        if not self._repeatable:
            await self._claim.save(Checkpoint(side_effects={self._number: why}))

    async def did_not_act(self) -> None:
        await self._claim.forget_side_effect(self._number)


class Memory:
    """Restores an own agent's memory after an interruption, or notes that it was lost."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._claim, self._agent = conversation, conversation.claim, conversation.suite.agent
        self._kept_turns = len(kept.turns) if (kept := conversation.manifest.kept) else 0
        # An agent with a setup starts from turn 1 anyway, and one that goes on from kept turns is said to be stateless.
        self._applies = keeps_a_process(self._agent) and not (self._agent.has_setup_or_teardown or self._kept_turns)
        self._unrestored_turns = 0
        if self._applies:
            self._claim.kept_steps = "agent:"

    async def restore(self, replay: Callable[[Turn], Awaitable[bool]]) -> None:
        """Play the finished turns again, if that is safe. `replay` plays one, and says if it came out as before."""
        turns = self._conversation.turns
        if not self._applies or not turns or turns[-1].broken:
            return
        why = self._why_no_replay(turns)
        for turn in turns:
            if not why and not await replay(turn):
                why = f"turn {turn.number} came out differently when it was played again from the journal"
        if why and not self._conversation.state:  # an agent that uses `state` has been given its memory
            self._unrestored_turns = len(turns)
            lost = (
                f"the conversation was interrupted after turn {len(turns)}, and what the agent kept in its process "
                f"could not be restored, since {why}. Keep it in `state`, or run this scenario in a new run"
            )
            first_lost_after = self._claim.checkpoint.memory_lost_after or len(turns)
            await self._claim.save(Checkpoint(memory_lost=lost, memory_lost_after=first_lost_after))

    def require_stateless(self, number: int, carried_history: bool | None, state: Json) -> None:
        """Raise CallFailed if an agent that goes on from kept turns shows that it needs more than their messages."""
        forgot = carried_history is False and number == self._kept_turns + 1
        if self._kept_turns and (state or forgot):
            sign = "it wrote to `state`" if state else "its requests lack the turn before"
            raise CallFailed(
                f"turn {number}: the agent uses more than its `messages`, since {sign}. What it kept from the earlier "
                "turns cannot be restored, so play the scenario from the start",
                "an agent that is not stateless",
            )

    async def note_turn(self, number: int, carried_history: bool | None) -> None:
        """Save whether a turn's requests held the turn before, which is None if it made no call.

        Raises CallFailed when the first turn after an interruption lacks the history that earlier turns had.
        """
        if not self._applies:
            return
        saved = self._claim.checkpoint
        before = {saved.carried_history.get(n) for n in range(1, number)}
        never_did = False in before and True not in before
        if carried_history is False and number - 1 == self._unrestored_turns > 0 and not never_did:
            raise CallFailed(f"turn {number}: the agent has forgotten the earlier turns: {saved.memory_lost}")
        await self._claim.save(Checkpoint(carried_history={number: carried_history}))

    def _why_no_replay(self, turns: list[Turn]) -> str | None:
        for turn in turns:
            if side_effect := self._claim.checkpoint.side_effects.get(turn.number):
                return f"its code {side_effect}, so its turns are not safe to play again"
        if self._agent.bypasses_gateway:
            return "its calls do not go through the gateway"
        if 1 not in self._claim.checkpoint.carried_history:  # format 1
            return "an earlier release played those turns and kept no journal of them"
        return None


def excuse_lost_memory(conversation: Conversation, outcome: Outcome) -> Outcome:
    """Return the outcome, with an error in place of a failure that lost memory could explain."""
    lost, remembered = conversation.claim.checkpoint.memory_lost, conversation.claim.checkpoint.memory_lost_after or 0
    if not lost or outcome.status != "failed":
        return outcome
    if any(breach.turn and breach.turn <= remembered for check in outcome.checks for breach in check.breaches):
        return outcome
    problems = (f"it may have failed only because it lost its memory: {lost}", *outcome.problems)
    return outcome.model_copy(update={"status": "errored", "problems": problems})
