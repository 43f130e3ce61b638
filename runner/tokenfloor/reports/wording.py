"""Formats numbers, times and untrusted text for display.

`--help` imports this module, so it imports only the standard library at run time.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenfloor.analysis import Estimate, Rate
    from tokenfloor.core.summary import Allowance, Summary

# Control codes, line separators, and the marks that turn the direction of writing.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Replace the characters that a terminal would act on with visible escapes."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int = 400) -> str:
    """Collapse text to one printable line of at most `limit` characters."""
    line = escape_controls(" ".join(text.split()))
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def dollars(cost: Decimal | None) -> str:
    """Format a cost with at least two significant digits."""
    if cost is None:
        return "unknown"
    return f"${cost:,.{max(2, 1 - cost.adjusted()) if cost else 2}f}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes} min {whole:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def percent(part: int, whole: int) -> str:
    """Format a part of a whole. It is never rounded to 0% or 100%."""
    share = 100 * part / whole
    return f"{min(99.9, max(0.1, share)) if 0 < part < whole else share:.3g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def code_span(text: str) -> str:
    """Wrap text in a Markdown code span, the only place where GitHub ignores links, mentions and markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {escape_controls(text)} {fence}" if "`" in text else f"`{escape_controls(text)}`"


def share(value: float) -> str:
    """Format a fraction as a percentage. It is never rounded to 0% or 100%."""
    return f"{min(0.999, max(0.001, value)):.1%}" if 0 < value < 1 else f"{value:.0%}"


def share_between(found: Estimate) -> str:
    return f"{share(found.low)} to {share(found.high)}"


def share_with_interval(found: Estimate | None) -> str:
    return f"{share(found.value)} ({share_between(found)})" if found else "-"


def figure_with_interval(found: Estimate | None, form: str = ".2f") -> str:
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})" if found else "-"


def counts_in_words(rate: Rate) -> str:
    words = f"{rate.passed:,} passed, {rate.failed:,} failed, {rate.errored:,} errored, {rate.unscored:,} unscored"
    return words + (f", {rate.ungraded:,} ungraded" if rate.ungraded else "")


def latency_in_words(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def time_against_floor(summary: Summary) -> str:
    wall, floor = summary.wall_seconds, summary.floor_seconds
    if floor < 0.05:
        return duration(wall)
    return f"{duration(wall)} against a floor of {duration(floor)}{'' if summary.state == 'finished' else ' so far'}"


def head_start_note(summary: Summary) -> str:
    """Explain why a run was faster than its floor, if it was."""
    under = summary.floor_seconds - summary.wall_seconds >= 0.05
    return "It is under the floor because a full bucket gave it a head start." if under else ""


def limit_in_words(allowance: Allowance) -> str:
    period = "a day" if allowance.period_seconds > 60 else "a minute"
    unit = "calls at once" if allowance.meter == "in_flight" else f"{allowance.meter.replace('_', ' ')} {period}"
    return f"{allowance.limit:,.0f} {unit} on key {one_line(' and '.join(allowance.keys))}"


def limit_as_config(allowance: Allowance) -> str:
    """Return the line of config that states a limit, such as `keys.main.limits: {tokens_per_minute: 400000}`."""
    from tokenfloor.core.summary import config_name  # here, so that this module loads without pydantic

    fields: dict[str, object] = {config_name(allowance.meter, allowance.period_seconds): round(allowance.limit)}
    if allowance.by_the_second:
        fields["request_burst_seconds"] = f"{allowance.burst_seconds:g}"
    elif allowance.window in ("fixed", "sliding"):
        fields["window"] = allowance.window
    return f"{one_line(allowance.section or 'limits')}: {{{', '.join(f'{name}: {n}' for name, n in fields.items())}}}"


def _how_enforced(allowance: Allowance) -> str:
    if allowance.by_the_second:
        return f", enforced over {duration(allowance.burst_seconds)} at a time,"
    return f", in a {allowance.window} window," if allowance.window in ("fixed", "sliding") else ""


def bottleneck_in_words(summary: Summary) -> str:
    """Say what limited a run's speed, and what would help."""
    match summary.binding:
        case "latency" if summary.proxy:
            return "Response time set the pace: more calls at once would help, and a higher limit would not."
        case "allowance":
            scarcest = summary.allowances[0] if summary.allowances else None
            limit = f" of {limit_in_words(scarcest)}{_how_enforced(scarcest)}" if scarcest else ""
            line = f" In the config it is `{limit_as_config(scarcest)}`." if scarcest and scarcest.section else ""
            fewer = "calls" if scarcest and "tokens" not in scarcest.meter else "tokens"
            more = "more calls at once" if summary.proxy else "more workers"
            helps = f"a higher one or fewer {fewer} would help, and {more} would not"
            return f"The limit{limit} set the pace: {helps}.{line}"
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


def time_left(summary: Summary) -> str:
    if summary.seconds_left is None:
        return ""
    return f"about {duration(max(1, round(summary.seconds_left))).replace('.0 s', ' s')} left"
