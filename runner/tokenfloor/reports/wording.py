"""Formats numbers, times and untrusted text for display.

`--help` imports this module, so it imports only the standard library at run time.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenfloor.analysis import Estimate, Rate
    from tokenfloor.core.summary import Allowance, Cause, Conversations, Delay, Summary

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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def code_span(text: str) -> str:
    """Wrap text in a Markdown code span, the only place where GitHub ignores links, mentions and markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {escape_controls(text)} {fence}" if "`" in text else f"`{escape_controls(text)}`"


def command_to_show(run: str, conversation: str) -> str:
    """Return the command that prints a conversation, quoted for a shell."""
    return shlex.join(["tokenfloor", "show", run, *["--"] * conversation.startswith("-"), conversation])


def share(value: float) -> str:
    """Format a fraction as a percentage. It is never rounded to 0% or 100%."""
    return f"{min(0.999, max(0.001, value)):.1%}" if 0 < value < 1 else f"{value:.0%}"


def share_between(found: Estimate) -> str:
    return f"{share(found.low)} to {share(found.high)}"


def share_with_interval(found: Estimate | None) -> str:
    return f"{share(found.value)} ({share_between(found)})" if found else "-"


def figure_with_interval(found: Estimate | None, form: str = "z.2f") -> str:
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})" if found else "-"


def counts_in_words(counts: Rate | Conversations, unfinished: int) -> str:
    """Count conversations by status. The counts add up to all of them."""
    more = {"ungraded": counts.ungraded, "unfinished": unfinished}
    words = f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.errored:,} errored"
    return words + "".join(f", {count:,} {name}" for name, count in more.items() if count)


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
    return "That is under the floor because the rate limit allows a burst at the start." if under else ""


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
    """Say what limits or limited a run's speed, what would help, and what other time it has lost."""
    cause = summary.pace.cause or summary.binding  # 0.1.0 stored only the second
    lost = {
        delay: seconds
        for delay, seconds in summary.pace.lost_seconds.items()
        if seconds > max(2, summary.wall_seconds / 10)
    }
    live = summary.state == "running"
    sentences = []
    if summary.proxy and cause == "latency":  # it only answers, so nothing of its own holds it back
        sentences.append(f"Its clients set the pace, and no rate limit {'holds' if live else 'held'} them back.")
    elif cause in lost and not live:
        sentences += [_time_lost(summary, cause, lost.pop(cause)), _remedy(summary, cause)]
    elif cause:
        sentences += [_what_sets_the_pace(summary, cause), _remedy(summary, cause)]
    elif live:
        sentences.append("No call has been answered yet, so it is too early to say what sets the pace.")
    sentences += [_time_lost(summary, delay, seconds) for delay, seconds in lost.items() if delay != cause]
    return " ".join(filter(None, sentences))


def _time_lost(summary: Summary, delay: Delay, seconds: float) -> str:
    what = {
        "no_worker": "no worker was running it or could reach Redis",
        "provider_errors": "it waited after the provider's errors",
        "stalled": "it waited for a call, a tool or an agent that was slow to answer",
        "shared_allowance": "it waited while other runs used the rate limit",
        "shared_workers": "it waited while other runs used the workers",
    }[delay]
    return f"For {duration(min(seconds, summary.wall_seconds))} of its {duration(summary.wall_seconds)}, {what}."


def _what_sets_the_pace(summary: Summary, cause: Cause) -> str:
    live = summary.state == "running"
    sets = "sets the pace" if live else "set the pace"
    match cause:
        case "allowance":
            scarcest = summary.allowances[0] if summary.allowances else None
            return (
                f"The rate limit{f' of {limit_in_words(scarcest)}{_how_enforced(scarcest)}' if scarcest else ''} "
                f"{sets}."
            )
        case "latency" if summary.judged_from:
            return f"The time that grading takes {sets}."
        case "latency":
            return f"Response time {sets}, since each turn waits for the last."
        case "workers":
            return "The workers set the pace, because they have no room for more conversations."
        case "cpu":
            return f"The workers' CPU {sets}: a worker {'is using' if live else 'used'} all of a core."
        case "provider_errors":
            return "Pauses after the provider's errors set the pace."
        case "no_worker":
            return "No worker is playing it."
        case "stalled":
            return "It is waiting for a call, a tool or an agent that has been silent for a long time."
        case "shared_allowance" | "shared_workers":
            shared = "the rate limit" if cause == "shared_allowance" else "the workers"
            if ahead := summary.pace.runs_ahead:
                has = "has" if len(ahead) == 1 else "have"
                return f"It waits for {shared} behind {_runs(ahead)}, which {has} a higher priority."
            return f"It shares {shared} with {_runs(summary.pace.runs_beside)}."


def _runs(ids: Sequence[str]) -> str:
    if len(ids) > 2:
        return f"{ids[0]} and {len(ids) - 1} other runs"
    return " and ".join(ids) or "other runs"


def _remedy(summary: Summary, cause: Cause) -> str:
    """Say what would help, in terms of the command that started the run."""
    submitted = summary.pace.submitted
    more_workers = "Another `tokenfloor worker`" if submitted else "A higher `--workers`"
    match cause:
        case "allowance":
            scarcest = summary.allowances[0] if summary.allowances else None
            line = f" In the config it is `{limit_as_config(scarcest)}`." if scarcest and scarcest.section else ""
            fewer = "calls" if scarcest and "tokens" not in scarcest.meter else "tokens"
            more = "more calls at once" if summary.proxy else "more workers"
            return f"A higher limit or fewer {fewer} would help, and {more} would not.{line}"
        case "latency" if summary.proxy:
            return "More calls at once would help, and a higher limit would not."
        case "latency" if summary.judged_from:
            return "A faster judge or faster evaluators would help, and a higher limit would not."
        case "latency":
            return "A faster model or agent, or shorter conversations, would help, and a higher limit would not."
        case "workers" | "shared_workers":
            return f"{more_workers} would help."
        case "cpu":
            return f"{more_workers} would help, if there is a free core for it."
        case "provider_errors":
            return "Running at another time or on another deployment would help, and more workers would not."
        case "shared_allowance":
            return "A higher limit or a higher `--priority` would help, and more workers would not."
        case "no_worker" if submitted and summary.state != "running":
            return "Keeping a `tokenfloor worker` running would help."
        case "no_worker" if submitted and not summary.reason:  # a reason says what is missing
            return "Check that a `tokenfloor worker` is running, and can reach Redis."
        case "no_worker" | "stalled":
            return ""


def roughly(seconds: float) -> str:
    """Format an estimate, with no more precision than it has."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 3570 else duration(seconds)


def time_left(summary: Summary) -> str:
    """Say how long a running run will still take. It is empty for a proxy, and for a run that has stopped."""
    if summary.state != "running" or summary.proxy:
        return ""
    return "time left unknown" if summary.seconds_left is None else f"about {roughly(summary.seconds_left)} left"
