"""A seeded study of tokenfloor's statistics, on suites whose true values are known. Prints a Markdown table.

python -m benchmarks.intervals [TRIALS]
"""

import sys
from collections import defaultdict

import numpy as np

from benchmarks.deciding import lower_p_values
from tokenfloor.analysis.intervals import TAIL, bounded_mean, mean_difference, ratio_of_totals
from tokenfloor.analysis.permutation import permutation_test
from tokenfloor.analysis.power import Design, noise_at_worst, noise_of_repeats
from tokenfloor.analysis.sequential import OTHERS_TAIL

SIZES, REPEATS = (8, 40, 160), (1, 5)
RATES = (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99)

# How a rate is spread over scenarios. Each draws their own chances of passing, with that mean.
SPREADS = {
    "alike": lambda rng, rate, shape: np.full(shape, rate),
    "varied": lambda rng, rate, shape: rng.beta(1.5 * rate, 1.5 * (1 - rate), shape),  # about as tau-bench's are
    "all or nothing": lambda rng, rate, shape: (rng.random(shape) < rate) * 1.0,
    "a few hopeless": lambda rng, rate, shape: (rng.random(shape) < rate**0.6) * rate**0.4,
}

# Each row of the table, and whether its worst case is the highest or the lowest.
ROWS = {
    "A pass rate's interval covers the truth": min,
    "A difference's interval covers the truth": min,
    "A score difference's interval covers the truth": min,
    "A cost ratio's interval covers the truth": min,
    "Against itself, pass rate is called different": max,
    "Against itself, score is called different": max,
    "Against itself, cost is called different": max,
    "Against itself, the gate fails with no tolerance": max,
    "A change of the size that a report states is found": min,
    "A change of the size that a comparison states is found": min,
}
RATE, DIFFERENCE, SCORE, COST, SAME_RATE, SAME_SCORE, SAME_COST, GATE, REPORTED, COMPARED = ROWS


def study(scenarios, repeats, trials, seed=0):
    """The worst share of trials for each row, over every rate and spread."""
    rng, shape, found = np.random.default_rng([seed, scenarios, repeats]), (trials, scenarios), defaultdict(list)
    other_alarms = _scores(rng, shape, repeats, found) | _costs(rng, shape, repeats, found)
    for spread in SPREADS.values():
        for rate in RATES:
            _rates(rng, spread(rng, rate, shape), rate, repeats, other_alarms, found)
    return {row: worst(found[row]) for row, worst in ROWS.items()}


def _rates(rng, chances, rate, repeats, other_alarms, found):
    def play(chances):
        return rng.binomial(repeats, chances)

    def is_lower(a, b):
        return lower_p_values(a, repeats, b, repeats)[0] <= TAIL

    a, again = play(chances), play(chances)
    worse = is_lower(a, again)
    found[RATE].append(_covers(bounded_mean(a / repeats, 0, 1), rate))
    found[SAME_RATE].append(np.mean(worse | is_lower(again, a)))
    found[GATE].append(np.mean(worse | other_alarms))
    for change in (0.05, 0.3):
        for changed, truth in _changes(rng, chances, rate, change):
            found[DIFFERENCE].append(_covers(mean_difference((play(changed) - a) / repeats), truth))

    tries = np.full(a.shape, repeats)
    alone = noise_of_repeats(a, tries) if repeats > 1 else noise_at_worst(a)
    for row, noise in ((REPORTED, alone), (COMPARED, noise_of_repeats(a + again, 2 * tries))):
        stated = Design(a.shape[1], repeats, repeats, noise, a.mean(1) / repeats).smallest_change()
        own = chances if rate >= 0.5 else 1 - chances  # a rise is a fall of the failures
        if (possible := stated <= own.mean(1)).mean() > 0.5:  # a rate of a half cannot move by 80 points
            for changed in _falls(own[possible], stated[possible, None]):
                found[row].append(np.mean(is_lower(play(own[possible]), play(changed))))


def _changes(rng, chances, rate, size):
    """Towards the end that has more room: every scenario a little, and then some scenarios wholly."""
    end = float(rate < 0.5)
    share, truth = size / abs(end - rate), size * (2 * end - 1)
    yield chances + share * (end - chances), truth
    yield np.where(rng.random(chances.shape) < share, end, chances), truth


def _falls(chances, size):
    """The same two forms, for a fall of exactly this size on each suite."""
    yield chances * (1 - size / chances.mean(1, keepdims=True))
    yield np.clip(chances.cumsum(1) - size * chances.shape[1], 0, chances)


def _scores(rng, shape, repeats, found):
    """A turn's score is 1 and four tosses of the scenario's own coin. Returns where the gate would fail."""
    for quality in (0.95, 0.6):
        coins = rng.beta(5 * quality, 5 * (1 - quality), shape)[..., None]
        a, again, worse = (1 + rng.binomial(4, coins * kept, (*shape, repeats)) for kept in (1, 1, 0.85))
        found[SCORE].append(_covers(mean_difference((worse - a).mean(-1)), -4 * 0.15 * quality))
    tested = [permutation_test(zip(*sides, strict=True)) for sides in zip(a.tolist(), again.tolist(), strict=True)]
    found[SAME_SCORE].append(np.mean([each.two_sided <= 2 * TAIL for each in tested]))
    return np.array([each.lower <= OTHERS_TAIL for each in tested])


def _costs(rng, shape, repeats, found):
    """Skewed, between scenarios and between repeats. Two of the draws stand for cost and latency in the gate."""
    alarms = []
    for between, within in ((0, 0.3), (0.5, 0.1), (0.5, 0.3), (1, 0.5)):
        usual = rng.lognormal(0, between, shape)
        a, again, other = (usual * rng.lognormal(0, within, (*shape, repeats)).mean(-1) for _ in range(3))
        dearer = other * rng.uniform(1, 1.6, shape)
        found[SAME_COST].append(1 - _covers(ratio_of_totals(a, again), 1))
        found[COST].append(_covers(ratio_of_totals(a, dearer), 1.3))
        alarms.append(ratio_of_totals(a, again, OTHERS_TAIL)[0] > 1)
    return alarms[0] | alarms[-1]


def _covers(bounds, truth):
    return np.mean((bounds[0] <= truth) & (truth <= bounds[1]))


def main(trials=2000):
    columns = {(size, repeats): study(size, repeats, trials) for size in SIZES for repeats in REPEATS}
    print("| Scenarios, repeats | " + " | ".join(f"{size}, {repeats}" for size, repeats in columns) + " |")
    print("|---" + "|--:" * len(columns) + "|")
    for row in ROWS:
        print(f"| {row} | " + " | ".join(f"{column[row]:.1%}" for column in columns.values()) + " |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
