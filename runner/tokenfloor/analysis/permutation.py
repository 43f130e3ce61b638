"""The test within scenarios: an exact permutation test of whether b does worse than a on this suite.

If nothing has changed, it is chance which of a scenario's conversations fell to a and which to b. The test counts the
ways of dealing them out that give b a total as low as it has. For passes that is the exact Cochran-Mantel-Haenszel
test: McNemar's with one repeat, and Fisher's with one scenario.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from tokenfloor.analysis.intervals import Values

Stratum = tuple[Sequence[float], Sequence[float]]  # one scenario's values in a, and in b

FALSE_DISCOVERY_RATE = 0.05
_STEPS = 48  # scores are rounded to this many steps of their widest spread, so that totals can be counted
_MAX_TOTALS = 30_000  # with more possible totals, or more work, the normal approximation is close enough
_MAX_WORK = 200_000_000


@dataclass(frozen=True)
class PValues:
    """One-sided p-values that b is lower and that it is higher, and b's total in standard errors above chance."""

    lower: float = 1
    higher: float = 1
    z: float = 0

    @property
    def two_sided(self) -> float:
        return min(1, 2 * min(self.lower, self.higher))


def permutation_test(strata: Iterable[Stratum]) -> PValues:
    from scipy.special import ndtr  # slow to import

    if not (scenarios := _in_steps(strata)):
        return PValues()
    total = sum(sum(values[:drawn]) for values, drawn in scenarios)
    mean, variance = map(math.fsum, zip(*(_moments(*each) for each in scenarios), strict=True))
    error = math.sqrt(variance)
    z = (total - mean) / error
    totals = sum(drawn * max(values) for values, drawn in scenarios)
    work = sum(len(values) * drawn**2 * max(values) for values, drawn in scenarios if max(values) > 1)
    if totals > _MAX_TOTALS or work > _MAX_WORK:
        return PValues(float(ndtr(z + 0.5 / error)), float(ndtr(0.5 / error - z)), z)
    chances = reduce(np.convolve, (_chances_of_totals(tuple(sorted(values)), drawn) for values, drawn in scenarios))
    return PValues(min(1, float(chances[: total + 1].sum())), min(1, float(chances[total:].sum())), z)


def _in_steps(strata: Iterable[Stratum]) -> list[tuple[list[int], int]]:
    """Each scenario's values as whole numbers from 0, b's first, and how many are b's. Steady ones tell nothing."""
    pooled = [([*b, *a], len(b)) for a, b in strata if len(a) and len(b)]
    spread = [(values, drawn, min(values)) for values, drawn in pooled if max(values) - min(values) > 1e-9]
    step = max((max(values) - least for values, _, least in spread), default=0) / _STEPS
    rounded = [([round((value - least) / step) for value in values], drawn) for values, drawn, least in spread]
    common = math.gcd(*{value for values, _ in rounded for value in values})
    return [([value // common for value in values], drawn) for values, drawn in rounded if any(values)]


def _moments(values: Sequence[int], drawn: int) -> tuple[float, float]:
    """The mean and variance of the total of `drawn` of the values, taken at random."""
    count, mean = len(values), sum(values) / len(values)
    squares = sum((value - mean) ** 2 for value in values)
    return drawn * mean, squares * drawn * (count - drawn) / (count * (count - 1))


@lru_cache(maxsize=1024)
def _chances_of_totals(values: tuple[int, ...], drawn: int) -> Values:
    """The chance of each total, from 0, of `drawn` of the sorted values, taken at random."""
    if values[-1] == 1:
        return _hypergeometric(len(values), sum(values), drawn)
    ways = np.zeros((drawn + 1, sum(values[-drawn:]) + 1))  # by how many are taken, and by their total
    ways[0, 0] = 1
    for value in values:
        ways[1:, value:] += ways[:-1, : ways.shape[1] - value].copy()
    return np.asarray(ways[drawn] / ways[drawn].sum())


def _hypergeometric(count: int, passes: int, drawn: int) -> Values:
    from scipy.special import gammaln, softmax

    taken = np.arange(min(passes, drawn) + 1)
    cells = np.array([taken, passes - taken, drawn - taken, count - passes - drawn + taken])
    return np.asarray(softmax(-gammaln(np.maximum(cells + 1, 0)).sum(0)))


def fallen_strata(strata: Sequence[Stratum], rate: float = FALSE_DISCOVERY_RATE) -> dict[int, float]:
    """Finds the scenarios that b passes less often. Returns their indexes, with p-values adjusted for the search.

    It is Fisher's test for each, and then Benjamini and Hochberg's rule. A scenario whose passes could not reach
    `rate` however they were dealt out does not count as a test (Tarone's idea), or steady ones would hide the rest.
    """
    tested = {}
    for index, (a, b) in enumerate(strata):
        chances = _chances_of_totals(tuple(sorted(map(round, (*a, *b)))), len(b))
        if chances[chances > 0][0] <= rate + 1e-12:
            tested[index] = min(1.0, float(chances[: round(sum(b)) + 1].sum()))
    if min(tested.values(), default=1) > rate + 1e-12:
        return {}
    from scipy.stats import false_discovery_control  # slower still

    adjusted = false_discovery_control(list(tested.values()))
    return {index: float(p) for index, p in zip(tested, adjusted, strict=True) if p <= rate + 1e-12}
