"""A seeded study of the pass rate that allows for the judge, on real judges' verdicts. Prints a Markdown table.

python benchmarks/corrected_rates.py FOLDER [TRIALS]

FOLDER has tau2-verdicts.csv (from sierra-research/tau2-bench) and llmbar.csv (from princeton-nlp/LLMBar). A group is
one judge on one set of items. A trial draws a run from a group with replacement, and labels 50 of its items; the
truth is the group's own rate. In LLMBar a pass is a choice of the first answer.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from tokenfloor.analysis.corrected_rate import prediction_powered

LABELS = 50
HEADINGS = ("Groups", "Judge alone covers", "Corrected covers", "In the worst group", "Width", "Labels alone")


def read_groups(folder):
    """For each source, each group's (judge, truth) pairs. Groups with verdicts besides pass and fail are left out."""
    tau2, llmbar = defaultdict(list), defaultdict(list)
    for row in _rows(Path(folder, "tau2-verdicts.csv")):
        verdict = {"pass": 1, "fail": 0}.get(row["judge_verdict"])
        tau2[row["domain"], row["judge_prompt"]].append((verdict, int(row["tau2_success"])))
    for row in _rows(Path(folder, "llmbar.csv")):
        llmbar[row["subset"], row["judge"]].append((int(row["winner"] == "1"), int(row["gold"] == "1")))
    clean = [pairs for pairs in tau2.values() if all(judge is not None for judge, _ in pairs)]
    return {"tau2-bench": clean, "LLMBar": list(llmbar.values())}


def _rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


def wilson_intervals(size):
    return np.array([binomtest(passes, size).proportion_ci(method="wilson") for passes in range(size + 1)])


def study(groups, size, trials, seed=0):
    """For each group: how often the judge's interval and the corrected one cover, and the two mean widths."""
    rng, found = np.random.default_rng(seed), []
    of_run, of_labels = wilson_intervals(size), wilson_intervals(LABELS)
    for pairs in groups:
        cells = np.bincount([2 * judge + truth for judge, truth in pairs], minlength=4) / len(pairs)
        labelled, rest = (rng.multinomial(count, cells, trials).reshape(-1, 2, 2) for count in (LABELS, size - LABELS))
        verdicts, truth = (labelled + rest).sum(-1), cells[1] + cells[3]
        _, low, high = prediction_powered(verdicts / size, labelled.sum(-1), labelled[..., 1], size)
        alone, labels = of_run[verdicts[:, 1]].T, of_labels[labelled[..., 1].sum(-1)].T
        covers = [np.mean((least <= truth) & (truth <= most)) for least, most in (alone, (low, high))]
        found.append((*covers, np.mean(high - low), np.mean(labels[1] - labels[0])))
    return np.array(found)


def main(folder, trials=4000):
    print("| Judges, scenarios | " + " | ".join(HEADINGS) + " |\n|---" + "|--:" * len(HEADINGS) + "|")
    for source, groups in read_groups(folder).items():
        for size in (100, 400):
            found = study(groups, size, int(trials))
            alone, covers, width, labels = found.mean(0)
            shares = f"{alone:.1%} | {covers:.1%} | {found[:, 1].min():.1%}"
            print(f"| {source}, {size} | {len(groups)} | {shares} | {width * 100:.1f} | {labels * 100:.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
