"""How a model is told the time."""

import sys
from datetime import datetime


def with_clock(system: str, clock: datetime | None) -> str:
    """The clock is the suite's and never ticks, so the prefix stays the same for every call."""
    if clock is None:
        return system
    sentence = f"It is now {clock:%A}, {clock.isoformat(timespec='seconds')}."
    return sys.intern(f"{system}\n\n{sentence}" if system else sentence)  # one copy for all calls in flight
