"""When a live run will end."""

from tokenfloor.core.plan import Plan
from tokenfloor.core.summary import Summary

LEAST_PROGRESS = 0.05  # before which the pace says nothing


def seconds_left(summary: Summary, plan: Plan | None) -> float | None:
    """The pace alone says too little, since later turns take more of the allowance. The plan knows that."""
    by_pace = _at_the_pace_so_far(summary)
    if not (plan and plan.wall_seconds):
        return by_pace
    if by_pace is None:
        return plan.wall_seconds - summary.wall_seconds if plan.wall_seconds > summary.wall_seconds else None
    shared = any(allowance.other_traffic for allowance in summary.allowances)  # then the two floors are not alike
    if shared or not plan.calibrated_from or plan.binding != "allowance":
        return by_pace
    unspent = (plan.floor_seconds or 0) - summary.floor_seconds
    return round(max(by_pace, min(unspent, plan.wall_seconds)), 1)


def _at_the_pace_so_far(summary: Summary) -> float | None:
    """Leaving out the head start that the full bucket gave."""
    if summary.progress < LEAST_PROGRESS:
        return None
    drawn_down = bool(summary.allowances) and summary.floor_seconds > summary.allowances[0].burst_seconds
    so_far = max(summary.wall_seconds, summary.floor_seconds) if drawn_down else summary.wall_seconds
    return round(so_far * (1 - summary.progress) / summary.progress, 1)
