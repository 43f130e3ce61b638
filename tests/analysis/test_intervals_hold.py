from dataclasses import replace

import numpy as np
import pytest

from benchmarks import intervals as benchmark
from tokenfloor.analysis.intervals import estimate
from tokenfloor.analysis.power import Design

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


def test_the_scenarios_or_repeats_for_five_points_are_just_enough():
    design = Design(40, 2, 2, noise=0.1, rate=0.4)
    wide, long = design.scenarios_to_detect(0.05), design.repeats_to_detect(0.05)
    for size in (
        lambda less: {"scenarios": wide - less},
        lambda less: dict.fromkeys(("repeats_a", "repeats_b"), long - less),
    ):
        assert replace(design, **size(0)).resolution() < 0.0501 and replace(design, **size(1)).resolution() > 0.05
