"""Renders a run's summary for the terminal, with the wording that the full report shares."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenfloor.core.results import RunEvaluations
from tokenfloor.core.summary import Caching, Calls, Problem, Summary
from tokenfloor.reports.headline import arm_headlines, cost_name, original_run_in_words, time_name
from tokenfloor.reports.terminal import label_grid
from tokenfloor.reports.wording import (
    bottleneck_in_words,
    counted,
    dollars,
    duration,
    escape_controls,
    head_start_note,
    one_line,
    time_against_floor,
    time_left,
)

MAX_GROUPS = 20
MAX_NAMES = 12
MAX_REASONS = 4
MAX_TRACEBACK_LINES = 8

NO_WEIGHTED_SCORE = "There is no weighted score."
SPEND_HEADINGS = ("role", "cost", "calls", "tokens in", "of them cached", "tokens out")


def problems_view(problems: Sequence[Problem]) -> Iterator[RenderableType]:
    """Render the failed and the errored conversations, grouped by reason."""
    for status, colour in (("failed", "red"), ("errored", "yellow")):
        groups: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for problem in problems:
            if problem.status == status:
                groups[problem.reasons].append(problem.conversation)
        if groups:
            yield Text(status.capitalize(), f"bold {colour}")
            yield from _groups(sorted(groups.items(), key=lambda group: -len(group[1])), colour)
            yield Text()


def _groups(groups: Sequence[tuple[tuple[str, ...], list[str]]], colour: str) -> Iterator[RenderableType]:
    printed = set[str]()
    for reasons, names in groups[:MAX_GROUPS]:
        yield _indented(2, _names(names), colour)
        for reason in reasons[:MAX_REASONS]:
            yield from _reason(reason, again=reason in printed)
            printed.add(reason)
        if len(reasons) > MAX_REASONS:
            yield _indented(4, f"and {counted(len(reasons) - MAX_REASONS, 'more reason')}", "dim")
    if rest := [name for _, names in groups[MAX_GROUPS:] for name in names]:
        yield _indented(2, _names(rest), colour)
        yield _indented(4, "for other reasons", "dim")
    if rest or any(len(names) > MAX_NAMES or len(reasons) > MAX_REASONS for reasons, names in groups):
        yield _indented(2, "`tokenfloor status RUN --json` has every name and reason.", "dim")


def _reason(reason: str, again: bool) -> Iterator[RenderableType]:
    """Render a reason's first line, and quote the end of the traceback or stderr that follows it."""
    first, *rest = [line for line in reason.splitlines() if line.strip()] or [""]
    yield _indented(4, one_line(first))
    if rest and again:
        rest = ["(as above)"]
    elif len(rest) > MAX_TRACEBACK_LINES:
        rest = [f"({counted(len(rest) - MAX_TRACEBACK_LINES, 'earlier line')})", *rest[-MAX_TRACEBACK_LINES:]]
    for line in rest:
        yield _indented(4, f"| {escape_controls(line.expandtabs(4)[:400])}", "dim")


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    return ", ".join(one_line(name, 100) for name in names[:MAX_NAMES]) + more


def _indented(columns: int, text: str, style: str = "") -> Padding:
    return Padding(Text(text, style), (0, 0, 0, columns), expand=False)


def summary_view(summary: Summary, folder: Path | None, next_command: str, show_command: str = "") -> RenderableType:
    """Render the summary that ends a run. The gate's result comes last, so that it stays on the screen."""
    sections: dict[str, list[RenderableType]] = {
        "Results": list(_results(summary)),
        "Scores": list(_scores(summary)),
        "Cost": list(_cost(summary)),
        "Time": list(filter(None, [*_time(summary), original_run_in_words(summary)])),
        "Notices": [Text(one_line(notice), "yellow") for notice in summary.notices],
        "Gate": [gate_view(summary)],
    }
    if summary.proxy:
        sections |= {"Results": [], "Gate": [], "Status": [Text(one_line(summary.reason, 1000))] * bool(summary.reason)}
    rows = label_grid()
    for label, parts in sections.items():
        if parts:
            rows.add_row(label, Group(*parts))
            rows.add_row()
    ending = [_whole_line("Archive", str(folder))] if folder else []
    if show_command:
        ending.append(_whole_line("See why", show_command))
    if next_command:
        ending.append(_whole_line("Next", next_command))
    return Group(title_view(summary), *problems_view(summary.problems), rows, *ending)


