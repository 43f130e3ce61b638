"""A run's time against its floor, in words."""

from tokenfloor.core.summary import Allowance, Summary
from tokenfloor.reports.wording import duration, one_line


def time_against_floor(summary: Summary) -> str:
    wall, floor = summary.wall_seconds, summary.floor_seconds
    if floor < 0.05:
        return duration(wall)
    return f"{duration(wall)} against a floor of {duration(floor)}{'' if summary.state == 'finished' else ' so far'}"


def head_start(summary: Summary) -> str:
    under = summary.floor_seconds - summary.wall_seconds >= 0.05
    return "It is under the floor because a full bucket gave it a head start." if under else ""


def limit_in_words(allowance: Allowance) -> str:
    period = "a day" if allowance.period_seconds > 60 else "a minute"
    unit = "calls at once" if allowance.meter == "in_flight" else f"{allowance.meter.replace('_', ' ')} {period}"
    return f"{allowance.limit:,.0f} {unit} on key {one_line(' and '.join(allowance.keys))}"


def what_bound(summary: Summary) -> str:
    match summary.binding:
        case "allowance":
            scarcest = summary.allowances[0] if summary.allowances else None
            limit = f" of {limit_in_words(scarcest)}" if scarcest else ""
            fewer = "calls" if scarcest and "tokens" not in scarcest.meter else "tokens"
            return (
                f"The limit{limit} set the pace: a higher one or fewer {fewer} would help, and more workers would not."
            )
        case "latency":
            return (
                "Response time set the pace, since each turn waits for the last: "
                "a faster model or agent, or shorter conversations, would help, and a higher limit would not."
            )
        case "workers":
            return "The workers set the pace, having no room for more conversations: a higher --workers would help."
        case "provider_errors":
            return "Pauses after the provider's errors set the pace: another time or another deployment would help."
        case None:
            return ""
