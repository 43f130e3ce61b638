"""The smallest change of pass rate that a comparison will usually find."""

from bisect import bisect_left
from statistics import NormalDist
from typing import Any

import numpy as np

from tokenfloor.analysis.intervals import Values, lower_bound

POWER = 0.8
_AIM = NormalDist().inv_cdf(0.85)  # above the power that is promised, since the noise is itself an estimate
FIVE_POINTS = 0.05
_MOST_SCENARIOS = 100_000  # five points never take more than a few thousand


def noise_of_repeats(passes: Values, tries: Values) -> Values:
    """The variance of one try around its scenario's own rate. Every scenario has at least two tries."""
    each = passes * (tries - passes) / (tries * (tries - 1))
    # A few scenarios that never wavered do not prove that none will.
    return np.asarray((each.sum(-1) + 0.25) / (each.shape[-1] + 1))


def noise_at_worst(rates: Values) -> Values:
    """The same variance without repeats to measure it: all the spread between scenarios is taken for chance."""
    rate = (rates.sum(-1) + 1) / (rates.shape[-1] + 2)
    return np.asarray(rate * (1 - rate))


def noise_of_pairs(differences: Values) -> Values:
    """The variance of a scenario's difference between two runs."""
    count = differences.shape[-1]
    return np.asarray((differences.var(-1) * count + 0.5) / count)


def smallest_change(scenarios: int, pair_variance: Any, rate: Any) -> Values:
    """NaN where there are too few scenarios to show any change at all."""
    too_small = np.zeros(np.shape(pair_variance))
    enough = too_small + 1
    for _ in range(14):
        middle = (too_small + enough) / 2
        found = _is_found(middle, scenarios, pair_variance, rate)
        too_small, enough = np.where(found, too_small, middle), np.where(found, middle, enough)
    return np.where(_is_found(enough, scenarios, pair_variance, rate), enough, np.nan)


def scenarios_to_resolve(change: float, pair_variance: float, rate: float) -> int:
    sizes = range(1, _MOST_SCENARIOS)
    return sizes[bisect_left(sizes, True, key=lambda size: bool(_is_found(change, size, pair_variance, rate)))]


def _is_found(change: Any, scenarios: int, pair_variance: Any, rate: Any) -> Any:
    """Whether the interval excludes zero even on a run that is as unlucky as `POWER` allows.

    The change is taken in the form that is hardest to see: some scenarios turn wholly, and the rest are as before.
    """
    untouched = np.maximum(0, 1 - change / np.maximum(rate, 1 - rate))
    noise = np.minimum(untouched * pair_variance, 1 - change)
    spread = np.sqrt((noise + change * (1 - change)) / scenarios)
    seen = np.maximum(0, change - _AIM * spread - 0.5 / scenarios)  # flips come whole
    return lower_bound(scenarios, (1 + seen) / 2, (1 + 3 * seen + noise) / 4) > 0.5
