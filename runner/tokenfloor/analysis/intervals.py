"""Confidence intervals from one value for each scenario.

Scenarios lie along the last axis, so the same code serves one suite and a study of thousands.
"""

from collections.abc import Collection
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenfloor.core.record import Record

Values = NDArray[np.float64]
Bounds = tuple[Values, Values]

TAIL = 0.025  # on each side of a 95% interval
LOWEST_SCORE, HIGHEST_SCORE = 1, 5


class Estimate(Record):
    """A mean over scenarios, with its 95% interval."""

    value: float
    low: float
    high: float
    scenarios: int


def estimate(values: Collection[float], least: float = 0, most: float = 1) -> Estimate | None:
    if not values:
        return None
    array = np.fromiter(values, float)
    low, high = bounded_mean(array, least, most)
    return Estimate(value=fmean(values), low=float(low), high=float(high), scenarios=len(array))


def bounded_mean(values: Values, least: Any, most: Any, tail: float = TAIL) -> Bounds:
    """Gaffke's interval for a bounded mean, by a matching beta. For zeros and ones it is Clopper-Pearson.

    Each end allows for one more scenario that is as extreme as can be, which a small suite may well have missed.
    """
    span = np.asarray(most - least, float)
    scaled = (values - np.expand_dims(least, -1)) / np.expand_dims(span, -1)
    count, rest = values.shape[-1], 1 - scaled
    low = lower_bound(count, scaled.mean(-1), (scaled**2).mean(-1), tail)
    high = 1 - lower_bound(count, rest.mean(-1), (rest**2).mean(-1), tail)
    return least + span * low, least + span * high


def lower_bound(count: Any, mean: Any, mean_square: Any, tail: float = TAIL) -> Values:
    """The lower confidence bound on the mean of `count` values between 0 and 1."""
    from scipy.special import betaincinv  # slow to import

    empty = mean < 1e-12
    centre = np.where(empty, 0.5, mean * count / (count + 1))
    variance = np.where(empty, 0.1, (mean_square * count / (count + 1) - centre**2) / (count + 2))
    weight = centre * (1 - centre) / variance - 1
    return np.where(empty, 0.0, betaincinv(centre * weight, (1 - centre) * weight, tail))


def mean_difference(differences: Values, tail: float = TAIL) -> Bounds:
    """The interval for the mean of paired differences of rates or of scores.

    The scenario allowed for has moved as far as any that was seen, and by at least 1: a whole flip, or a point.
    """
    reach = np.maximum(1, np.abs(differences).max(-1))
    return bounded_mean(differences, -reach, reach, tail)


def ratio_of_totals(a: Values, b: Values, tail: float = TAIL) -> Bounds:
    """The interval for b's total over a's, by jackknife on its log. Each side needs two values above zero."""
    from scipy.special import stdtrit

    count = a.shape[-1]
    total_a, total_b = a.sum(-1, keepdims=True), b.sum(-1, keepdims=True)
    without_each = np.log((total_b - b) / (total_a - a))
    error = np.sqrt((count - 1) * without_each.var(-1))
    # A few costly scenarios can make up most of a bill, and then the total rests on fewer than were run.
    shares = (a / total_a + b / total_b) / 2
    freedom = np.maximum(1, 1 / (shares**2).sum(-1) - 1)
    quantile = stdtrit(freedom, 1 - 0.8 * tail)  # a little wider than t, for costs are skewed
    margin = np.exp(np.minimum(quantile * error, 100))
    ratio = (total_b / total_a)[..., 0]
    return ratio / margin, ratio * margin
