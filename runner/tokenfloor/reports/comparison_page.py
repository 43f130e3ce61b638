"""Lays out comparisons for a page: each side's figures, the verdicts, and the scenarios that changed.

page/comparison.html draws it, both in `compare --html` and in the report of a run with arms.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from tokenfloor.analysis import Estimate
from tokenfloor.analysis.comparison import Compared, Comparison
from tokenfloor.analysis.sides import Side
from tokenfloor.core.record import Json
from tokenfloor.core.results import Outcome
from tokenfloor.grading.headline import passed
from tokenfloor.reports.compare import (
    HEADINGS,
    agent_cost,
    measure_rows,
    several_comparisons_note,
    short_names,
    verdict_limits,
    verdict_sentence,
)
from tokenfloor.reports.contents import Grid, Row, interval_of
from tokenfloor.reports.headline import arm_headlines, pass_rate_name, weighting_note
from tokenfloor.reports.wording import counts_in_words, latency_in_words, one_line, share, share_between

# The kinds of change, in the order they are listed, with the status whose colour each takes.
_TONES = {"broke": "failed", "now fails": "failed", "now passes": "passed", "fell": "errored", "rose": "waiting"}

NumberOf = Callable[[int, Outcome], int]  # from a side's place and a conversation, to its number on the page


@dataclass(frozen=True)
class SideCard:
    """One side's own figures."""

    name: str
    model: str
    pass_rate_name: str
    pass_rate: str
    interval: Estimate | None
    lines: Sequence[str]
    figures: dict[str, str]


@dataclass(frozen=True)
class ChangedScenario:
    """A scenario whose pass rate differs between the baseline and a candidate."""

    scenario: str
    change: str
    a: Sequence[Outcome]
    b: Sequence[Outcome]

    @property
    def tone(self) -> str:
        return _TONES[self.change]

    @property
    def passes(self) -> list[str]:
        grades = ([grade for grade in map(passed, side) if grade is not None] for side in (self.a, self.b))
        return [f"{round(sum(each)):,} of {len(each):,}" for each in grades]

    @property
    def why(self) -> str:
        """Why it fails on the side that passes it less often."""
        worse = self.a if self.change in ("now passes", "rose") else self.b
        return next((one_line("; ".join(each.problems), 300) for each in worse if each.status == "failed"), "")


@dataclass(frozen=True)
class Candidate:
    """One side after the first, with how it compares."""

    place: int  # among the sides, where the baseline is 0
    names: tuple[str, str]
    tone: str
    verdict: str
    limits: str
    caveats: Sequence[str]
    measures: Grid
    changed: Sequence[ChangedScenario]

    def link(self, changed: ChangedScenario) -> str:
        return f"#/compare/{self.place}/{quote(changed.scenario, safe='')}"


@dataclass(frozen=True)
class ComparisonLayout:
    sides: Sequence[SideCard]
    candidates: Sequence[Candidate]
    note: str

    def script_data(self, number_of: NumberOf) -> Json:
        """Return what page/side-by-side.js needs: the conversations of each changed scenario, on both sides."""

        def listed(place: int, outcomes: Sequence[Outcome]) -> list[Json]:
            return [
                {"number": number_of(place, each), "repeat": each.repeat, "status": each.status} for each in outcomes
            ]

        return {
            str(candidate.place): {
                "names": candidate.names,
                "changed": [
                    {
                        "scenario": each.scenario,
                        "change": each.change,
                        "tone": each.tone,
                        "link": candidate.link(each),
                        "sides": [listed(0, each.a), listed(candidate.place, each.b)],
                    }
                    for each in candidate.changed
                ],
            }
            for candidate in self.candidates
        }


def comparison_layout(sides: Sequence[Side], comparisons: Sequence[Comparison]) -> ComparisonLayout:
    """Lay out the comparison of each side after the first with the first."""
    baseline, figures = sides[0], [comparisons[0].a, *(each.b for each in comparisons)]
    of_one_run = len({side.run.manifest.token for side in sides}) == 1
    names = [each.name for each in figures]
    if of_one_run:
        names = [short_names(comparisons[0])[0], *(short_names(each)[1] for each in comparisons)]
    candidates = []
    for place, comparison in enumerate(comparisons, 1):
        headings = ("", f"a: {names[0]}", f"b: {names[place]}", *HEADINGS[3:])
        candidates.append(
            Candidate(
                place=place,
                names=(names[0], names[place]),
                tone={"better": "passed", "worse": "failed"}.get(comparison.verdict or "", "waiting"),
                verdict=verdict_sentence(comparison),
                limits=verdict_limits(comparison),
                caveats=comparison.caveats,
                measures=Grid(headings, [Row(cells) for cells in measure_rows(comparison)]),
                changed=sorted(_changed(baseline, sides[place], comparison), key=lambda c: [*_TONES].index(c.change)),
            )
        )
    return ComparisonLayout(list(map(_card, names, sides, figures)), candidates, several_comparisons_note(comparisons))


def _card(name: str, side: Side, found: Compared) -> SideCard:
    rate, figures = interval_of(found.pass_rate), {}
    if found.mean_score is not None:
        figures["Mean score"] = f"{found.mean_score:.2f}"
    for headline in arm_headlines(side.run.summary) if side.repeat is None else ():
        if headline.arm == side.arm and headline.evaluators_score:
            figures["Evaluators' score"] = headline.evaluators_score
    figures["Agent cost per conversation"] = agent_cost(found.cost_usd)
    figures["Latency, p50"] = latency_in_words(found.latency.p50_seconds) if found.latency else "unknown"
    if found.latency:
        figures["Latency, p95"] = latency_in_words(found.latency.p95_seconds)
    counts = counts_in_words(found.pass_rate, found.unfinished)
    weighting = weighting_note(found.pass_rate.value, found.pass_rate.passed, found.pass_rate.failed)
    return SideCard(
        name=name,
        model=found.model or "unknown",
        pass_rate_name=pass_rate_name(found.unfinished),
        pass_rate=share(rate.value) if rate else "none graded",
        interval=rate,
        lines=[f"95% interval: {share_between(rate)}", counts, weighting] if rate else [counts],
        figures=figures,
    )


def _changed(a: Side, b: Side, comparison: Comparison) -> Iterator[ChangedScenario]:
    broken, flipped = {each.scenario for each in comparison.broken}, {each.scenario for each in comparison.flipped}
    rates_a, rates_b, of_a, of_b = a.means(passed), b.means(passed), _by_scenario(a), _by_scenario(b)
    for scenario, before in rates_a.items():
        if not math.isclose(before, after := rates_b.get(scenario, before)):
            fell, rose = ("now fails", "now passes") if scenario in flipped else ("fell", "rose")
            change = "broke" if scenario in broken else fell if after < before else rose
            yield ChangedScenario(scenario, change, of_a[scenario], of_b[scenario])


def _by_scenario(side: Side) -> dict[str, list[Outcome]]:
    grouped = defaultdict(list)
    for outcome in side.outcomes:
        grouped[outcome.scenario].append(outcome)
    return grouped
