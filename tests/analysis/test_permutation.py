"""The test within scenarios, held to statsmodels and scipy. Those are slow to import, so each test does it itself."""

import random

import numpy as np
import pytest

from tokenfloor.analysis import permutation
from tokenfloor.analysis.permutation import fallen_strata, permutation_test


def passes(count, tries):
    return [1.0] * count + [0.0] * (tries - count)


@pytest.mark.parametrize(("lost", "gained"), [(6, 0), (9, 3), (4, 4), (2, 11)])
def test_with_one_repeat_it_is_mcnemars_exact_test(lost, gained):
    from statsmodels.stats.contingency_tables import mcnemar

    found = permutation_test([([1], [0])] * lost + [([0], [1])] * gained + [([1], [1])] * 20)
    assert found.two_sided == pytest.approx(mcnemar([[20, lost], [gained, 0]], exact=True).pvalue)
    assert (found.lower < found.higher - 1e-9) == (lost > gained)


def test_with_one_scenario_it_is_fishers_exact_test():
    from scipy.stats import fisher_exact

    expected = fisher_exact([[9, 3], [2, 5]], "greater").pvalue
    assert permutation_test([(passes(9, 12), passes(2, 7))]).lower == pytest.approx(expected)


def test_with_uneven_repeats_it_is_cochran_mantel_and_haenszels(monkeypatch):
    from statsmodels.stats.contingency_tables import StratifiedTable

    rng = np.random.default_rng(0)
    tries, rates = rng.integers(1, 7, (200, 2)), rng.beta(1, 1, (200, 1)) * [1, 0.9]
    counts = rng.binomial(tries, rates)
    strata = [tuple(map(passes, *row)) for row in zip(counts.tolist(), tries.tolist(), strict=True)]
    table = StratifiedTable(np.array([counts.T, (tries - counts).T]))
    exact, corrected = permutation_test(strata), table.test_null_odds(correction=True).pvalue
    assert exact.z**2 == pytest.approx(table.test_null_odds().statistic)
    assert exact.two_sided == pytest.approx(corrected, rel=0.05)
    monkeypatch.setattr(permutation, "_MAX_TOTALS", 0)
    assert permutation_test(strata).two_sided == pytest.approx(corrected)


def test_for_scores_it_counts_every_way_of_dealing_them_out():
    from scipy import stats

    def b_less_a(a, b, axis):
        return b.sum(axis) - a.sum(axis)

    a, b = [5, 4.5, 5, 3, 4, 4.25], [4, 1, 4.5, 3.25, 2, 5]
    for strata, kind in (([(a, b)], "independent"), ([([x], [y]) for x, y in zip(a, b, strict=True)], "samples")):
        stretched = [([*x], [*y]) for x, y in strata] + [([1, 1], [1])]
        expected = stats.permutation_test((a, b), b_less_a, permutation_type=kind, alternative="less").pvalue
        assert permutation_test(stretched).lower == pytest.approx(expected, abs=0.02)


def test_many_repeats_of_many_scores_are_still_tested():
    rng = random.Random(0)
    strata = [tuple([rng.gauss(mean, 1) for _ in range(500)] for mean in (4, 3.9)) for _ in range(20)]
    assert permutation_test(strata).lower < 1e-4


def test_broken_scenarios_are_found_by_benjamini_and_hochbergs_rule():
    from scipy.stats import fisher_exact
    from statsmodels.stats.multitest import multipletests

    counts = [(10, 0), (9, 2), (8, 3), (6, 5), (4, 7), (10, 4)]
    p_values = [fisher_exact([[a, 10 - a], [b, 10 - b]], "greater").pvalue for a, b in counts]
    found, adjusted, *_ = multipletests(p_values, 0.05, "fdr_bh")
    strata = [(passes(a, 10), passes(b, 10)) for a, b in counts] + [(passes(10, 10), passes(10, 10))] * 100
    assert fallen_strata(strata) == pytest.approx({n: adjusted[n] for n in np.flatnonzero(found)})


def test_an_unchanged_agent_seldom_has_a_broken_scenario():
    rng = np.random.default_rng(0)
    runs = rng.binomial(1, rng.beta(1, 1, (300, 30, 1, 1)), (300, 30, 2, 5)).tolist()
    assert sum(bool(fallen_strata(run)) for run in runs) <= 0.05 * 300
