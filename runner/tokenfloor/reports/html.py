"""Renders a report or a comparison as one self-contained HTML file, from the templates in page/."""

import hashlib
import json
import math
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from tokenfloor.analysis import ArmFindings, Cliff, Estimate, RunData
from tokenfloor.analysis.comparison import Comparison, joint_gate
from tokenfloor.analysis.sides import Side, arms_of
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.core.transcript import Turn
from tokenfloor.reports.compare import gate_in_words
from tokenfloor.reports.comparison_page import comparison_layout
from tokenfloor.reports.contents import Report, interval_of
from tokenfloor.reports.conversations import Listed, conversation_row, conversation_view, list_conversations
from tokenfloor.reports.headline import arm_headlines, cost_name, time_name
from tokenfloor.reports.page_files import joined_script, joined_styles
from tokenfloor.reports.sections import graded_by_turn, report_sections
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import (
    counted,
    dollars,
    duration,
    figure_with_interval,
    latency_in_words,
    share,
    share_between,
    share_with_interval,
)

_MAX_LABELS = 15

# The limit on one page's transcripts. Passed conversations may fill only half, which keeps room for the others.
MAX_CHARACTERS = 100_000_000
_LEFT_OUT = "This page is full, so it leaves out this transcript. `tokenfloor show` and `tokenfloor serve` have it."


@dataclass(frozen=True)
class Mark:
    """One turn's value and interval in a plot. Positions are in percent of the panel, so that it fits any width."""

    x: float
    y: float
    low: float
    high: float
    words: str


@dataclass(frozen=True)
class Panel:
    """The plot of one measure by turn."""

    measure: str
    title: str
    ticks: Mapping[str, float]
    segments: Sequence[Sequence[Mark]]  # a line does not cross a turn that has no value
    cliff: Cliff | None


@dataclass(frozen=True)
class Plot:
    """The panels of one arm."""

    arm: str | None
    step: float  # the width of a turn
    labels: Mapping[int, float]
    panels: Sequence[Panel]


def plots(arms: Sequence[ArmFindings]) -> list[Plot]:
    """Lay out a plot for each arm. All have the same scales, so that arms can be compared by eye."""
    last = max((point.turn for arm in arms for point in arm.turns), default=1)
    return [_plot(arm, last) for arm in arms]


def _plot(arm: ArmFindings, last_turn: int) -> Plot:
    step = 100 / last_turn
    cliffs = {cliff.measure: cliff for cliff in arm.cliffs}

    def segments(
        values: Mapping[int, Estimate | None], y_of: Callable[[float], float], words: Callable[[Estimate], str]
    ) -> list[list[Mark]]:
        marks = [
            Mark((turn - 0.5) * step, y_of(e.value), y_of(e.low), y_of(e.high), f"Turn {turn}: {words(e)}")
            if e
            else None
            for turn, e in values.items()
        ]
        return [list(filter(None, group)) for known, group in groupby(marks, bool) if known]

    scores = segments({point.turn: point.score for point in arm.turns}, _y_of_score, figure_with_interval)
    broken = segments({point.turn: point.broken for point in arm.turns}, _y_of_share, share_with_interval)
    score_ticks = {str(score): _y_of_score(score) for score in range(1, 6)}
    share_ticks = {f"{share:.0%}": _y_of_share(share) for share in (0, 0.5, 1)}
    panels = (
        Panel("score", "Judge's score", score_ticks, scores, cliffs.get("score")),
        Panel("broken", "Conversations that broke a check in the turn", share_ticks, broken, cliffs.get("broken")),
    )
    every = math.ceil(last_turn / _MAX_LABELS)
    labels = {turn: (turn - 0.5) * step for turn in range(every, last_turn + 1, every)}
    return Plot(arm.arm, step, labels, [panel for panel in panels if panel.segments])


def _y_of_score(score: float) -> float:
    return 25 * (5 - score)


def _y_of_share(share: float) -> float:
    return 100 * (1 - share)


def viewer_data(run: RunData, max_characters: int = MAX_CHARACTERS) -> Iterator[tuple[int | None, str]]:
    """Yield the viewer's JSON: each conversation with its number, and last, with None, the rows of the list."""
    listed = list_conversations(run.manifest, run.summary, list(run.scenarios.values()), run.outcomes)
    rows, written, left_out = [], 0, 0
    for each, turns in _with_turns(run, {each.name: each for each in listed}):
        rows.append(conversation_row(each, turns))
        if turns and written >= max_characters / (2 if each.status == "passed" else 1):
            view, left_out = _left_out(each), left_out + 1
        else:
            view = conversation_view(each, turns)
        text = _in_script(view)
        written += len(text)
        yield each.number, text
    full = f"This page is full, so it leaves out {counted(left_out, 'transcript')}, and does not search them."
    yield None, _in_script({"rows": sorted(rows, key=lambda row: row["number"]), "notices": [full] * bool(left_out)})


def _with_turns(run: RunData, waiting: dict[str, Listed]) -> Iterator[tuple[Listed, Sequence[Turn]]]:
    """Yield each of the conversations with its turns, reading the transcripts once. It empties `waiting` as it goes."""
    for transcript in run.transcripts():
        if each := waiting.pop(transcript.conversation, None):
            yield each, transcript.turns
    yield from ((each, ()) for each in waiting.values())


def _left_out(listed: Listed) -> Json:
    return conversation_view(listed, ()) | {"turns": [], "missing": _LEFT_OUT}


