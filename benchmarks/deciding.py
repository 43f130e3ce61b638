"""A seeded study of `run --against`: what it finds, its false alarms, and what it spends. Prints Markdown.

python benchmarks/deciding.py [METR_CSV] [TRIALS]

METR_CSV has the columns model, task, trials and passes, counted from METR/eval-analysis-public. Without it, only
the simulated suites are studied. Many runs are tested at once, and tests/analysis holds `play` to `decide`.
"""

import csv
import sys
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.stats import hypergeom

from tokenfloor.analysis.intervals import TAIL
from tokenfloor.analysis.sequential import Looks
from tokenfloor.core.baseline import BEGUN_EARLY, Tolerance

ROUNDS = 4
SIZES = (8, 40, 160)
RATES = (0.05, 0.2, 0.5, 0.8, 0.95)


def lower_p_values(a, repeats_a, b, repeats_b):
    """The exact test for many runs at once. `a` and `b` are passes, with a row for each run. Also returns z."""
    tries, passes = repeats_a + repeats_b, a + b
    table = hypergeom.pmf(np.arange(repeats_b + 1), tries, np.arange(tries + 1)[:, None], repeats_b)
    length = a.shape[1] * repeats_b + 1
    counts = np.stack([(passes == total).sum(1) for total in range(tries + 1)], 1).astype(float)
    spectrum = np.fft.rfft(table, length)
    logs = np.log(np.where(spectrum == 0, 1e-300, spectrum))
    # Far from frequency 0 the spectrum of a long sum is nothing, and working it out is most of the cost.
    sizes = counts @ logs.real
    kept = sizes.max(0, initial=-np.inf) > -25
    whole = np.zeros(sizes.shape, complex)
    whole[:, kept] = np.exp(sizes[:, kept] + 1j * (counts @ logs.imag[:, kept]))
    chances = np.fft.irfft(whole, length).cumsum(1)
    variance = (passes * (tries - passes)).sum(1) * repeats_a * repeats_b / (tries**2 * (tries - 1))
    z = (b.sum(1) - passes.sum(1) * repeats_b / tries) / np.sqrt(np.where(variance, variance, np.inf))
    return chances[np.arange(len(a)), b.sum(1)], z


def play(baseline, repeats, rounds):
    """Whether each run ends as worse, and after how many rounds. `rounds` has the passes of one round after another."""
    looks, passes = Looks(repeats, len(rounds)), rounds.cumsum(0)
    worse, played = np.zeros(len(baseline), bool), np.zeros(len(baseline), int)
    for look in range(1, len(rounds) + 1):
        live = np.flatnonzero(played == 0)
        a, b = baseline[live], passes[look - 1, live]
        p_value, z = lower_p_values(a, repeats, b, look)
        drop = (a.mean(1) / repeats - b.mean(1) / look).round(12)
        found = (p_value <= looks.level(look)) & (drop > 0)
        stops = (found & (drop > Tolerance().pass_rate)) | (-z < looks.futile_below(look)) | (look == len(rounds))
        worse[live[stops]], played[live[stops]] = found[stops], look
    return worse, played


def study(rng, before, after, repeats=ROUNDS):
    """The share of runs called worse, the share of conversations spent, and the share that all rounds would call.

    What is begun early counts as wholly paid for.
    """
    baseline, rounds = rng.binomial(repeats, before), rng.binomial(1, after, (ROUNDS, *after.shape))
    worse, played = play(baseline, repeats, rounds)
    at_once = lower_p_values(baseline, repeats, rounds.sum(0), ROUNDS)[0] <= TAIL
    return worse.mean(), np.minimum(played + BEGUN_EARLY, ROUNDS).mean() / ROUNDS, at_once.mean()


def read_rates(path):
    rates = defaultdict(dict)
    with Path(path).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            rates[row["model"]][row["task"]] = int(row["passes"]) / int(row["trials"])
    return rates


def recorded(rates, trials, seed=0):
    """Rows for the pairs of models that share 60 tasks and lie 3 to 10 points apart, and for each against itself."""
    rng, drops, same = np.random.default_rng(seed), {}, {}
    for first, second in permutations(rates, 2):
        shared = [task for task in rates[first] if task in rates[second]]
        before, after = (np.tile([rates[model][task] for task in shared], (trials, 1)) for model in (first, second))
        if len(shared) >= 60 and 0.03 <= (drop := before[0].mean() - after[0].mean()) <= 0.1:
            drops[f"{first} to {second}, {drop * 100:.1f} points"] = study(rng, before, after)
    for model, tasks in rates.items():
        chances = np.tile(list(tasks.values()), (trials, 1))
        same[model] = study(rng, chances, chances)
    return drops, same


def simulated(scenarios, repeats, trials, seed=0):
    """An unchanged agent: false alarms on average and at worst, and the most spent, over rates and spreads."""
    rng, shape = np.random.default_rng([seed, scenarios, repeats]), (trials, scenarios)
    suites = (each for r in RATES for each in (np.full(shape, r), rng.beta(1.5 * r, 1.5 * (1 - r), shape)))
    worse, spent, _ = np.transpose([study(rng, chances, chances, repeats) for chances in suites])
    return worse.mean(), worse.max(), spent.max()


def bad_hour(lost, trials, seed=0):
    """Shares called worse when a bad hour fails this part of one side's passes, on 80 scenarios at about 70%."""
    rng = np.random.default_rng(seed)
    usual = rng.beta(1.05, 0.45, (trials, 80))
    hit, dropped = usual * (1 - lost), usual * 0.9
    return [study(rng, *sides)[0] for sides in ((hit, usual), (hit, dropped), (usual, hit))]


def _table(headings, rows):
    print("\n| " + " | ".join(headings) + " |\n|---" + "|--:" * (len(headings) - 1) + "|")
    for name, figures in rows.items():
        print(f"| {name} | " + " | ".join(f"{figure:.1%}" for figure in figures) + " |")


def main(path=None, trials=10_000):
    trials, headings = int(trials), ("Called worse", "Conversations spent", "Called worse by all four rounds")
    for title, rows in zip(("A drop", "Unchanged"), recorded(read_rates(path), trials) if path else (), strict=False):
        _table((title, *headings), rows | {"Mean": np.mean(list(rows.values()), 0)})
    sizes = {f"{size}, {repeats}": simulated(size, repeats, trials // 10) for size in SIZES for repeats in (1, 4)}
    _table(("Scenarios, baseline's repeats", "Called worse", "In the worst case", "Most spent"), sizes)
    hours = {f"{lost:.0%}": bad_hour(lost, trials // 5) for lost in (0, 0.05, 0.1)}
    _table(("Passes lost", "In the baseline: unchanged", "In the baseline: 7 points worse", "In the candidate"), hours)


if __name__ == "__main__":
    main(*sys.argv[1:])