def title_view(summary: Summary) -> Text:
    again = f", the conversations of {escape_controls(summary.judged_from)}" if summary.judged_from else ""
    if start := summary.played_from:
        again = escape_controls(f", {start.conversation} of {start.run_id} from turn {start.turn}")
    kind = "proxy" if summary.proxy else f"suite {one_line(summary.suite, 80)}{again}"
    about = f" ({kind}): {summary.state}\n"
    return Text.assemble((escape_controls(summary.run_id), "bold"), about)


def _whole_line(label: str, text: str) -> Text:
    """Render a line that only the terminal wraps, so that it can be copied."""
    return Text.assemble((f"{label:<10}", "bold"), escape_controls(text), overflow="ignore", no_wrap=True)


def _results(summary: Summary) -> Iterator[str]:
    for each in arm_headlines(summary):
        yield f"Arm {one_line(each.arm, 80)}: {each.sentences()}" if each.arm else each.sentences()
    if summary.scores.unscored:
        yield unscored_turns(summary)
    if summary.checks_not_exercised:
        yield unexercised_checks(summary)


def unscored_turns(summary: Summary) -> str:
    scores = summary.scores
    return f"The judge left {scores.unscored:,} of {counted(scores.scored + scores.unscored, 'turn')} unscored."


def _scores(summary: Summary) -> Iterator[RenderableType]:
    if (found := summary.evaluations) is None:
        return
    table = Table(box=None, pad_edge=False, show_header=False)
    for key, total in sorted(found.evaluators.items(), key=lambda each: -each[1].weight):
        if total.weight:
            counts = {"scored": total.scored, "not applicable": total.not_applicable, "unscored": total.unscored}
            counts["with unscored turns"] = total.partly_scored
            words = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
            table.add_row(key, "-" if total.score is None else f"{total.score:.2f}", Text(words, "dim"))
    yield Text("`tokenfloor report` has each evaluator's score for each arm.") if len(summary.arms) > 1 else table
    if found.score is None:
        yield Text(NO_WEIGHTED_SCORE)
    if found.dropped:
        yield Text(dropped_words(found), "yellow")


def dropped_words(found: RunEvaluations) -> str:
    return f"Dropped: {'; '.join(by_reason(found.dropped))}."


def by_reason(reasons: Mapping[str, str]) -> list[str]:
    """Group keys by their reason, as in "a, b (reason)"."""
    return [
        f"{', '.join(key for key in reasons if reasons[key] == reason)} ({one_line(reason, 200)})"
        for reason in dict.fromkeys(reasons.values())
    ]


def _cost(summary: Summary) -> Iterator[RenderableType]:
    if summary.judged_from:
        yield f"{cost_name(summary)}: {dollars(summary.cost_usd)}."
    if rows := list(spend_rows(summary)):
        table = Table(box=None, pad_edge=False, header_style="dim")
        for heading in SPEND_HEADINGS:
            table.add_column(heading, justify="left" if heading == "role" else "right", overflow="fold")
        for cells in rows:
            table.add_row(*cells, style="bold" if cells[0] == "all" else "")
        yield table
    yield from (Text(words, "yellow" if warns else "") for words, warns in spend_notes(summary))


def spend_rows(summary: Summary) -> Iterator[list[str]]:
    """Yield the cells of the cost table, under SPEND_HEADINGS."""
    for role, spend in summary.roles.items():
        yield [role, *_figures(spend.cost_usd, spend)]
    if summary.tools.calls:
        yield ["tools", dollars(summary.tools.cost_usd), "", "", "", ""]
    if len(summary.roles) > 1 or summary.tools.calls:
        yield ["all", *_figures(summary.cost_usd, summary.usage)]


