"""The sections on how well the agent did, and how sure that is."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from tokenfloor.analysis import ArmFindings, Cliff, Rate, Resolution
from tokenfloor.reports.contents import Grid, Note, Report, Row, Section, UntrustedText, arm_caption, arm_opening, named
from tokenfloor.reports.wording import (
    counted,
    dollars,
    duration,
    figure_with_interval,
    interval_of,
    share,
    share_between,
    share_with_interval,
)

_FIRST_KS = 8


def rates_section(report: Report) -> Section:
    findings, summary = report.findings, report.run.summary
    arms = [arm for arm in findings.arms if arm.arm]
    rates: list[tuple[str, Rate]] = [("all", findings.pass_rate)]
    rates += [(UntrustedText(f"arm {arm.arm}"), arm.pass_rate) for arm in arms]
    notes = []
    if apart := findings.set_apart:
        rates.append(("without those set apart", apart.pass_rate_without))
        strayed = f"Set apart: the simulated user left its goal in {counted(len(apart.conversations), 'conversation')}"
        notes.append(Note(f"{strayed}, which the gate still counts: ", *named(apart.conversations), warns=True))
    for arm in findings.arms:
        rates += [
            (UntrustedText(f"tag {tag}{f' in {arm.arm}' if arm.arm else ''}"), rate) for tag, rate in arm.tags.items()
        ]
    if unfinished := summary.conversations.total - summary.conversations.done:
        notes.append(Note(f"{counted(unfinished, 'conversation')} did not finish, and no rate has them.", warns=True))
    if summary.checks_not_exercised:
        notes.append(
            Note(f"{counted(summary.checks_not_exercised, 'check')} not exercised: the tool was never called.")
        )
    notes.append(Note("Each scenario weighs the same, however often it was played. Errored is outside every rate."))
    return Section("rates", "Pass rates", [_rates_grid(rates, first_is_whole=True)], notes)


def graded_by_turn(report: Report) -> list[ArmFindings]:
    return [arm for arm in report.findings.arms if any(point.score or point.broken for point in arm.turns)]


def turns_section(report: Report) -> Section:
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
        notes += [Note(*arm_opening(arm.arm), cliff_in_words(cliff), warns=True) for cliff in arm.cliffs]
        if crashes := _crashes(report, arm):
            notes.append(Note(*arm_opening(arm.arm), crashes, warns=True))
        elif len(arm.turns) > 1 and not arm.cliffs:
            notes.append(
                Note(*arm_opening(arm.arm), "No cliff: no step from one turn to the next is worse beyond noise.")
            )
        if arm.score:
            notes.append(Note(*arm_opening(arm.arm), f"The mean score is {figure_with_interval(arm.score)}, out of 5."))
    return Section("turns", "Turn by turn", grids, notes)


def _crashes(report: Report, arm: ArmFindings) -> str:
    """A turn that the agent never finished has no score, so the plot alone would look well."""
    crashed = (o for o in report.run.outcomes if o.arm == arm.arm and o.ending.by == "agent_failure")
    if not (turns := Counter(report.run.spend[outcome.conversation].turns for outcome in crashed)):
        return ""
    where = f"{counted(turns.total(), 'conversation')}, most often in turn {turns.most_common(1)[0][0]}"
    return f"The agent raised, hung or looped in {where}. The scores do not show that."


def cliff_in_words(cliff: Cliff) -> str:
    if cliff.measure == "score":
        return f"A cliff at turn {cliff.turn}: the score falls from {cliff.before:.2f} to {cliff.after:.2f}."
    return f"A cliff at turn {cliff.turn}: broken checks rise from {share(cliff.before)} to {share(cliff.after)}."


def reliability_section(report: Report) -> Section:
    grids = []
    for arm in report.findings.arms:
        if len(arm.pass_k) > 1:
            rows = [
                Row((f"pass^{k}", share(chance.value), share_between(chance), f"{chance.scenarios:,}"), chance)
                for k, chance in arm.pass_k.items()
                if k <= _FIRST_KS or k == len(arm.pass_k)
            ]
            grids.append(Grid(("", "all pass", "95% interval", "scenarios"), rows, arm_caption(arm.arm)))
    whole = report.findings.pass_rate
    left_out = f"({whole.errored:,} errored, {whole.unscored:,} unscored)"
    note = Note(f"pass^k is the chance that k tries of one scenario all pass {left_out}.")
    return Section("reliability", "Reliability", grids, [note] if grids else [])


def noise_section(report: Report) -> Section:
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
                    Note(*arm_opening(arm.arm), f"The noise floor: two identical runs of one repeat differ {spread}.")
                )
                flaky = f"{counted(len(floor.flaky), 'scenario')} both passed and failed: "
                notes.append(Note(*arm_opening(arm.arm), flaky, *named(floor.flaky)))
            else:
                scores = "" if floor.score is None else f" The mean score moves by up to {floor.score:.2f}."
                notes.append(
                    Note(*arm_opening(arm.arm), f"The noise floor: no scenario both passed and failed.{scores}")
                )
        if arm.resolution:
            notes.append(Note(*arm_opening(arm.arm), _resolution_in_words(arm.resolution)))
    if any(arm.resolution and not arm.resolution.measured for arm in report.findings.arms):
        notes.append(Note("Without repeats, the noise is taken at its worst. A run with --repeats 5 measures it."))
    return Section("noise", "Noise floor and resolution", grids, notes)


def _resolution_in_words(resolution: Resolution) -> str:
    found = "This suite is too small to show any change of pass rate."
    if resolution.change is not None:
        found = f"The smallest change that this suite finds {resolution.power:.0%} of the time"
        found += f" is {resolution.change * 100:.1f} points."
    needed = resolution.five_points
    price = [] if needed.cost_usd is None else [dollars(Decimal(needed.cost_usd))]
    price += [] if needed.minutes is None else [duration(needed.minutes * 60)]
    each_run = f": {' and '.join(price)} a run" if price else ""
    return f"{found} Five points would take about {needed.scenarios:,} scenarios{each_run}."


def _rates_grid(rates: list[tuple[str, Rate]], caption: str = "", first_is_whole: bool = False) -> Grid:
    counts = ["passed", "failed", "errored", "unscored", *["ungraded"] * any(rate.ungraded for _, rate in rates)]

    def rows() -> Iterator[Row]:
        for index, (name, rate) in enumerate(rates):
            found = interval_of(rate)
            figures = (share(found.value), share_between(found)) if found else ("none graded", "-")
            cells = (name, *figures, *(f"{getattr(rate, count):,}" for count in counts))
            yield Row(cells, found, strong=first_is_whole and not index)

    return Grid(("", "pass rate", "95% interval", *counts), list(rows()), caption)
