"""The stopping rule of `run --against`, which looks at the results after each round.

Lan and DeMets's form of O'Brien and Fleming's bounds spends the chance of a false alarm across the looks. A run also
stops for futility, which only lowers that chance.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist, fmean, harmonic_mean

import numpy as np

from tokenfloor.analysis.intervals import TAIL, Values
from tokenfloor.analysis.permutation import Stratum, permutation_test
from tokenfloor.analysis.power import Design, noise_of_repeats, noise_of_run
from tokenfloor.core.baseline import Baseline, Graded, RoundsEnding, Trials

# Of a 5% chance to fail on noise, pass rate takes half, so that the gate agrees with the verdict.
# Scores, cost and latency share the rest.
OTHERS_TAIL = TAIL / 3
FUTILITY = 0.05  # a run stops when the chance that all its rounds would find a drop is below this
_MAX_Z = 8
_GRID = 400
_DRAWS = 4000


def tail_of(measure: Graded, both_scores: bool) -> float:
    """A measure's share of the gate's chance of a false alarm. Half of the evaluators' is for each of them alone."""
    if measure == "pass_rate":
        return TAIL
    return OTHERS_TAIL / (2 if both_scores else 1) / (2 if measure == "evaluators" else 1)


@dataclass(frozen=True)
class Looks:
    """The looks of a run of up to `rounds` rounds, against a baseline with this many repeats. They count from 1."""

    baseline_repeats: float
    rounds: int

    @property
    def information(self) -> tuple[float, ...]:
        """How much of the last look's precision each look has. The whole baseline is known from the first."""
        fixed = 1 / self.baseline_repeats
        return tuple((fixed + 1 / self.rounds) / (fixed + 1 / look) for look in range(1, self.rounds + 1))

    def level(self, look: int, tail: float = TAIL) -> float:
        """The p-value at or under which this look calls a change."""
        return NormalDist().cdf(-_bounds(self.information, tail)[look - 1])

    def futile_below(self, look: int, tail: float = TAIL) -> float:
        """The drop, in standard errors, under which the predictive power of the last look is below `FUTILITY`."""
        known, last = self.information[look - 1], _bounds(self.information, tail)[-1]
        return last * math.sqrt(known) + NormalDist().inv_cdf(FUTILITY) * math.sqrt(1 - known)

    def rounds_if_unchanged(self, first_futile: int, measures: Sequence[Graded]) -> Values:
        """Simulates how many rounds an unchanged agent plays. It errs high, by taking the measures as independent."""
        known, looks = np.array(self.information), np.arange(1, self.rounds + 1)
        random = np.random.default_rng(0)
        futile, crossed = np.tile(looks >= first_futile, (_DRAWS, 1)), np.tile(looks == self.rounds, (_DRAWS, 1))
        for measure in measures:
            tail = tail_of(measure, {"score", "evaluators"} <= {*measures})
            drops = (random.normal(size=futile.shape) * np.sqrt(np.diff(known, prepend=0))).cumsum(1) / np.sqrt(known)
            futile &= drops < [self.futile_below(int(look), tail) for look in looks]
            crossed |= drops >= _bounds(self.information, tail)
        return np.asarray((futile | crossed).argmax(1) + 1.0)


@lru_cache(maxsize=32)
def _bounds(information: tuple[float, ...], tail: float) -> tuple[float, ...]:
    """The z at which each look stops. The density of the paths that have not yet crossed is carried on a grid."""
    from scipy.special import ndtr  # slow to import

    normal = NormalDist()
    places, mass = np.zeros(1), np.ones(1)
    bounds, known, spent = [], 0.0, 0.0
    for fraction in information:
        step, scale = math.sqrt(fraction - known), math.sqrt(fraction)
        allowed = 2 * float(ndtr(normal.inv_cdf(tail / 2) / scale)) - spent
        low, high = 0.0, float(_MAX_Z)
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (middle, high) if mass @ ndtr((places - middle * scale) / step) > allowed else (low, middle)
        edges = np.linspace(-5, high, _GRID + 1) * scale
        mass = np.diff(ndtr((edges[:, None] - places) / step), axis=0) @ mass
        places, known, spent = (edges[1:] + edges[:-1]) / 2, fraction, spent + allowed
        bounds.append(high)
    return tuple(bounds)


def strata_of(a: Trials, b: Trials) -> dict[str, Stratum]:
    return {scenario: (a[scenario], b[scenario]) for scenario in a if scenario in b}


def design_of(strata: Sequence[Stratum], tail: float = TAIL) -> Design:
    """The size and noise of a comparison of passes. Both sides' tries measure the noise, as they do in the test."""
    passes = np.array([sum(a) + sum(b) for a, b in strata])
    tries = np.array([len(a) + len(b) for a, b in strata], float)
    return Design(
        scenarios=len(strata),
        repeats_a=harmonic_mean([len(a) for a, _ in strata]),
        repeats_b=harmonic_mean([len(b) for _, b in strata]),
        noise=float(noise_of_repeats(passes, tries)),
        rate=fmean(fmean(a) for a, _ in strata),
        tail=tail,
    )


def planned_design(baseline: Baseline, rounds: int, most: int) -> Design | None:
    """What a run would have after this many rounds, going by the baseline's noise. None if that has no passes."""
    if not (grades := baseline.trials.get("pass_rate", {}).values()):
        return None
    passes, tries = np.array([sum(each) for each in grades]), np.array([len(each) for each in grades], float)
    noise, rate = noise_of_run(passes, tries)[0], float((passes / tries).mean())
    return Design(len(grades), baseline.repeats, rounds, noise, rate, Looks(baseline.repeats, most).level(most))


def decide(baseline: Baseline, candidate: Mapping[Graded, Trials], look: int, rounds: int) -> RoundsEnding | None:
    """Why the run should stop after round `look`, if it should. `candidate` has those rounds, whole, and no other.

    It stops when any graded measure would fail the gate, or when none of them is likely to.
    """
    looks, tolerance = Looks(baseline.repeats, rounds), baseline.tolerance
    paired = {name: [*strata_of(trials, candidate[name]).values()] for name, trials in baseline.trials.items()}
    paired = {name: strata for name, strata in paired.items() if strata}
    undecided = False
    for name, strata in paired.items():
        tail, tested = tail_of(name, {"score", "evaluators"} <= paired.keys()), permutation_test(strata)
        drop = round(fmean(fmean(a) - fmean(b) for a, b in strata), 12)
        if drop > getattr(tolerance, name) and tested.lower <= looks.level(look, tail):
            return "worse"
        undecided |= -tested.z >= looks.futile_below(look, tail)
    if tolerance.detect and "pass_rate" in paired:
        found = design_of(paired["pass_rate"], looks.level(rounds)).resolution()
        undecided |= found is None or found > tolerance.detect
    return None if undecided else "futility"