def spend_notes(summary: Summary) -> Iterator[tuple[str, bool]]:
    """Yield each note on the cost, and whether it is a warning."""
    if not summary.usage_known:
        yield "Unknown: not every conversation came with token counts.", False
    elif not summary.roles:
        yield "No call was answered.", False
    elif summary.imported:
        yield "The cost is unknown: recorded conversations have no prices.", False
    elif summary.cost_usd is None:
        yield "A model has no known price. Give it a `price` in the config.", False
    if summary.caching and (summary.caching.hit_rate or summary.caching.saved_usd):
        yield _caching(summary.caching), (summary.caching.saved_usd or 0) < 0
    if summary.tools.calls or summary.tools.replayed:
        yield f"Tool calls: {summary.tools.calls:,} live, {summary.tools.replayed:,} from cassettes.", False
    attempts = summary.attempts
    if attempts.refused or attempts.errors:
        yield (
            (f"Other attempts: {attempts.refused:,} refused (429), {attempts.errors:,} ended in another error."),
            False,
        )
    if attempts.unconfirmed:
        unconfirmed = counted(attempts.unconfirmed, "unconfirmed attempt")
        yield f"{unconfirmed} got no answer, and may be billed on top of this.", True


def _caching(caching: Caching) -> str:
    saved = [dollars(caching.saved_usd)] if caching.saved_usd and caching.saved_usd > 0 else []
    saved += [f"{duration(caching.saved_seconds)} of the floor"] if caching.saved_seconds >= 0.1 else []
    words = f"{caching.hit_rate:.0%} of the input was read from a cache"
    words += f", which saved {' and '.join(saved)}." if saved else "."
    if caching.saved_usd and caching.saved_usd < 0:
        words += f" Writing to it cost {dollars(-caching.saved_usd)} more than reading saved."
    return words


def _figures(cost: Decimal | None, used: Calls) -> list[str]:
    counts = (used.calls, used.input_tokens, used.cache_read_tokens, used.output_tokens)
    return [dollars(cost), *(f"{count:,}" for count in counts)]


def _time(summary: Summary) -> list[str]:
    if summary.imported:
        return ["Unknown: the conversations were recorded elsewhere."]
    clock = ", ".join(filter(None, [time_against_floor(summary), time_left(summary)]))
    named = f"{time_name(summary)}: " if summary.judged_from else ""
    return [f"{named}{clock}.", head_start_note(summary), bottleneck_in_words(summary)]


def unexercised_checks(summary: Summary) -> str:
    """Say how many checks tested nothing, and name the first few, whose words include their tools."""
    named = [one_line(check, 80) for check in summary.unexercised_checks[:3]]
    if more := len(summary.unexercised_checks) - len(named):
        named.append(f"and {more:,} more")
    count, which = counted(summary.checks_not_exercised, "check"), f": {'; '.join(named)}" if named else ""
    return f"{count} not exercised, because the tool was not called in that conversation{which}."


def gate_words(summary: Summary) -> tuple[str, str]:
    """Return the gate's result and the reason for it, which may be empty."""
    if summary.gate is None:
        return "Still running" if summary.state == "running" else "Incomplete", one_line(_why_incomplete(summary), 1000)
    counts = summary.conversations
    if summary.gate_result == "ungraded":
        return "Ungraded", "the evaluators gave scores, but no conversation passed or failed"
    if summary.gate.passed:
        reasons = ["the evaluators' scores meet the suite's gate"] * summary.gated_on_scores
        if counts.failed + counts.errored:
            reasons += summary.gate_thresholds or ["the results are within the thresholds of the suite's gate"]
        reasons += [f"it leaves out {counted(counts.ungraded, 'ungraded conversation')}"] * bool(counts.ungraded)
    else:
        reasons = list(map(one_line, summary.gate.reasons))
    return "Passed" if summary.gate.passed else "Failed", "; ".join(reasons)


def gate_view(summary: Summary) -> Text:
    word, reason = gate_words(summary)
    colour = {"Passed": "green", "Failed": "red"}.get(word, "yellow")
    return Text.assemble((word, f"bold {colour}"), f": {reason}" if reason else "")


def _why_incomplete(summary: Summary) -> str:
    if summary.reason or summary.state == "running":
        return summary.reason
    if summary.state == "finished" and not summary.conversations.errored:
        return "no conversation has a grade"
    if summary.state == "finished":
        return f"{counted(summary.conversations.errored, 'conversation')} errored, so the gate cannot decide"
    return f"the run was {summary.state}"
