"""A report as one HTML file that asks for nothing else."""

import hashlib
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from tokenfloor.analysis import Estimate
from tokenfloor.reports.figures import counts_in_words, interval_of, latency_in_words, share, share_between
from tokenfloor.reports.report.contents import Report
from tokenfloor.reports.report.outline import outline
from tokenfloor.reports.report.page.conversations import conversation_documents
from tokenfloor.reports.report.page.plot import plots
from tokenfloor.reports.report.sections.quality import graded_by_turn
from tokenfloor.reports.summary import gate_words
from tokenfloor.reports.wording import counted, dollars, duration


@dataclass(frozen=True)
class Tile:
    label: str
    figure: str
    lines: tuple[str, ...]
    interval: Estimate | None = None


def report_page(report: Report) -> Iterator[str]:
    folder = files(__package__)
    script, style = ((folder / name).read_text("utf-8") for name in ("report.js", "report.css"))
    loader = PackageLoader(__package__, ".")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters["percent"] = lambda value: f"{value:.2f}%"
    run = report.run
    return pages.get_template("report.html").generate(
        summary=run.summary,
        gate=gate_words(run.summary),
        about=list(_about(report)),
        tiles=list(_tiles(report)),
        sections=outline(report),
        plots=plots(graded_by_turn(report)),
        arms=list(run.manifest.suite.arms),
        tags=list(report.findings.tags),
        set_apart=report.findings.set_apart,
        conversations=conversation_documents(run),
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
