"""When a failed attempt is tried again, and when it is not."""

import random

from tokenfloor.core.errors import CallFailed
from tokenfloor.ratelimit.ticket import KeyUnusable, PoolHealth

MAX_FAULTS = 8
MAX_TIMEOUTS = 3  # fewer, since each may have been billed
MAX_REFUSALS = 8  # of one call, while others are answered: then it is this call that cannot fit
LONGEST_TROUBLE_SECONDS = 15 * 60
LONGEST_BACKOFF_SECONDS = 8


class Retries:
    """One call's count. Trouble that pauses everyone is not held against it."""

    def __init__(self) -> None:
        self._faults = self._timeouts = self._refusals = self._all_refusals = self._renewals = 0

    @property
    def holds_up_others(self) -> bool:
        return self._all_refusals >= 2

    def may_renew_token(self) -> bool:
        self._renewals += 1
        return self._renewals == 1

    def after_refusal(self, standing: PoolHealth, reason: str) -> None:
        _give_up_on_long_trouble(standing, reason)
        self._all_refusals += 1
        self._refusals += standing.first_refusal
        if self._refusals >= MAX_REFUSALS:
            raise CallFailed(f"refused {self._refusals} times while other calls were answered: {reason}")

    def after_fault(self, standing: PoolHealth, reason: str, timed_out: bool, reached: bool) -> float:
        """The seconds to back off for."""
        _give_up_on_long_trouble(standing, reason)
        self._timeouts += timed_out
        self._faults += not standing.outage
        spent = self._faults >= MAX_FAULTS or self._timeouts >= MAX_TIMEOUTS
        if not reached and not standing.ever_answered and (standing.outage or self._faults >= 4):
            raise KeyUnusable(f"its base_url cannot be reached: {reason}")
        if spent:
            raise CallFailed(f"no reply after {max(self._faults, self._timeouts)} attempts: {reason}")
        return min(LONGEST_BACKOFF_SECONDS, 0.05 * 2.0**self._faults) * random.uniform(0.5, 1)


def _give_up_on_long_trouble(standing: PoolHealth, reason: str) -> None:
    if standing.troubled_seconds > LONGEST_TROUBLE_SECONDS:
        raise KeyUnusable(f"no call has been answered for {standing.troubled_seconds / 60:.0f} minutes: {reason}")
