"""The last hour of what the page draws over time, so that a page opened late has it too."""

from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean

from tokenfloor.web.snapshot import Snapshot

SAMPLE_SECONDS = 0.5
SPAN_SECONDS = 3600
MOST_POINTS = 150

Points = list[tuple[float, float]]  # seconds before now, oldest first, and the value


@dataclass(frozen=True)
class Window:
    seconds: int
    step_seconds: float
    series: dict[str, Points]  # depth, playing, workers, and each gauge's id


class History:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[str, float]]] = deque(maxlen=int(SPAN_SECONDS / SAMPLE_SECONDS))
        self._names: dict[str, str] = {}

    def add(self, at: float, snapshot: Snapshot) -> None:
        self._names = {gauge.id: self._names.get(gauge.id, gauge.id) for gauge in snapshot.gauges}  # one copy of each
        playing = sum(run.summary.conversations.playing for run in snapshot.running)
        values = {self._names[gauge.id]: gauge.saturation for gauge in snapshot.gauges}
        self._samples.append((at, values | {"depth": snapshot.depth, "workers": snapshot.workers, "playing": playing}))

    def last(self, seconds: int, now: float) -> Window:
        """Means over steps that are fixed to the clock, so that a line slides along and keeps its shape."""
        step = max(2 * SAMPLE_SECONDS, seconds / MOST_POINTS)
        steps: defaultdict[str, defaultdict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
        for at, values in takewhile(lambda sample: sample[0] > now - seconds, reversed(self._samples)):
            for name, value in values.items():
                steps[name][min(now, (at // step + 1) * step)].append(value)
        series = {
            name: [(round(now - end, 2), round(fmean(values), 3)) for end, values in reversed(found.items())]
            for name, found in steps.items()
        }
        return Window(seconds, step, series)
