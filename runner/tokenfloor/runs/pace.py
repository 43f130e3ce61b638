"""Works out what limits a run's speed, and how long it would still take with the rate limit and workers to itself.

store/lua/lib/delays.lua records the time that a run loses. forecast.py allows for other runs.
"""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from tokenfloor.core.plan import Plan
from tokenfloor.core.summary import Binding, Cause, Delay, Pace, Summary
from tokenfloor.store.manifest import Manifest
from tokenfloor.store.queue import STANDING_QUEUE

SILENT_SECONDS = 5  # with no step of the scheduler for this long, no worker is playing the run
BRIEF_SECONDS = 5  # the provider's errors are an outage once they have lasted longer
MIN_DELAY_SECONDS = 2  # less than this is never named as the cause
SLOW_CALL_SECONDS = 120  # a silent call may be given this long, so no shorter estimate holds
MIN_PROGRESS, MIN_SECONDS = 0.05, 30  # the pace says nothing until the run is past one of these

_BINDINGS: dict[Cause, Binding] = {
    "allowance": "allowance",
    "shared_allowance": "allowance",
    "latency": "latency",
    "stalled": "latency",
    "workers": "workers",
    "shared_workers": "workers",
    "no_worker": "workers",
    "cpu": "workers",
    "provider_errors": "provider_errors",
}


def with_pace(
    summary: Summary, manifest: Manifest, fields: Mapping[str, str], totals: Counter[str], now: float
) -> Summary:
    """Add the cause of a run's pace, and the time left if it is running. `fields` is the run's header."""
    live = summary.state == "running"
    lost = {delay: max(0, totals[f"lost_ms:{delay}"]) / 1000 for delay in get_args(Delay)}
    silent = now - float(fields.get("advanced_at", now)) if live and not manifest.proxy else 0
    if unattended := silent > SILENT_SECONDS:
        lost["no_worker"] += silent
    pace = Pace(
        lost_seconds={delay: round(seconds, 1) for delay, seconds in lost.items() if seconds >= 0.05},
        submitted=fields.get("queue") == STANDING_QUEUE,
    )
    summary = summary.model_copy(update={"pace": pace})
    cause = _cause_so_far(summary, totals)
    if not live:
        return with_cause(summary, cause)
    if unattended:
        return without_worker(summary)

    left = None if manifest.proxy else seconds_left(summary, manifest.plan)
    delay, pause = fields.get("delay"), max(0, float(fields.get("paused_until", 0)) - now)
    failing = now - float(fields["delay_since"]) if delay == "provider_errors" else 0
    if failing > BRIEF_SECONDS:
        cause, left = "provider_errors", None
    elif pause:  # brief ones are part of keeping to a limit that no header shows
        cause = cause if cause == "allowance" and pause < BRIEF_SECONDS else "provider_errors"
        left = None if left is None else round(left + pause, 1)
    elif delay == "stalled" or (float(fields.get("slow_call_until", 0)) > now and (left or 0) < SLOW_CALL_SECONDS):
        cause, left = "stalled", None
    elif not manifest.proxy:  # a delay that is over does not set the pace now
        cause = _cause_apart_from_delays(summary, totals)
        if cause == "latency" and float(fields.get("held_until", 0)) > now and _is_saturated(summary, totals):
            cause = "allowance"  # early on, the calls that are still waiting are in no total
    return with_cause(summary, cause, seconds_left=left)


def with_cause(summary: Summary, cause: Cause | None, **changes: object) -> Summary:
    pace = summary.pace.model_copy(update={"cause": cause})
    return summary.model_copy(update={"pace": pace, "binding": cause and _BINDINGS[cause], **changes})


def without_worker(summary: Summary) -> Summary:
    """Mark a running run as one that no worker is playing."""
    counts = summary.conversations.model_copy(update={"playing": 0})
    return with_cause(summary, "no_worker", seconds_left=None, conversations=counts)


