"""The power of the test within scenarios: the change of pass rate that it finds, and what a smaller one would take.

Scenarios lie along the last axis, so the same code serves one suite and a study of thousands.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from tokenfloor.analysis.intervals import TAIL, Values

POWER = 0.8
FIVE_POINTS = 0.05
_POWER_Z = NormalDist().inv_cdf(0.87)  # above the power that is promised, since the noise is itself an estimate
_MAX_SIZE = 100_000  # five points never take more than a few thousand scenarios, or repeats


def noise_of_repeats(passes: Values, tries: Values) -> Values:
    """The variance of one try around its scenario's own rate. Every scenario has at least two tries."""
    each = passes * (tries - passes) / (tries * (tries - 1))
    # A few scenarios that never wavered do not prove that none will.
    return np.asarray((each.sum(-1) + 0.25) / (each.shape[-1] + 1))


def noise_at_worst(rates: Values) -> Values:
    """The same variance without repeats to measure it: all the spread between scenarios is taken for chance."""
    rate = (rates.sum(-1) + 1) / (rates.shape[-1] + 2)
    return np.asarray(rate * (1 - rate))


def noise_of_run(passes: Values, tries: Values) -> tuple[float, bool]:
    """One run's noise, and whether it has the repeats to measure it."""
    repeated = tries > 1
    if repeated.mean() >= 0.5:
        return float(noise_of_repeats(passes[repeated], tries[repeated])), True
    return float(noise_at_worst(passes / tries)), False


@dataclass(frozen=True)
class Design:
    """The size and the noise of a comparison of pass rates. `noise` and `rate` may be arrays."""

    scenarios: int
    repeats_a: float
    repeats_b: float
    noise: Any  # the variance of one try around its scenario's own rate
    rate: Any
    tail: float = TAIL

    def smallest_change(self) -> Values:
        """The smallest change that is found `POWER` of the time. NaN when none would be."""
        too_small = np.zeros(np.shape(self.noise))
        enough = too_small + np.maximum(self.rate, 1 - self.rate)
        for _ in range(14):
            middle = (too_small + enough) / 2
            found = self.detects(middle)
            too_small, enough = np.where(found, too_small, middle), np.where(found, middle, enough)
        return np.where(self.detects(enough), enough, np.nan)

    def resolution(self) -> float | None:
        """`smallest_change`, for one suite."""
        change = float(self.smallest_change())
        return None if np.isnan(change) else change

    def scenarios_to_detect(self, change: float) -> int:
        """How many scenarios it would take, with these repeats."""
        return _least(lambda size: replace(self, scenarios=size).detects(change))

    def repeats_to_detect(self, change: float) -> int:
        """How many repeats it would take on each side, with these scenarios."""
        return _least(lambda size: replace(self, repeats_a=size, repeats_b=size).detects(change))

    def detects(self, change: Any) -> Any:
        """Whether the test finds `change` even on a run that is as unlucky as `POWER` allows.

        The change takes the form that is hardest to see: a little in every scenario, towards the end with more room.
        """
        a, b, noise = self.repeats_a, self.repeats_b, self.noise
        room = np.maximum(self.rate, 1 - self.rate)
        lost, square = change / room, room - noise  # the part of the passes that go; the mean square of the rates
        noise_b = (1 - lost) * (noise + lost * square)
        unlike = 2 * room - change - 2 * (1 - lost) * square  # the chance that a try of a and a try of b differ
        pooled = (a * (a - 1) * noise + b * (b - 1) * noise_b + a * b * unlike) / ((a + b) * (a + b - 1))
        weight = (1 / a + 1 / b) / self.scenarios
        needed = -NormalDist().inv_cdf(self.tail) * np.sqrt(pooled * weight) + weight / 2  # passes come whole
        return change - _POWER_Z * np.sqrt((noise / a + noise_b / b) / self.scenarios) > needed


def _least(is_enough: Callable[[int], Any]) -> int:
    return 1 + bisect_left(range(1, _MAX_SIZE), True, key=lambda size: bool(is_enough(size)))
