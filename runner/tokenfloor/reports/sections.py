"""Builds the sections of a report: results, noise, cost and time.

A section that is added to `report_sections` appears in the terminal, the HTML page and Markdown.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TypeVar

from tokenfloor.analysis import ArmFindings, Cliff, Rate, RequiredRun, Resolution
from tokenfloor.analysis.rates import pass_rate, user_left_goal
from tokenfloor.core.usage import ROLES
from tokenfloor.reports.contents import (
    Grid,
    Note,
    Report,
    Row,
    Section,
    UntrustedText,
    arm_caption,
    arm_prefix,
    interval_of,
    name_list,
)
from tokenfloor.reports.grader_sections import (
    corrected_rate_notes,
    criteria_section,
    evaluators_section,
    last_calibration_section,
    screening_section,
)
from tokenfloor.reports.headline import cost_name, original_run_in_words
from tokenfloor.reports.plan_wording import is_a_guess
from tokenfloor.reports.summary import SPEND_HEADINGS, spend_notes, spend_rows, unexercised_checks, unscored_turns
from tokenfloor.reports.wording import (
    bottleneck_in_words,
    counted,
    dollars,
    duration,
    figure_with_interval,
    head_start_note,
    latency_in_words,
    share,
    share_between,
    share_with_interval,
    time_against_floor,
)

_FIRST_KS = 8

Figure = TypeVar("Figure", int, float, Decimal)


def report_sections(report: Report) -> list[Section]:
    """Return the report's sections in order, without the empty ones."""
    notices = [Note(UntrustedText(notice), warns=True) for notice in report.run.summary.notices]
    sections = (
        turns_section(report),
        rates_section(report),
        criteria_section(report),
        evaluators_section(report),
        reliability_section(report),
        noise_section(report),
        last_calibration_section(report.judges, report.shared_families),
        screening_section(report),
        cost_section(report),
        time_section(report),
        plan_section(report),
        Section("notices", "Notices", notes=notices),
    )
    return [section for section in sections if section.grids or section.notes]


def rates_section(report: Report) -> Section:
    findings, summary = report.findings, report.run.summary
    rates: list[tuple[str, Rate]] = [(arm_caption(arm.arm) or "all", arm.pass_rate) for arm in findings.arms]
    notes = [note for judge in report.judges for note in corrected_rate_notes(judge.corrected)]
    if apart := findings.set_apart:
        for name in report.run.arms:
            kept = [each for each in report.run.outcomes if each.arm == name and not user_left_goal(each)]
            label = UntrustedText(f"arm {name}, without those set apart") if name else "without those set apart"
            rates.append((label, pass_rate(kept)))
        strayed = f"Set apart: the simulated user left its goal in {counted(len(apart.conversations), 'conversation')}"
        notes.append(Note(f"{strayed}, which the gate still counts: ", *name_list(apart.conversations), warns=True))
    for arm in findings.arms:
        rates += [
            (UntrustedText(f"tag {tag}{f' in {arm.arm}' if arm.arm else ''}"), rate) for tag, rate in arm.tags.items()
        ]
    if unfinished := summary.conversations.unfinished:
        left_out = f"{counted(unfinished, 'conversation')} did not finish, and the rates leave them out."
        notes.append(Note(f"{left_out} Short conversations finish first, so the rest may differ.", warns=True))
    if summary.scores.unscored:
        notes.append(Note(unscored_turns(summary)))
    if summary.checks_not_exercised:
        notes.append(Note(unexercised_checks(summary)))
    notes.append(
        Note("Each scenario counts equally, however often it was played. Pass rates leave out errored conversations.")
    )
    return Section("rates", "Pass rates", [_rates_grid(rates, strong=len(findings.arms))], notes)


def graded_by_turn(report: Report) -> list[ArmFindings]:
    """Return the arms that have a score or a check result for any turn."""
    return [arm for arm in report.findings.arms if any(point.score or point.broken for point in arm.turns)]


def turns_section(report: Report) -> Section:
    """Build the section on scores and broken checks by turn, with any cliffs."""
    grids, notes = [], []
    for arm in graded_by_turn(report):
        judged = any(point.score or point.unscored for point in arm.turns)
        headings = ("turn", "conversations", *("score (95%)", "unscored") * judged, "broke a check (95%)")
        rows = [
            Row(
                (
                    *(str(point.turn), f"{point.conversations:,}"),
                    *(figure_with_interval(point.score), f"{point.unscored:,}") * judged,
                    share_with_interval(point.broken),
                ),
                strong=any(cliff.turn == point.turn for cliff in arm.cliffs),
            )
            for point in arm.turns
        ]
        grids.append(Grid(headings, rows, arm_caption(arm.arm)))
        notes += [Note(*arm_prefix(arm.arm), cliff_in_words(cliff), warns=True) for cliff in arm.cliffs]
        if crashes := _crashes(report, arm):
            notes.append(Note(*arm_prefix(arm.arm), crashes, warns=True))
        elif len(arm.turns) > 1 and not arm.cliffs:
            notes.append(
                Note(
                    *arm_prefix(arm.arm),
                    "No cliff: the results do not drop suddenly at any turn, beyond what chance explains.",
                )
            )
        if arm.score:
            notes.append(Note(*arm_prefix(arm.arm), f"The mean score is {figure_with_interval(arm.score)}, out of 5."))
    return Section("turns", "Turn by turn", grids, notes)


