"""Watches a process's calls in flight. It says which one a run is waiting for, and gives up on those that are dead.

A connection can hang without being closed, and the key's timeout is ten minutes. But a reasoning model is silent for
minutes too, and a call that is given up may be billed. So it takes evidence, and happens once in a step: the retry gets
the full timeout.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.metering.network import Exchange
from tokenfloor.store.claim import ConversationClaim
from tokenfloor.store.slow_calls import is_first_silence, recent_latencies, show_slow_call

CHECK_SECONDS = 2.0
MIN_SLOW_SECONDS, SLOW_FACTOR = 10.0, 2  # a call is worth a mention after this long, and this many times the slowest
MIN_DEAD_SECONDS, DEAD_FACTOR = 120.0, 10  # likewise, to be given up
MIN_LATENCIES = 3


def dead_after(latencies: Sequence[float], streaming: bool) -> float:
    """Return the seconds of silence that show a call to be dead, given what others of its model and role took."""
    if len(latencies) < MIN_LATENCIES and not streaming:
        return math.inf
    return max(MIN_DEAD_SECONDS, DEAD_FACTOR * max(latencies, default=0))


@dataclass(eq=False)
class _CallInFlight:
    exchange: Exchange
    claim: ConversationClaim
    row: LedgerRow
    step: str
    heard_at: float = field(default_factory=time.monotonic)
    received_bytes: int = 0
    has_full_timeout: bool = False

    def silent_seconds(self) -> float:
        if self.exchange.received_bytes != self.received_bytes:
            self.received_bytes, self.heard_at = self.exchange.received_bytes, time.monotonic()
        return time.monotonic() - self.heard_at


class SlowCallMonitor:
    """Looks at the calls in flight every few seconds. It asks Redis nothing while all are quick."""

    def __init__(self) -> None:
        self._calls: set[_CallInFlight] = set()

    @contextmanager
    def watching(self, exchange: Exchange, claim: ConversationClaim, row: LedgerRow, step: str) -> Iterator[None]:
        self._calls.add(call := _CallInFlight(exchange, claim, row, step))
        try:
            yield
        finally:
            self._calls.remove(call)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            by_run = defaultdict(list)
            for call in self._calls:
                if call.silent_seconds() >= MIN_SLOW_SECONDS:
                    by_run[call.claim.run].append(call)
            for calls in by_run.values():
                await self._check(sorted(calls, key=lambda call: call.heard_at))

    async def _check(self, calls: list[_CallInFlight]) -> None:
        """Check one run's silent calls, of which the first has been silent for longest."""
        run = calls[0].claim.run
        latencies, slow = await recent_latencies(run), []
        for call in calls:
            others, silent = latencies.get((call.row.model, call.row.role), []), call.silent_seconds()
            if call not in self._calls or silent < SLOW_FACTOR * max(others, default=0):
                continue
            if not call.has_full_timeout and silent >= dead_after(others, call.exchange.streamed):
                call.has_full_timeout = True
                if await is_first_silence(call.claim, call.step):
                    call.exchange.give_up(f"given up after {silent:.0f} s of silence{_beside(others)}")
                    continue
            slow.append(_describe(call.row, silent, others))
        if slow:
            await show_slow_call(run, slow[0], 2 * CHECK_SECONDS)


def _describe(row: LedgerRow, silent: float, others: Sequence[float]) -> str:
    return (
        f"waiting for model {row.model!r}, silent for {silent:.0f} s on the {row.role}'s call "
        f"in turn {row.turn} of {row.conversation}{_beside(others)}"
    )


def _beside(others: Sequence[float]) -> str:
    return f" (others took up to {max(others):.1f} s)" if others else ""
