from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

from benchmarks import deciding as benchmark
from tokenfloor.analysis.sequential import Looks, _bounds, decide
from tokenfloor.core.baseline import Baseline, Tolerance

METR = Path(__file__).parents[3] / "shared/data/trials/metr.csv"


def baseline_of(trials, repeats=4, **tolerance):
    place = {"name": "a", "token": "a", "folder": "", "arm": None, "repeat": None, "evaluators": ""}
    return Baseline(**place, repeats=repeats, trials=trials, tolerance=Tolerance(**tolerance))


def by_scenario(rows):
    return {str(number): list(row) for number, row in enumerate(rows)}


def test_the_bounds_are_lan_and_demetss_published_ones():
    assert _bounds((0.2, 0.4, 0.6, 0.8, 1), 0.025) == pytest.approx((4.877, 3.357, 2.680, 2.290, 2.031), abs=0.003)
    assert Looks(4, 1).level(1) == pytest.approx(0.025)


def test_the_looks_spend_the_whole_chance_of_a_false_alarm_though_they_share_a_baseline():
    rng, looks = np.random.default_rng(0), np.arange(1, 7)
    drops = rng.normal(size=(200_000, 1)) / np.sqrt(3) - rng.normal(size=(200_000, 6)).cumsum(1) / looks
    bounds = [-NormalDist().inv_cdf(Looks(3, 6).level(look)) for look in looks]
    assert (drops / np.sqrt(1 / 3 + 1 / looks) >= bounds).any(1).mean() == pytest.approx(0.025, abs=0.001)


def test_the_benchmark_stops_where_a_run_would():
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 0.5, (60, 30))
    before, rounds = rng.binomial(1, chances, (4, 60, 30)), rng.binomial(1, chances * 0.88, (4, 60, 30))
    worse, played = benchmark.play(before.sum(0), 4, rounds)
    assert set(played) == {1, 2, 3, 4}
    for run in range(60):
        baseline = baseline_of({"pass_rate": by_scenario(before[:, run].T.tolist())})
        seen = [{"pass_rate": by_scenario(rounds[:look, run].T.tolist())} for look in range(1, min(played[run], 3) + 1)]
        last = None if played[run] == 4 else "worse" if worse[run] else "futility"
        assert [decide(baseline, each, look, 4) for look, each in enumerate(seen, 1)] == [None] * (len(seen) - 1) + [
            last
        ]


@pytest.mark.parametrize(
    ("lower", "detect", "ending"), [(0, None, "futility"), (3, None, None), (30, None, "worse"), (0, 0.05, None)]
)
def test_a_steady_pass_rate_ends_a_run_unless_scores_fall_or_more_power_is_asked_for(lower, detect, ending):
    baseline = baseline_of(
        {"pass_rate": by_scenario([[1] * 4] * 30), "score": by_scenario([[5] * 4] * 30)}, detect=detect
    )
    scores = by_scenario([[3]] * lower + [[5]] * (30 - lower))
    assert decide(baseline, {"pass_rate": by_scenario([[1]] * 30), "score": scores}, 1, 4) == ending


@pytest.mark.slow
@pytest.mark.skipif(not METR.exists(), reason="METR's trials are not beside the repository")
def test_on_real_agents_it_finds_most_drops_and_spends_little_on_none():
    drops, same = (np.array(list(rows.values())) for rows in benchmark.recorded(benchmark.read_rates(METR), 1000))
    assert len(drops) == 7 and drops[:, 0].mean() >= 0.65
    assert same[:, 0].mean() <= 0.025 and same[:, 1].max() <= 0.6