def _in_script(document: Json) -> str:
    """Return JSON that is safe inside a <script> element."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


@dataclass(frozen=True)
class Tile:
    """A headline figure at the top of the page."""

    label: str
    figure: str
    lines: tuple[str, ...]
    interval: Estimate | None = None


def report_page(report: Report) -> Iterator[str]:
    """Yield the HTML report in pieces, so that a large one is never held in memory."""
    run, comparison, pairs = report.run, None, ""
    if report.comparisons:
        listed = list_conversations(run.manifest, run.summary, list(run.scenarios.values()), run.outcomes)
        numbers = {each.name: each.number for each in listed}
        comparison = comparison_layout(arms_of(run), report.comparisons)
        pairs = _in_script(comparison.script_data(lambda _, outcome: numbers[outcome.conversation]))
    return _page(
        "report",
        summary=run.summary,
        gate=gate_words(run.summary),
        about=list(_about(report)),
        comparison=comparison,
        pairs=pairs,
        tiles=[*(() if comparison else _result_tiles(report)), *_spend_tiles(report)],
        sections=report_sections(report),
        plots=plots(graded_by_turn(report)),
        viewer_data=viewer_data(run),
    )


def comparison_page(sides: Sequence[Side], comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Yield the page of `compare --html` in pieces. It has the transcripts of the scenarios that changed."""
    layout, gate = comparison_layout(sides, comparisons), joint_gate(comparisons)
    wanted: list[dict[str, Listed]] = [{} for _ in sides]
    numbers = count()

    def number_of(place: int, outcome: Outcome) -> int:
        name, scenario = outcome.conversation, sides[place].run.scenarios.get(outcome.scenario)
        return wanted[place].setdefault(name, Listed(next(numbers), name, scenario, outcome, arm=outcome.arm)).number

    def conversations() -> Iterator[tuple[int, str]]:
        for side, waiting in zip(sides, wanted, strict=True):
            written = 0
            for each, turns in _with_turns(side.run, waiting):
                text = _in_script(
                    _left_out(each) if written >= MAX_CHARACTERS / len(sides) else conversation_view(each, turns)
                )
                written += len(text)
                yield each.number, text

    return _page(
        "compare",
        comparison=layout,
        pairs=_in_script(layout.script_data(number_of)),
        suites=list(dict.fromkeys(side.run.summary.suite for side in sides)),
        gate=gate and (gate.result, gate_in_words(gate).partition(": ")[2]),
        conversations=conversations(),
    )


def _page(name: str, **values: object) -> Iterator[str]:
    """Fill the template of this name, with the script of this name and the styles written into it."""
    script = joined_script(f"{name}.js")
    loader = PackageLoader(__package__, "page")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["percent"] = lambda value: f"{value:.2f}%"
    return pages.get_template(f"{name}.html").generate(
        values,
        style=joined_styles("base.css", "report.css", "viewer.css", "comparison.css"),
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _about(report: Report) -> Iterator[str]:
    manifest = report.run.manifest
    yield f"{manifest.created_at:%Y-%m-%d %H:%M %Z}"
    if manifest.source:
        yield f"the conversations of {manifest.source.run_id}"
    yield counted(manifest.scenario_count, "scenario")
    if manifest.suite.repeats > 1:
        yield counted(manifest.suite.repeats, "repeat")
    if manifest.suite.arms:
        yield counted(len(manifest.suite.arms), "arm")
    agents = (manifest.models.get(suite.agent.model) for suite in manifest.suite.played())
    yield from dict.fromkeys(f"agent {model.name}" for model in agents if model)


def _result_tiles(report: Report) -> Iterator[Tile]:
    """Yield the figures of a run with one agent. With several arms, the comparison has them for each."""
    [headline], [arm] = arm_headlines(report.run.summary), report.findings.arms
    if rate := interval_of(arm.pass_rate):
        lines = (f"95% interval: {share_between(rate)}", headline.counts, headline.weighting)
        yield Tile(headline.pass_rate_name, headline.pass_rate, lines, rate)
    else:
        yield Tile("Pass rate", "none graded", (headline.counts,))
    if (k := len(arm.pass_k)) > 1:
        chance = arm.pass_k[k]
        yield Tile(f"Pass^{k}", share(chance.value), (share_between(chance), f"all {k} tries pass"))
    if score := arm.score:
        yield Tile("Mean score", headline.mean_score, (f"{score.low:.2f} to {score.high:.2f}", "out of 5"))
    if headline.evaluators_score and (found := report.run.summary.evaluations):
        dropped = f"{len(found.dropped)} dropped" * bool(found.dropped)
        yield Tile("Evaluators' score", headline.evaluators_score, ("out of 1", dropped))
    if taken := arm.latency:
        yield Tile("Latency, p50", latency_in_words(taken.p50_seconds), (f"p95 {latency_in_words(taken.p95_seconds)}",))


def _spend_tiles(report: Report) -> Iterator[Tile]:
    summary = report.run.summary
    cost = seconds = "so far" if summary.conversations.unfinished else "for all arms" if report.comparisons else ""
    if (original := summary.original) and original.wall_seconds is not None:
        cost = (
            f"the original run cost {'an unknown amount' if original.cost_usd is None else dollars(original.cost_usd)}"
        )
        seconds = f"the original run took {duration(original.wall_seconds)}"
    calls = counted(summary.usage.calls, "call") if summary.usage_known else "no token counts"
    yield Tile(cost_name(summary), dollars(summary.cost_usd), (cost, calls))
    floor = f"the floor is {duration(summary.floor_seconds)}" if summary.floor_seconds >= 0.05 else ""
    if summary.imported:
        yield Tile("Time", "unknown", ("recorded elsewhere",))
    else:
        yield Tile(time_name(summary), duration(summary.wall_seconds), (seconds, floor))
