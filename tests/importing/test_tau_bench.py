from itertools import combinations

import pytest

from tokenfloor.analysis import analyse
from tokenfloor.analysis.comparison import Tolerance, compare
from tokenfloor.analysis.data import read_results
from tokenfloor.analysis.sides import side_of
from tokenfloor.archive import Archive
from tokenfloor.importing.run import import_run


def test_the_published_figures_come_back_and_no_trial_beats_another(shared):
    run = read_results(Archive(import_run([shared / "data/tau-bench"], "tau").folder))
    published = [0.420, 0.273, 0.220, 0.200]
    assert [chance.value for chance in analyse(run).pass_k.values()] == pytest.approx(published, abs=0.0005)

    trials = [side_of(run, repeat=number) for number in (1, 2, 3, 4)]
    found = [compare(a, b, Tolerance()) for a, b in combinations(trials, 2)]
    assert {(each.verdict, each.gate.result) for each in found} == {("within noise", "passed")}
    flips = [len(each.flipped) for each in found]
    assert (min(flips), max(flips)) == (11, 19)
