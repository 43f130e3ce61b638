"""Renders a report as one self-contained HTML file, from the templates in page/."""

import hashlib
import json
import math
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from tokenfloor.analysis import ArmFindings, Cliff, Estimate, RunData
from tokenfloor.core.record import Json
from tokenfloor.core.transcript import Turn
from tokenfloor.reports.contents import Report, interval_of
from tokenfloor.reports.conversations import Listed, conversation_row, conversation_view, list_conversations
from tokenfloor.reports.page_files import joined_script, joined_styles
from tokenfloor.reports.sections import graded_by_turn, report_sections
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import (
    counted,
    counts_in_words,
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
    waiting = {each.name: each for each in listed}

    def with_turns() -> Iterator[tuple[Listed, Sequence[Turn]]]:
        for transcript in run.transcripts():
            if each := waiting.pop(transcript.conversation, None):
                yield each, transcript.turns
        yield from ((each, ()) for each in waiting.values())

    rows, written, left_out = [], 0, 0
    for each, turns in with_turns():
        rows.append(conversation_row(each, turns))
        if turns and written >= max_characters / (2 if each.status == "passed" else 1):
            view, left_out = conversation_view(each, ()) | {"turns": [], "missing": _LEFT_OUT}, left_out + 1
        else:
            view = conversation_view(each, turns)
        text = _in_script(view)
        written += len(text)
        yield each.number, text
    full = f"This page is full, so it leaves out {counted(left_out, 'transcript')}, and does not search them."
    yield None, _in_script({"rows": sorted(rows, key=lambda row: row["number"]), "notices": [full] * bool(left_out)})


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
    script, style = joined_script("report.js"), joined_styles("base.css", "report.css", "viewer.css")
    loader = PackageLoader(__package__, "page")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["percent"] = lambda value: f"{value:.2f}%"
    run = report.run
    return pages.get_template("report.html").generate(
        summary=run.summary,
        gate=gate_words(run.summary),
        about=list(_about(report)),
        tiles=list(_tiles(report)),
        sections=report_sections(report),
        plots=plots(graded_by_turn(report)),
        viewer_data=viewer_data(run),
        style=style,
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


def _tiles(report: Report) -> Iterator[Tile]:
    summary, findings = report.run.summary, report.findings
    counts = counts_in_words(findings.pass_rate)
    if rate := interval_of(findings.pass_rate):
        yield Tile("Pass rate", share(rate.value), (f"95% interval: {share_between(rate)}", counts), rate)
    else:
        yield Tile("Pass rate", "none graded", (counts,))
    if (k := len(findings.pass_k)) > 1:
        chance = findings.pass_k[k]
        yield Tile(f"Pass^{k}", share(chance.value), (share_between(chance), f"all {k} tries pass"))
    elif len(findings.arms) == 1 and (score := findings.arms[0].score):
        yield Tile("Mean score", f"{score.value:.2f}", (f"{score.low:.2f} to {score.high:.2f}", "out of 5"))
    if (found := summary.evaluations) and found.score is not None:
        yield Tile(
            "Evaluators", f"{found.score:.2f}", ("out of 1", f"{len(found.dropped)} dropped" * bool(found.dropped))
        )
    calls = counted(summary.usage.calls, "call") if summary.usage_known else "no token counts"
    yield Tile("Cost", dollars(summary.cost_usd), (calls,))
    floor = f"the floor is {duration(summary.floor_seconds)}" if summary.floor_seconds >= 0.05 else ""
    if summary.imported:
        yield Tile("Time", "unknown", ("recorded elsewhere",))
    else:
        yield Tile("Time", duration(summary.wall_seconds), (floor,))
    if taken := findings.latency:
        yield Tile("Agent, p50", latency_in_words(taken.p50_seconds), (f"p95 {latency_in_words(taken.p95_seconds)}",))
