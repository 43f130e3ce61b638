"""The sandbox's token bucket: one rate limit of one account."""

from aiolimiter import AsyncLimiter

# Output is charged after the fact and may overdraw the bucket. AsyncLimiter knows no debt, so it is given this much
# more room than the bucket has, and the last of that room counts as below zero.
OVERDRAFT = 10_000_000


class Meter:
    def __init__(self, per_minute: int, burst_seconds: float) -> None:
        self.per_minute = per_minute
        self._per_second = per_minute / 60
        self.capacity = max(1.0, self._per_second * burst_seconds)
        room = self.capacity + OVERDRAFT
        self._limiter = AsyncLimiter(room, room / self._per_second)

    def remaining(self) -> float:
        """Negative when overdrawn. The limiter tells only whether an amount fits, so close in on the most that does."""
        fits, too_much = 0.0, self._limiter.max_rate
        if self._limiter.has_capacity(too_much):
            return self.capacity
        while too_much - fits > 1e-4:
            middle = (fits + too_much) / 2
            if self._limiter.has_capacity(middle):
                fits = middle
            else:
                too_much = middle
        return too_much - OVERDRAFT

    def seconds_until(self, amount: float) -> float:
        return max(0.0, (amount - self.remaining()) / self._per_second)

    async def take(self, amount: int) -> None:
        """Never yields to the event loop, so a check and the take that follows it are one step."""
        if amount:
            await self._limiter.acquire(amount)
