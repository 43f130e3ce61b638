"""Renders a comparison of two runs, for the terminal and as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenfloor.analysis.against import RoundsPlan
from tokenfloor.analysis.baseline_gate import BaselineGate
from tokenfloor.analysis.comparison import Broken, Compared, Comparison, Flip, Letter
from tokenfloor.analysis.measures import Difference, Ratio
from tokenfloor.analysis.power import FIVE_POINTS, POWER
from tokenfloor.core.baseline import Rounds
from tokenfloor.reports.contents import rate_in_words
from tokenfloor.reports.terminal import label_grid
from tokenfloor.reports.wording import (
    code_span,
    counted,
    counts_in_words,
    dollars,
    duration,
    escape_controls,
    latency_in_words,
)

HEADINGS = ("", "a", "b", "change", "on scenarios like these", "p", "b is")
_MAX_FLIPS_NAMED = 20

_STYLES = {"better": "green", "passed": "green", "worse": "red", "failed": "red", "undecided": "yellow"}


def _headline(comparison: Comparison) -> str:
    rate, resolution = comparison.pass_rate, comparison.resolution
    if rate is None:
        return "No verdict: no scenario is graded on both sides."
    if rate.verdict != "within noise":
        moved = f"{'fell' if rate.difference < 0 else 'rose'} by {abs(rate.difference) * 100:.1f} points"
        beyond = "" if rate.on_scenarios_like_these == rate.verdict else " It may not hold on other scenarios."
        return f"On this suite, b is {rate.verdict} than a: the pass rate {moved}.{beyond}"
    found = "On this suite, b's pass rate is within noise of a's, but this could have missed"
    if resolution is None:
        return f"{found} any change: b has no new trial."
    size = "any change" if resolution.change is None else f"a change of less than {resolution.change * 100:.1f} points"
    if resolution.change is not None and resolution.change <= FIVE_POINTS:
        return f"{found} {size}."
    return (
        f"{found} {size}. To detect 5 points, you would need about "
        f"{counted(resolution.repeats_for_five_points, 'repeat')} on each side, "
        f"or {counted(resolution.scenarios_for_five_points, 'scenario')}."
    )


def _rounds_in_words(rounds: Rounds) -> str:
    played = f"{rounds.played} of {rounds.most}"
    if rounds.stopped_for == "worse":
        return f"{played}: it stopped once a drop was beyond noise."
    if rounds.stopped_for == "futility":
        return f"{played}: it stopped because the rest were unlikely to show a drop."
    return f"{played}."


def _side_in_words(side: Compared) -> str:
    words = f"{rate_in_words(side.pass_rate)}; {counts_in_words(side.pass_rate)}"
    if taken := side.latency:
        p50, p95 = latency_in_words(taken.p50_seconds), latency_in_words(taken.p95_seconds)
        words += f"; a turn takes p50 {p50}, p95 {p95}"
    return words


def _measure_rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    if rate := comparison.pass_rate:
        change, interval = f"{rate.difference * 100:+.1f} points", f"{rate.low * 100:+.1f} to {rate.high * 100:+.1f}"
        yield "pass rate", f"{rate.a:.1%}", f"{rate.b:.1%}", change, interval, _p(rate.p_value), rate.verdict
    if comparison.score:
        yield _score_row("mean score", comparison.score)
    if comparison.evaluators_score:
        yield _score_row("evaluators, weighted", comparison.evaluators_score)
    yield from (_score_row(key, change) for key, change in comparison.evaluators.items())
    yield _ratio_row("agent tokens a conversation", comparison.tokens, lambda tokens: f"{tokens:,.0f}")
    yield _ratio_row("agent cost a conversation", comparison.cost_usd, lambda cost: dollars(Decimal(cost)))
    yield _ratio_row("agent time a turn", comparison.latency_seconds, latency_in_words)
    if comparison.latency_p95_seconds:
        yield _ratio_row("agent time a turn, p95", comparison.latency_p95_seconds, latency_in_words)


def _turn_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    return [_score_row(f"score in turn {turn}", change) for turn, change in comparison.score_by_turn.items()]


def _winners(comparison: Comparison) -> dict[str, str]:
    by_tokens = comparison.cheaper_by == "tokens"
    spent = comparison.tokens if by_tokens else comparison.cost_usd
    return {
        "Cheaper": _winner(comparison.cheaper, spent) + (" (by tokens)" if by_tokens and spent else ""),
        "Faster": _winner(comparison.faster, comparison.latency_seconds),
    }


def _flips(comparison: Comparison) -> dict[str, str]:
    broken = {each.scenario for each in comparison.broken}
    groups: dict[str, Sequence[Broken | Flip]] = {
        "Broke": comparison.broken,
        "Now fail": [flip for flip in comparison.flipped if flip.b < flip.a and flip.scenario not in broken],
        "Now pass": [flip for flip in comparison.flipped if flip.b > flip.a],
    }
    return {label: _flip_list(group) for label, group in groups.items() if group}


def _gate_in_words(gate: BaselineGate) -> str:
    reasons = "; ".join(gate.reasons) or f"no regression beyond noise and tolerance in {', '.join(gate.checked)}"
    return f"{gate.result.capitalize()}: {reasons}."


def _score_row(label: str, score: Difference) -> tuple[str, ...]:
    interval = f"{score.low:+.2f} to {score.high:+.2f}"
    figures = f"{score.a:.2f}", f"{score.b:.2f}", f"{score.difference:+.2f}"
    return label, *figures, interval, _p(score.p_value), score.verdict


def _p(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _ratio_row(label: str, change: Ratio | None, shown: Callable[[float], str]) -> tuple[str, ...]:
    if change is None:
        return label, "", "", "unknown", "", "", ""
    moved = "" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    interval = "none" if change.p_value is None else ""
    if change.low is not None and change.high is not None:
        interval = f"{change.low - 1:+.1%} to " + (f"{change.high - 1:+.1%}" if change.high < 101 else "over +10,000%")
    return label, shown(change.a), shown(change.b), moved, interval, _p(change.p_value), change.verdict


def _winner(letter: Letter | None, change: Ratio | None) -> str:
    if change is None:
        return "unknown"
    if letter is None:
        return "neither"
    return f"{letter}, though within noise" if change.verdict == "within noise" else letter


def _flip_list(group: Sequence[Broken | Flip]) -> str:
    more = f" and {len(group) - _MAX_FLIPS_NAMED:,} more" if len(group) > _MAX_FLIPS_NAMED else ""
    return f"{counted(len(group), 'scenario')}: {', '.join(flip.scenario for flip in group[:_MAX_FLIPS_NAMED])}{more}"


def rounds_plan_in_words(plan: RoundsPlan, detect: float | None) -> str:
    """Say what a run against a baseline is likely to take, and what it can find."""
    return " ".join(_rounds_plan_sentences(plan, detect))


def _rounds_plan_sentences(plan: RoundsPlan, detect: float | None) -> Iterator[str]:
    def price(cost: Decimal | None, seconds: float | None) -> str:
        known = [*([] if cost is None else [dollars(cost)]), *([] if seconds is None else [duration(seconds)])]
        return f" ({', '.join(known)})" if known else ""

    against = f"Against {escape_controls(plan.baseline)}"
    most = counted(plan.most_rounds, "round") + price(plan.greatest_cost_usd, plan.greatest_seconds)
    if plan.most_rounds == 1:
        yield f"{against}: {most}. With --repeats 4 it would find smaller drops, and could stop early."
    else:
        expected = f"{plan.expected_rounds:.1f} rounds{price(plan.expected_cost_usd, plan.expected_seconds)}"
        yield f"{against}: about {expected} if nothing has changed, and at most {most}."
    if plan.resolution is None:
        yield "That is too little to find a drop of pass rate."
    else:
        yield f"That finds a drop of {plan.resolution * 100:.1f} points or more, {POWER:.0%} of the time."
    if detect and (plan.resolution is None or plan.resolution > detect):
        yield f"So --detect {detect * 100:g} will probably exit 3. Give both runs more repeats, or more scenarios."


def comparison_view(comparison: Comparison) -> RenderableType:
    """Render a comparison for the terminal. The verdict comes last, so that it stays on the screen."""
    sides = label_grid()
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        sides.add_row(letter, Text.assemble((escape_controls(side.name), "bold"), f": {_side_in_words(side)}"))

    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading, justify in zip(HEADINGS, "<>>>>><", strict=True):
        table.add_column(heading, justify="left" if justify == "<" else "right", overflow="fold")
    for *cells, verdict in (*_measure_rows(comparison), *_turn_rows(comparison)):
        table.add_row(*cells, Text(verdict, _STYLES.get(verdict, "")))

    closing = label_grid()
    for label, text in (_flips(comparison) | _winners(comparison)).items():
        closing.add_row(label, escape_controls(text))
    for caveat in comparison.caveats:
        closing.add_row("Note", Text(escape_controls(caveat), "yellow"))
    if comparison.rounds:
        closing.add_row("Rounds", _rounds_in_words(comparison.rounds))
    closing.add_row("Verdict", Text(_headline(comparison), _STYLES.get(comparison.verdict or "", "")))
    if gate := comparison.gate:
        closing.add_row("Gate", Text(_gate_in_words(gate), _STYLES[gate.result]))
    return Group(sides, "", table, "", closing)


def comparison_markdown(comparison: Comparison) -> Iterator[str]:
    """Yield the lines of a comparison as Markdown, for a pull request."""
    yield from (f"### {code_span(comparison.b.name)} against {code_span(comparison.a.name)}", "")
    if comparison.gate:
        yield from (f"**Gate.** {_gate_in_words(comparison.gate)}", "")
    yield from (_headline(comparison), "")
    yield from _markdown_table(_measure_rows(comparison))
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        yield f"- **{letter}**, {code_span(side.name)}: {_side_in_words(side)}"
    yield from (f"- **{label}**: {text}" for label, text in _winners(comparison).items())
    yield from (f"- **{label}**: {code_span(text)}" for label, text in _flips(comparison).items())
    if comparison.rounds:
        yield f"- **Rounds**: {_rounds_in_words(comparison.rounds)}"
    yield from (f"- **Note**: {code_span(caveat)}" for caveat in comparison.caveats)
    if turns := _turn_rows(comparison):
        yield from ("", "<details><summary>Score by turn</summary>", "", *_markdown_table(turns), "</details>")


def _markdown_table(rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for row in (HEADINGS, (":--", *["--:"] * 5, ":--"), *rows):
        yield "| " + " | ".join(row).replace("$", r"\$") + " |"
    yield ""
