"""How one call waits for a flex tier that is short of capacity.

Such a refusal is free, and says nothing of the rate limit or of an outage. So it pauses no other call, and uses up none
of this call's retries.
"""

import random
import time
from dataclasses import replace

from tokenfloor.core.errors import NO_REPLY, CallFailed
from tokenfloor.ratelimit.route import Route

MAX_WAIT_SECONDS = 15 * 60
_FIRST_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 30


class FlexWait:
    """Times one call's wait for flex capacity, from its first refusal."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._backoff: float = _FIRST_BACKOFF_SECONDS
        self._falls_back = False

    def after_refusal(self, route: Route, reason: str, retry_after_seconds: float | None) -> float:
        """Return the seconds to wait before the next attempt. Raises when the call should give up."""
        self._since = self._since or time.monotonic()
        waited, patience = time.monotonic() - self._since, route.model.flex_fallback_seconds
        wait = max(self._backoff * random.uniform(0.5, 1), retry_after_seconds or 0)
        self._backoff = min(_MAX_BACKOFF_SECONDS, 2 * self._backoff)
        if patience is not None and not self._falls_back:
            self._falls_back = waited + wait >= patience
            return max(0, min(wait, patience - waited))
        if waited > MAX_WAIT_SECONDS:
            raise CallFailed(
                f"the flex tier had no capacity for {waited / 60:.0f} minutes (see `flex_fallback_seconds`): {reason}",
                NO_REPLY,
            )
        return wait

    def fallback(self, route: Route) -> Route | None:
        """Return the route on the usual tier, once the call has waited as long as its model allows."""
        return replace(route, model=route.model.model_copy(update={"flex": False})) if self._falls_back else None
