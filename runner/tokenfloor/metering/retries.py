"""The retry policy: when a failed attempt is tried again, after how long, and when the call gives up."""

import random

from tokenfloor.core.errors import CallFailed
from tokenfloor.ratelimit.ticket import KeyUnusable, PoolHealth

MAX_FAULTS = 8
MAX_TIMEOUTS = 3  # fewer, since each may have been billed
MAX_RATE_LIMITED = 8  # 429s for one call while others are answered: then it is this call that cannot fit
MAX_OUTAGE_SECONDS = 15 * 60
MAX_BACKOFF_SECONDS = 8


class Retries:
    """Counts one call's failures. An outage that pauses everyone is not held against it."""

    def __init__(self) -> None:
        self._faults = self._timeouts = self._renewals = 0
        self._rate_limited = self._rate_limited_alone = 0  # all 429s, and those while other calls were answered

    @property
    def holds_up_others(self) -> bool:
        return self._rate_limited >= 2

    def may_renew_token(self) -> bool:
        self._renewals += 1
        return self._renewals == 1

    def after_rate_limit(self, health: PoolHealth, reason: str) -> None:
        """Count a 429. Raises when the call should give up."""
        _give_up_after_long_outage(health, reason)
        self._rate_limited += 1
        self._rate_limited_alone += health.first_refusal
        if self._rate_limited_alone >= MAX_RATE_LIMITED:
            raise CallFailed(f"refused {self._rate_limited_alone} times while other calls were answered: {reason}")

    def after_fault(self, health: PoolHealth, reason: str, timed_out: bool, reached: bool) -> float:
        """Count a 5xx or a lost request, and return the seconds to back off. Raises when the call should give up."""
        _give_up_after_long_outage(health, reason)
        self._timeouts += timed_out
        self._faults += not health.outage
        spent = self._faults >= MAX_FAULTS or self._timeouts >= MAX_TIMEOUTS
        if not reached and not health.ever_answered and (health.outage or self._faults >= 4):
            raise KeyUnusable(f"its base_url cannot be reached: {reason}")
        if spent:
            raise CallFailed(f"no reply after {max(self._faults, self._timeouts)} attempts: {reason}")
        return min(MAX_BACKOFF_SECONDS, 0.05 * 2.0**self._faults) * random.uniform(0.5, 1)


def _give_up_after_long_outage(health: PoolHealth, reason: str) -> None:
    if health.troubled_seconds > MAX_OUTAGE_SECONDS:
        raise KeyUnusable(f"no call has been answered for {health.troubled_seconds / 60:.0f} minutes: {reason}")
