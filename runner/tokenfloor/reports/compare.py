"""Renders comparisons of runs or arms with a baseline, for the terminal, as Markdown and as JSON."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenfloor.analysis.against import RoundsPlan
from tokenfloor.analysis.baseline_gate import MIN_LATENCY_RISE_SECONDS, BaselineGate
from tokenfloor.analysis.comparison import Broken, Compared, Comparison, Flip, Letter, joint_gate
from tokenfloor.analysis.measures import Difference, Ratio
from tokenfloor.analysis.power import FIVE_POINTS, POWER
from tokenfloor.core.baseline import Rounds
from tokenfloor.core.record import Json
from tokenfloor.reports.headline import pass_rate_name
from tokenfloor.reports.terminal import label_grid
from tokenfloor.reports.wording import (
    code_span,
    counted,
    counts_in_words,
    dollars,
    duration,
    escape_controls,
    latency_in_words,
    share,
)

HEADINGS = ("", "a", "b", "change", "on scenarios like these", "p", "b is")
_MAX_FLIPS_NAMED = 20

_STYLES = {"better": "green", "passed": "green", "worse": "red", "failed": "red", "undecided": "yellow"}


def verdict_sentence(comparison: Comparison, quote: Callable[[str], str] = str) -> str:
    """Say the result in one sentence that can be repeated without the table. `quote` escapes a side's name."""
    a, b = map(quote, short_names(comparison))
    if (rate := comparison.pass_rate) is None:
        return f"There is no verdict, because no scenario is graded in both {a} and {b}."
    where = "On this suite"
    if comparison.a.unfinished or comparison.b.unfinished:
        where = "On the conversations that finished"
    elif rate.scenarios < max(comparison.a.pass_rate.scenarios, comparison.b.pass_rate.scenarios):
        where = f"On the {counted(rate.scenarios, 'scenario')} graded in both"
    judged: str = "not clearly better or worse" if rate.verdict == "within noise" else rate.verdict
    clauses = [f"it passes {share(rate.b)} of the time, compared with {share(rate.a)}", *_other_changes(comparison)]
    if rate.verdict == "within noise" and len(clauses) > 1:  # it does differ, in something else
        judged = "not clearly more or less likely to pass"
    listed = f"{', '.join(clauses[:-1])}, and {clauses[-1]}" if len(clauses) > 1 else clauses[0]
    return f"{where}, {b} is {judged} than {a}: {listed}."


def short_names(comparison: Comparison) -> tuple[str, str]:
    """Name two arms of one run by the arms alone."""
    (run_a, _, arm_a), (run_b, _, arm_b) = comparison.a.name.partition("@"), comparison.b.name.partition("@")
    if run_a == run_b and arm_a and arm_b:
        return f"arm {arm_a}", f"arm {arm_b}"
    return comparison.a.name, comparison.b.name


def _other_changes(comparison: Comparison) -> Iterator[str]:
    """Yield a clause for each of score, cost and time that has changed beyond noise, and by enough to mention."""
    scores = {"the judge": comparison.score, "the evaluators": comparison.evaluators_score}
    for grader, score in scores.items():
        if score and score.verdict != "within noise":
            yield f"scores {'higher' if score.verdict == 'better' else 'lower'} with {grader}"
    if comparison.cheaper_by == "cost":
        yield from _ratio_clause(comparison.cost_usd, "costs {}", "less", "more")
    else:
        yield from _ratio_clause(comparison.tokens, "uses {} tokens", "fewer", "more")
    if (taken := comparison.latency_seconds) and abs(taken.b - taken.a) > MIN_LATENCY_RISE_SECONDS:
        yield from _ratio_clause(taken, "takes {} time to answer", "less", "more")


def _ratio_clause(change: Ratio | None, clause: str, less: str, more: str) -> Iterator[str]:
    if change and change.verdict != "within noise":
        if change.ratio is None:
            yield clause.format(more)
        elif abs(change.ratio - 1) >= 0.01:
            yield clause.format(f"{abs(change.ratio - 1):,.0%} {less if change.ratio < 1 else more}")


