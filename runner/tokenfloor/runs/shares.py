"""How runs divide the room of the standing workers. Higher priorities come first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

KEPT_FREE = 5  # each priority leaves one place in this many for those above it


@dataclass(frozen=True)
class Demand:
    priority: int
    need: int  # the conversations that it would play at once, were it alone
    out: int  # those that are queued or playing


def of_room(room: int, own: Demand, rivals: Sequence[Demand]) -> int:
    """Nothing is taken from a run that has more than its part: it starts no more until enough have ended."""
    part = _fair_part(room - room // KEPT_FREE, own, rivals)
    above_lower = room - sum(run.out for run in rivals if run.priority < own.priority)
    free = above_lower - above_lower // KEPT_FREE - sum(run.out for run in rivals if run.priority >= own.priority)
    return max(0, min(math.ceil(part), free))


def _fair_part(whole: float, own: Demand, rivals: Sequence[Demand]) -> float:
    """Of what higher priorities leave, an even part, and an even part of what its equals do not need."""
    left = max(0, whole - sum(run.need for run in rivals if run.priority > own.priority))
    equals = sorted(run.need for run in rivals if run.priority == own.priority)
    for served, need in enumerate(equals):
        left -= min(need, left / (len(equals) + 1 - served))
    return left
