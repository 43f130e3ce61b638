"""Keeps a turn that may have changed something, such as by a refund, from being played a second time."""

from tokenfloor.core.errors import CallFailed
from tokenfloor_workers.jobs.conversation import Conversation


class Once:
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