def verdict_limits(comparison: Comparison) -> str:
    """Say what the verdict does not show, if there is anything to say."""
    rate, resolution = comparison.pass_rate, comparison.resolution
    if rate is None:
        return ""
    if rate.verdict != "within noise":
        return "" if rate.on_scenarios_like_these == rate.verdict else "It may not hold on other scenarios."
    if resolution is None:
        return "This could have missed any change, because there is no new trial."
    size = "any change"
    if resolution.change is not None:
        size = f"a change of less than {resolution.change * 100:.1f} percentage points"
    missed = f"This could have missed {size} in the pass rate."
    if (resolution.change or 1) <= FIVE_POINTS or resolution.scenarios_for_five_points <= rate.scenarios:
        return missed
    return (
        f"{missed} To detect a change of 5 percentage points, you would need about "
        f"{counted(resolution.repeats_for_five_points, 'repeat')} on each side, "
        f"or {counted(resolution.scenarios_for_five_points, 'scenario')} "
        f"with {counted(resolution.repeats_of_those_scenarios, 'repeat')}."
    )


def several_comparisons_note(comparisons: Sequence[Comparison]) -> str:
    if len(comparisons) < 2:
        return ""
    return (
        f"These {len(comparisons)} comparisons share one chance of a false alarm, "
        "so each needs more evidence than it would alone."
    )


def _rounds_in_words(rounds: Rounds) -> str:
    played = f"{rounds.played} of {rounds.most}"
    if rounds.stopped_for == "worse":
        return f"{played}: it stopped once a drop was beyond noise."
    if rounds.stopped_for == "futility":
        return f"{played}: it stopped because the rest were unlikely to show a drop."
    return f"{played}."


def agent_cost(cost: float | None) -> str:
    return dollars(None if cost is None else Decimal(cost))


def _side_in_words(side: Compared, quote: Callable[[str], str]) -> str:
    rate, sentences = side.pass_rate, [counts_in_words(side.pass_rate, side.unfinished)]
    if rate.value is not None and rate.low is not None and rate.high is not None:
        interval = f"{share(rate.low)} to {share(rate.high)}"
        sentences.append(f"{pass_rate_name(side.unfinished)} {share(rate.value)} ({interval})")
    if side.model:
        sentences.append(f"Model {quote(side.model)}")
    if taken := side.latency:
        sentences.append(
            f"Latency p50 {latency_in_words(taken.p50_seconds)}, p95 {latency_in_words(taken.p95_seconds)}"
        )
    return ". ".join(sentences) + "."


def measure_rows(comparison: Comparison) -> Iterator[tuple[str, ...]]:
    """Yield the cells under HEADINGS. A row is named differently where pairing gives it other values than the sides."""
    a, b = comparison.a, comparison.b

    def named(name: str, change: Difference | Ratio | None, *own: float | None) -> str:
        paired = (change.a, change.b) if change else ()
        same = all(each is not None and math.isclose(each, other) for each, other in zip(own, paired, strict=False))
        return name if same else f"{name}, paired"

    if rate := comparison.pass_rate:
        change, interval = f"{rate.difference * 100:+z.1f} points", f"{rate.low * 100:+z.1f} to {rate.high * 100:+z.1f}"
        name = named("pass rate", rate, a.pass_rate.value, b.pass_rate.value)
        yield name, share(rate.a), share(rate.b), change, interval, _p(rate.p_value), rate.verdict
    if comparison.score:
        yield _score_row(named("mean score", comparison.score, a.mean_score, b.mean_score), comparison.score)
    if comparison.evaluators_score:
        yield _score_row("evaluators, weighted", comparison.evaluators_score)
    yield from (_score_row(key, change) for key, change in comparison.evaluators.items())
    yield _ratio_row("agent tokens a conversation", comparison.tokens, lambda tokens: f"{tokens:,.0f}")
    name = named("agent cost a conversation", comparison.cost_usd, a.cost_usd, b.cost_usd)
    yield _ratio_row(name, comparison.cost_usd, agent_cost)
    yield _ratio_row("latency, mean", comparison.latency_seconds, latency_in_words)
    if slowest := comparison.latency_p95_seconds:
        name = named("latency, p95", slowest, *(side.latency.p95_seconds if side.latency else None for side in (a, b)))
        yield _ratio_row(name, slowest, latency_in_words)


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


def gate_in_words(gate: BaselineGate) -> str:
    reasons = "; ".join(gate.reasons) or f"no regression beyond noise and tolerance in {', '.join(gate.checked)}"
    return f"{gate.result.capitalize()}: {reasons}."


def _score_row(label: str, score: Difference) -> tuple[str, ...]:
    interval = f"{score.low:+z.2f} to {score.high:+z.2f}"
    figures = f"{score.a:.2f}", f"{score.b:.2f}", f"{score.difference:+z.2f}"
    return label, *figures, interval, _p(score.p_value), score.verdict


