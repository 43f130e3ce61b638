"""A run's progress is counted in turns. A recorded conversation's are counted off as its graders' calls are made."""

from tokenfloor.store.claim import ConversationClaim


class GradingProgress:
    def __init__(self, claim: ConversationClaim, turns: int, calls: int) -> None:
        self._claim, self._turns, self._calls, self._made = claim, turns, max(1, calls), 0
        self.counted = sum(field.startswith("graded:") for field in claim.found)

    async def call_made(self) -> None:
        self._made += 1
        while self.counted < min(self._turns, round(self._turns * self._made / self._calls)):
            self.counted += 1
            await self._claim.checkpoint({f"graded:{self.counted}": ""}, [], {"turns": 1})
