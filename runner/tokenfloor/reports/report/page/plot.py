"""Where the marks of the plot by turn go, in percent of its panel, so that it fits any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tokenfloor.analysis import ArmFindings, Cliff, Estimate
from tokenfloor.reports.figures import figure_with_interval, share_with_interval

_MOST_LABELS = 15


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    low: float
    high: float
    words: str


@dataclass(frozen=True)
class Panel:
    measure: str
    title: str
    ticks: Mapping[str, float]
    stretches: Sequence[Sequence[Mark]]  # a line does not cross a turn that has no value
    cliff: Cliff | None


@dataclass(frozen=True)
class Plot:
    arm: str | None
    step: float  # the width of a turn
    labels: Mapping[int, float]
    panels: Sequence[Panel]


def plots(arms: Sequence[ArmFindings]) -> list[Plot]:
    """On the same scales, so that arms can be compared by eye."""
    last = max((point.turn for arm in arms for point in arm.turns), default=1)
    return [_plot(arm, last) for arm in arms]


def _plot(arm: ArmFindings, last_turn: int) -> Plot:
    step = 100 / last_turn
    cliffs = {cliff.measure: cliff for cliff in arm.cliffs}

    def stretches(
        values: Mapping[int, Estimate | None], y_of: Callable[[float], float], words: Callable[[Estimate], str]
    ) -> list[list[Mark]]:
        marks = [
            Mark((turn - 0.5) * step, y_of(e.value), y_of(e.low), y_of(e.high), f"Turn {turn}: {words(e)}")
            if e
            else None
            for turn, e in values.items()
        ]
        return [list(filter(None, group)) for known, group in groupby(marks, bool) if known]

    scores = stretches({point.turn: point.score for point in arm.turns}, _y_of_score, figure_with_interval)
    broken = stretches({point.turn: point.broken for point in arm.turns}, _y_of_share, share_with_interval)
    score_ticks = {str(score): _y_of_score(score) for score in range(1, 6)}
    share_ticks = {f"{share:.0%}": _y_of_share(share) for share in (0, 0.5, 1)}
    panels = (
        Panel("score", "Judge's score", score_ticks, scores, cliffs.get("score")),
        Panel("broken", "Conversations that broke a check in the turn", share_ticks, broken, cliffs.get("broken")),
    )
    every = math.ceil(last_turn / _MOST_LABELS)
    labels = {turn: (turn - 0.5) * step for turn in range(every, last_turn + 1, every)}
    return Plot(arm.arm, step, labels, [panel for panel in panels if panel.stretches])


def _y_of_score(score: float) -> float:
    return 25 * (5 - score)


def _y_of_share(share: float) -> float:
    return 100 * (1 - share)
