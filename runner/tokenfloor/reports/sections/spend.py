"""The sections on what a run took, in money and in time."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TypeVar

from tokenfloor.core.usage import ROLES
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, UntrustedText, arm_caption
from tokenfloor.reports.pace import head_start, time_against_floor, what_bound
from tokenfloor.reports.plan_wording import is_a_guess
from tokenfloor.reports.summary import SPEND_HEADINGS, spend_notes, spend_rows
from tokenfloor.reports.wording import dollars, duration, latency_in_words

Figure = TypeVar("Figure", int, float, Decimal)


def cost_section(report: Report) -> Section:
    summary = report.run.summary
    rows = [Row(cells, strong=cells[0] == "all") for cells in spend_rows(summary)]
    notes = [Note(words, warns=warns) for words, warns in spend_notes(summary)]
    if rows and not summary.usage.cache_read_tokens and not (summary.caching and summary.caching.saved_usd):
        notes.insert(0, Note("Nothing was read from a cache."))
    return Section("cost", "Cost", [Grid(SPEND_HEADINGS, rows)] if rows else [], notes)


def time_section(report: Report) -> Section:
    summary = report.run.summary
    rows = [
        Row(
            (
                arm_caption(arm.arm) or "agent",
                *(latency_in_words(taken.p50_seconds), latency_in_words(taken.p95_seconds), f"{taken.turns:,}"),
            )
        )
        for arm in report.findings.arms
        if (taken := arm.latency)
    ]
    notes = [Note("Latency is the agent's time for a turn, without its waits for the bucket.")] if rows else []
    if summary.imported:
        notes.append(Note("Unknown: the conversations were recorded elsewhere."))
    else:
        notes.append(Note(f"The run took {time_against_floor(summary)}. {head_start(summary)}".strip()))
    if bound := what_bound(summary):
        notes.append(Note(UntrustedText(bound) if summary.binding == "allowance" else bound))  # it names a key
    return Section("time", "Time", [Grid(("latency", "p50", "p95", "turns"), rows)] if rows else [], notes)


def plan_section(report: Report) -> Section:
    if report.run.manifest.plan is None:
        return Section("plan", "Plan against actual")
    heading = "guessed" if is_a_guess(report.run.manifest.plan) else "planned"
    grid = Grid(("", heading, "actual", "plan off by"), list(_plan_rows(report)))
    partial = Note("The plan is for the whole run, which is not complete.", warns=True)
    return Section("plan", "Plan against actual", [grid], [] if report.run.summary.complete else [partial])


def _plan_rows(report: Report) -> Iterator[Row]:
    plan, summary = report.run.manifest.plan, report.run.summary
    assert plan
    yield _against("cost", plan.cost_usd, summary.cost_usd, dollars)
    for role in ROLES:
        if role in plan.roles and role in summary.roles and len(summary.roles) > 1:
            yield _against(f"of it, {role}", plan.roles[role].cost_usd, summary.roles[role].cost_usd, dollars)
    yield _against("calls", plan.usage.calls, summary.usage.calls, "{:,}".format)
    yield _against("tokens in", plan.usage.input_tokens, summary.usage.input_tokens, "{:,}".format)
    yield _against("tokens out", plan.usage.output_tokens, summary.usage.output_tokens, "{:,}".format)
    yield _against("floor", plan.floor_seconds, summary.floor_seconds if summary.allowances else None, duration)
    yield _against("time", plan.wall_seconds, summary.wall_seconds, duration)


def _against(label: str, planned: Figure | None, actual: Figure | None, shown: Callable[[Figure], str]) -> Row:
    off = f"{planned / actual - 1:+.1%}" if actual and planned is not None else "-"
    return Row((label, *("unknown" if figure is None else shown(figure) for figure in (planned, actual)), off))