def own_seconds(summary: Summary) -> float:
    """The time that the run has taken, less what it lost."""
    return max(0, summary.wall_seconds - sum(summary.pace.lost_seconds.values()))


def seconds_left(summary: Summary, plan: Plan | None) -> float | None:
    """Estimate when a live run will end. Later turns use more allowance, so the plan corrects the pace so far."""
    by_pace = _at_the_pace_so_far(summary)
    if not (plan and plan.wall_seconds) or "agent" in plan.guessed:
        return by_pace
    if by_pace is None:
        planned = plan.wall_seconds - own_seconds(summary)
        return planned if planned > 0 else None
    shared = any(allowance.other_traffic for allowance in summary.allowances)  # then the two floors are not alike
    if shared or not plan.calibrated_from or plan.binding != "allowance":
        return by_pace
    unspent = (plan.floor_seconds or 0) - summary.floor_seconds
    return round(max(by_pace, min(unspent, plan.wall_seconds)), 1)


def _at_the_pace_so_far(summary: Summary) -> float | None:
    """The seconds left at the pace so far, leaving out lost time and the head start that the full bucket gave."""
    so_far = own_seconds(summary)
    if not summary.progress or (summary.progress < MIN_PROGRESS and so_far < MIN_SECONDS):
        return None
    drawn_down = bool(summary.allowances) and summary.floor_seconds > summary.allowances[0].burst_seconds
    if drawn_down or "shared_allowance" in summary.pace.lost_seconds:
        so_far = max(so_far, summary.floor_seconds)
    return round(so_far * (1 - summary.progress) / summary.progress, 1)


def _is_saturated(summary: Summary, totals: Counter[str]) -> bool:
    emptiest = max((allowance.saturation or 0 for allowance in summary.allowances), default=0)
    return emptiest > 0.7 and totals["waited_ms"] > 0.25 * totals["busy_ms"]


def _cause_so_far(summary: Summary, totals: Counter[str]) -> Cause | None:
    """What limited the run's speed over all its time."""
    cause, wall = _cause_apart_from_delays(summary, totals), summary.wall_seconds
    if cause == "allowance" and summary.floor_seconds > 0.85 * wall:  # it would have taken this long anyway
        return cause
    lost = summary.pace.lost_seconds
    longest = max(lost, key=lost.__getitem__, default=None)
    if longest and lost[longest] > max(MIN_DELAY_SECONDS, wall / 3):
        return longest
    return cause


def _cause_apart_from_delays(summary: Summary, totals: Counter[str]) -> Cause | None:
    if not summary.wall_seconds or not totals["status:ok"]:
        return None
    own, floor, allowances = own_seconds(summary), summary.floor_seconds, summary.allowances
    queued = totals["waited_ms"] > 0.25 * totals["busy_ms"]
    drawn_down = bool(allowances) and floor > 0.8 * allowances[0].burst_seconds
    if queued and drawn_down and floor > 0.85 * own:
        return "allowance"
    if summary.proxy and totals["paused_ms"] / 1000 > 0.25 * own:  # it has no scheduler to record its delays
        return "provider_errors"
    paused = summary.pace.lost_seconds.get("provider_errors", 0) > 0.25 * own  # calls wait through a pause too
    shared = "shared_allowance" in summary.pace.lost_seconds
    # A wait includes the trip to Redis, so with a quick model it shows no limit unless much of that limit is in use.
    in_use = floor > 0.25 * own or any(each.other_traffic or each.meter == "in_flight" for each in allowances)
    limited = drawn_down or shared or (in_use and totals["status:ok"] > 100)
    if limited and totals["waited_ms"] > totals["busy_ms"] and not paused:
        return "allowance"  # shared with other runs, or with other traffic
    if totals["cpu_bound_ms"] / 1000 > max(MIN_DELAY_SECONDS, 0.5 * own):
        return "cpu"
    return "workers" if totals["short_of_workers_ms"] / 1000 > 0.5 * own else "latency"