def _crashes(report: Report, arm: ArmFindings) -> str:
    """Describe the agent's crashes. A crashed turn has no score, so the plot alone would hide them."""
    crashed = (o for o in report.run.outcomes if o.arm == arm.arm and o.ending.by == "agent_failure")
    if not (turns := Counter(report.run.spend[outcome.conversation].turns for outcome in crashed)):
        return ""
    where = f"{counted(turns.total(), 'conversation')}, most often in turn {turns.most_common(1)[0][0]}"
    return f"The agent crashed, hung or looped in {where}. The scores do not show that."


def cliff_in_words(cliff: Cliff) -> str:
    if cliff.measure == "score":
        return f"A cliff at turn {cliff.turn}: the score falls from {cliff.before:.2f} to {cliff.after:.2f}."
    return f"A cliff at turn {cliff.turn}: broken checks rise from {share(cliff.before)} to {share(cliff.after)}."


def reliability_section(report: Report) -> Section:
    """Build the section on pass^k."""
    grids = []
    for arm in report.findings.arms:
        if len(arm.pass_k) > 1:
            rows = [
                Row((f"pass^{k}", share(chance.value), share_between(chance), f"{chance.scenarios:,}"), chance)
                for k, chance in arm.pass_k.items()
                if k <= _FIRST_KS or k == len(arm.pass_k)
            ]
            grids.append(Grid(("", "all pass", "95% interval", "scenarios"), rows, arm_caption(arm.arm)))
    notes = [Note("pass^k is the chance that k tries of one scenario all pass.")] if grids else []
    for arm in report.findings.arms:
        if arm.noise_floor and (k := len(arm.pass_k) + 1) <= len(arm.noise_floor.repeats):
            too_few = f"There is no pass^{k}, because too few scenarios have {k} graded repeats."
            notes.append(Note(*arm_prefix(arm.arm), too_few))
    return Section("reliability", "Reliability", grids, notes)


def noise_section(report: Report) -> Section:
    """Build the section on how much identical runs differ, and the smallest change that the suite detects."""
    grids, notes = [], []
    for arm in report.findings.arms:
        if floor := arm.noise_floor:
            grids.append(
                _rates_grid([(f"repeat {n}", rate) for n, rate in floor.repeats.items()], arm_caption(arm.arm))
            )
            score = "" if floor.score is None else f", and {floor.score:.2f} in mean score"
            spread = f"by up to {floor.pass_rate * 100:.1f} points of pass rate{score}, 19 times in 20"
            if floor.flaky:
                notes.append(
                    Note(*arm_prefix(arm.arm), f"The noise floor: two identical runs of this size differ {spread}.")
                )
                flaky = f"{counted(len(floor.flaky), 'scenario')} both passed and failed: "
                notes.append(Note(*arm_prefix(arm.arm), flaky, *name_list(floor.flaky)))
            else:
                scores = "" if floor.score is None else f" The mean score moves by up to {floor.score:.2f}."
                notes.append(
                    Note(*arm_prefix(arm.arm), f"The noise floor: no scenario both passed and failed.{scores}")
                )
    if resolution := report.findings.arms[0].resolution:  # the other arms are compared with the first
        if len(report.findings.arms) == 1:  # with more, the comparison says what it could have missed
            notes.append(Note(_smallest_change_in_words(resolution)))
        notes.append(Note(_five_points_in_words(resolution)))
        if not resolution.measured:
            notes.append(
                Note(
                    "Without repeats, these figures assume the most noise possible. A run with --repeats 5 measures "
                    "the real noise."
                )
            )
    return Section("noise", "Noise floor and resolution", grids, notes)


def _smallest_change_in_words(resolution: Resolution) -> str:
    if resolution.change is None:
        return "This suite is too small to show any change of pass rate."
    found = f"The smallest change that this suite finds {resolution.power:.0%} of the time"
    return f"{found} is {resolution.change * 100:.1f} percentage points."


def _five_points_in_words(resolution: Resolution) -> str:
    longer, wider = resolution.five_points_by_repeats, resolution.five_points
    by_repeats = f"{counted(longer.repeats, 'repeat')} of these scenarios{_price_of(longer)}"
    by_scenarios = f"{counted(wider.scenarios, 'scenario')} with {counted(wider.repeats, 'repeat')}{_price_of(wider)}"
    return f"To detect a change of 5 percentage points, you would need about {by_repeats}, or {by_scenarios}."