def _p(value: float | None) -> str:
    return "" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _ratio_row(label: str, change: Ratio | None, shown: Callable[[float], str]) -> tuple[str, ...]:
    if change is None:
        return label, "", "", "unknown", "", "", ""
    moved = "" if change.ratio is None else f"{change.ratio - 1:+z.1%}"
    interval = "none" if change.p_value is None else ""
    if change.low is not None and change.high is not None:
        interval = f"{change.low - 1:+z.1%} to " + (
            f"{change.high - 1:+z.1%}" if change.high < 101 else "over +10,000%"
        )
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
        yield f"That finds a drop of {plan.resolution * 100:.1f} percentage points or more, {POWER:.0%} of the time."
    if detect and (plan.resolution is None or plan.resolution > detect):
        yield f"So --detect {detect * 100:g} will probably exit 3. Give both runs more repeats, or more scenarios."


def comparison_document(comparison: Comparison) -> Json:
    return comparison.model_dump(mode="json") | {"sentence": verdict_sentence(comparison)}


def comparisons_document(comparisons: Sequence[Comparison]) -> Json:
    """Return the JSON that `compare --json` prints."""
    if len(comparisons) == 1:
        return comparison_document(comparisons[0])
    gate = joint_gate(comparisons)
    return {"comparisons": list(map(comparison_document, comparisons)), "gate": gate and gate.model_dump(mode="json")}


def comparisons_view(comparisons: Sequence[Comparison]) -> RenderableType:
    """Render comparisons with one baseline for the terminal. Verdicts come last, so that they stay on the screen."""
    closing = label_grid()
    closing.add_row("Verdict", verdicts_view(comparisons))
    if gate := joint_gate(comparisons):
        closing.add_row("Gate", Text(escape_controls(gate_in_words(gate)), _STYLES[gate.result]))
    return Group(*(part for each in comparisons for part in (_measures_view(each), "")), closing)


def verdicts_view(comparisons: Sequence[Comparison]) -> RenderableType:
    lines = []
    for each in comparisons:
        lines.append(Text(verdict_sentence(each, escape_controls), _STYLES.get(each.verdict or "", "")))
        lines.append(Text(verdict_limits(each)))
    return Group(*filter(None, [*lines, Text(several_comparisons_note(comparisons))]))


def _measures_view(comparison: Comparison) -> RenderableType:
    sides = label_grid()
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        words = _side_in_words(side, escape_controls)
        sides.add_row(letter, Text.assemble((escape_controls(side.name), "bold"), f": {words}"))

    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading, justify in zip(HEADINGS, "<>>>>><", strict=True):
        table.add_column(heading, justify="left" if justify == "<" else "right", overflow="fold")
    for *cells, verdict in (*measure_rows(comparison), *_turn_rows(comparison)):
        table.add_row(*cells, Text(verdict, _STYLES.get(verdict, "")))

    closing = label_grid()
    for label, text in (_flips(comparison) | _winners(comparison)).items():
        closing.add_row(label, escape_controls(text))
    for caveat in comparison.caveats:
        closing.add_row("Note", Text(escape_controls(caveat), "yellow"))
    if comparison.rounds:
        closing.add_row("Rounds", _rounds_in_words(comparison.rounds))
    return Group(sides, "", table, "", closing)


def comparisons_markdown(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield the lines of comparisons with one baseline as Markdown, for a pull request."""
    candidates = ", ".join(code_span(each.b.name) for each in comparisons)
    yield from (f"### {candidates} against {code_span(comparisons[0].a.name)}", "")
    if gate := joint_gate(comparisons):
        quoted = gate.model_copy(update={"reasons": tuple(map(code_span, gate.reasons))})  # these start with names
        yield from (f"**Gate.** {gate_in_words(quoted if len(comparisons) > 1 else gate)}", "")
    yield from verdicts_markdown(comparisons)
    for each in comparisons:
        if len(comparisons) > 1:
            yield from ("", f"#### {code_span(each.b.name)}", "")
        yield from _measures_markdown(each)


def verdicts_markdown(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for each in comparisons:
        yield from (f"**{verdict_sentence(each, code_span)}** {verdict_limits(each)}".strip(), "")
    if note := several_comparisons_note(comparisons):
        yield from (note, "")


def _measures_markdown(comparison: Comparison) -> Iterator[str]:
    yield from _markdown_table(measure_rows(comparison))
    for letter, side in (("a", comparison.a), ("b", comparison.b)):
        yield f"- **{letter}**, {code_span(side.name)}: {_side_in_words(side, code_span)}"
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
