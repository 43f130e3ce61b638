import numpy as np
import pytest

from benchmarks import intervals as benchmark
from tokenfloor.analysis.intervals import estimate
from tokenfloor.analysis.noise import scenarios_to_resolve, smallest_change

TRIALS = 400


@pytest.mark.parametrize(("passes", "scenarios"), [(0, 1), (1, 1), (0, 8), (8, 8), (31, 40), (1, 160)])
def test_with_one_repeat_the_interval_is_clopper_and_pearsons(passes, scenarios):
    from scipy.stats import binomtest  # here, or every test process would import it

    found = estimate([1] * passes + [0] * (scenarios - passes))
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(passes, scenarios).proportion_ci()))


@pytest.mark.slow
@pytest.mark.parametrize("repeats", benchmark.REPEATS)
@pytest.mark.parametrize("scenarios", benchmark.SIZES)
def test_the_promises_hold_in_simulation(scenarios, repeats):
    for row, worst in benchmark.study(scenarios, repeats, TRIALS).items():
        promise = 0.93 if "covers" in row else 0.06 if "Against itself" in row else 0.8
        chance = 2 * np.sqrt(promise * (1 - promise) / TRIALS)  # these are the worst of many short simulations
        assert worst <= promise + chance if "Against itself" in row else worst >= promise - chance, row


def test_the_scenarios_for_five_points_are_just_enough():
    needed = scenarios_to_resolve(0.05, 0.3, 0.4)
    assert smallest_change(needed + 5, 0.3, 0.4) < 0.05 < smallest_change(needed - 5, 0.3, 0.4)