def _price_of(needed: RequiredRun) -> str:
    price = [] if needed.cost_usd is None else [dollars(Decimal(needed.cost_usd))]
    price += [] if needed.minutes is None else [duration(needed.minutes * 60)]
    return f" ({' and '.join(price)} a run)" if price else ""


def _rates_grid(rates: list[tuple[str, Rate]], caption: str = "", strong: int = 0) -> Grid:
    """Build a table of rates, in which the first `strong` rows stand out."""
    counts = ["passed", "failed", "errored", *["ungraded"] * any(rate.ungraded for _, rate in rates)]

    def rows() -> Iterator[Row]:
        for index, (name, rate) in enumerate(rates):
            found = interval_of(rate)
            figures = (share(found.value), share_between(found)) if found else ("none graded", "-")
            cells = (name, *figures, *(f"{getattr(rate, count):,}" for count in counts))
            yield Row(cells, found, strong=index < strong)

    return Grid(("", "pass rate", "95% interval", *counts), list(rows()), caption)


def cost_section(report: Report) -> Section:
    summary = report.run.summary
    rows = [Row(cells, strong=cells[0] == "all") for cells in spend_rows(summary)]
    notes = [Note(words, warns=warns) for words, warns in spend_notes(summary)]
    if rows and not summary.usage.cache_read_tokens and not (summary.caching and summary.caching.saved_usd):
        notes.insert(0, Note("Nothing was read from a cache."))
    if original := original_run_in_words(summary):
        notes.append(Note(original))
    return Section("cost", cost_name(summary), [Grid(SPEND_HEADINGS, rows)] if rows else [], notes)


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
    notes = [Note("Latency is the agent's time for a turn, not counting waits for the rate limit.")] if rows else []
    if summary.imported:
        notes.append(Note("Unknown: the conversations were recorded elsewhere."))
    else:
        took = "The grading took" if summary.judged_from else "The run took"
        notes.append(Note(f"{took} {time_against_floor(summary)}. {head_start_note(summary)}".strip()))
    if bound := bottleneck_in_words(summary):
        cause, stop, advice = bound.partition(". ")  # the cause may name a key, and the advice a setting
        notes.append(
            Note(
                UntrustedText(cause + stop.strip()) if summary.binding == "allowance" else cause + stop.strip(),
                f" {advice}".rstrip(),
            )
        )
    return Section("time", "Time", [Grid(("latency", "p50", "p95", "turns"), rows)] if rows else [], notes)


def plan_section(report: Report) -> Section:
    """Build the section that compares the plan with what the run took."""
    if report.run.manifest.plan is None:
        return Section("plan", "Plan against actual")
    heading = "guessed" if is_a_guess(report.run.manifest.plan) else "planned"
    grid = Grid(("", heading, "actual", "plan off by"), list(_plan_rows(report)))
    if report.run.summary.state != "finished":  # how far the plan is off is not known yet
        grid = Grid(("", heading, "so far"), [Row(row.cells[:3]) for row in grid.rows])
    if (rounds := report.run.summary.rounds) and rounds.stopped_for:
        early = Note(f"The plan is for all {rounds.most} rounds, and the run needed {rounds.played}.")
        return Section("plan", "Plan against actual", [grid], [early])
    partial = Note("The plan is for the whole run, which is not complete.", warns=True)
    return Section("plan", "Plan against actual", [grid], [] if report.run.summary.complete else [partial])


def _plan_rows(report: Report) -> Iterator[Row]:
    plan, summary = report.run.manifest.plan, report.run.summary
    assert plan
    yield _planned_and_actual("cost", plan.cost_usd, summary.cost_usd, dollars)
    for role in ROLES:
        if role in plan.roles and role in summary.roles and len(summary.roles) > 1:
            yield _planned_and_actual(
                f"of it, {role}", plan.roles[role].cost_usd, summary.roles[role].cost_usd, dollars
            )
    yield _planned_and_actual("calls", plan.usage.calls, summary.usage.calls, "{:,}".format)
    yield _planned_and_actual("tokens in", plan.usage.input_tokens, summary.usage.input_tokens, "{:,}".format)
    yield _planned_and_actual("tokens out", plan.usage.output_tokens, summary.usage.output_tokens, "{:,}".format)
    yield _planned_and_actual(
        "floor", plan.floor_seconds, summary.floor_seconds if summary.allowances else None, duration
    )
    yield _planned_and_actual("time", plan.wall_seconds, summary.wall_seconds, duration)


def _planned_and_actual(
    label: str, planned: Figure | None, actual: Figure | None, shown: Callable[[Figure], str]
) -> Row:
    off = f"{planned / actual - 1:+z.1%}" if actual and planned is not None else "-"
    return Row((label, *("unknown" if figure is None else shown(figure) for figure in (planned, actual)), off))
