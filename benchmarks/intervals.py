"""A seeded study of tokenfloor's statistics, on suites whose true values are known. Prints a Markdown table.

python benchmarks/intervals.py [TRIALS]
"""

import sys
from collections import defaultdict

import numpy as np

from tokenfloor.analysis import noise as resolution
from tokenfloor.analysis.comparison import OTHERS_TAIL
from tokenfloor.analysis.intervals import bounded_mean, mean_difference, ratio_of_totals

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
        return rng.binomial(repeats, chances) / repeats

    a, again = play(chances), play(chances)
    low, high = mean_difference(again - a)
    found[RATE].append(_covers(bounded_mean(a, 0, 1), rate))
    found[SAME_RATE].append(1 - _covers((low, high), 0))
    found[GATE].append(np.mean((high < 0) | other_alarms))
    for change in (0.05, 0.3):
        for changed, truth in _changes(rng, chances, rate, np.full(len(a), change)):
            found[DIFFERENCE].append(_covers(mean_difference(play(changed) - a), truth))

    tries = np.full(a.shape, repeats)
    noise = resolution.noise_of_repeats(a * repeats, tries) if repeats > 1 else resolution.noise_at_worst(a)
    for row, variance in ((REPORTED, 2 * noise / repeats), (COMPARED, resolution.noise_of_pairs(again - a))):
        stated = _stated(a.shape[1], variance, a.mean(1))
        if (possible := stated <= max(rate, 1 - rate)).mean() > 0.5:  # a rate of a half cannot move by 80 points
            for changed, truth in _changes(rng, chances[possible], rate, stated[possible]):
                low, high = mean_difference(play(changed) - play(chances[possible]))
                found[row].append(np.mean(np.where(truth > 0, low > 0, high < 0)))


def _stated(scenarios, variances, rates):
    """Many trials see the same figures, so each is worked out once."""
    distinct, index = np.unique([variances, rates], axis=1, return_inverse=True)
    return resolution.smallest_change(scenarios, *distinct)[index.ravel()]


def _changes(rng, chances, rate, size):
    """Towards the end that has more room: every scenario a little, and then some scenarios wholly."""
    end = float(rate < 0.5)
    share = (size / abs(end - rate))[:, None]
    truth = size * (2 * end - 1)
    yield chances + share * (end - chances), truth
    yield np.where(rng.random(chances.shape) < share, end, chances), truth


def _scores(rng, shape, repeats, found):
    """A turn's score is 1 and four tosses of the scenario's own coin. Returns where the gate would fail."""
    for quality in (0.95, 0.6):
        coins = rng.beta(5 * quality, 5 * (1 - quality), shape)
        a, again, worse = (1 + rng.binomial(4 * repeats, coins * kept) / repeats for kept in (1, 1, 0.85))
        found[SAME_SCORE].append(1 - _covers(mean_difference(again - a), 0))
        found[SCORE].append(_covers(mean_difference(worse - a), -4 * 0.15 * quality))
    return mean_difference(again - a, OTHERS_TAIL)[1] < 0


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
