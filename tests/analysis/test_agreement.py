"""Every rating here is synthetic."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.builders import NOW
from tests.reports.builders import JUDGE, conversation_of, run_with
from tokenfloor.analysis.agreement import (
    agreement,
    calibrate,
    family_of,
    judged_turns,
    last_calibration,
    sample,
    save_calibration,
    shared_families,
)
from tokenfloor.core.errors import InputError
from tokenfloor.store.manifest import FrozenModel


def test_the_figures_of_a_table_worked_by_hand():
    found = agreement([("a", 1, 1), ("b", 2, 3), ("c", 5, 3), ("d", 4, 4)])
    # The mean squared gap is 5/4 as paired, and 60/16 over all sixteen pairings.
    assert found.kappa.value == pytest.approx(1 - (5 / 4) / (60 / 16))
    assert (found.exact.value, found.within_one.value, found.lean.value) == (0.5, 0.75, 0.25)


def test_a_few_turns_in_full_agreement_prove_little_and_one_score_nothing():
    found = agreement([(str(n), 1 + n % 5, 1 + n % 5) for n in range(10)])
    assert found.exact.low == pytest.approx(0.025 ** (1 / 10), abs=0.02) and found.kappa.low < 0.9
    assert agreement([("a", 4, 4), ("b", 4, 4)]).kappa is None


@pytest.mark.parametrize(("scenarios", "turns", "noise"), [(8, 6, 0.7), (40, 1, 0.3)])
def test_intervals_hold_though_the_turns_of_a_scenario_go_together(scenarios, turns, noise):
    random = np.random.default_rng(1)

    def scores(count):
        judge = np.clip(np.rint(random.normal(3.4, 1, (count, 1)) + random.normal(0, 0.6, (count, turns))), 1, 5)
        rater = np.clip(np.rint(judge + random.normal(0, noise, (count, 1)) + random.normal(0, 0.2, judge.shape)), 1, 5)
        return judge.astype(int), rater.astype(int)

    a, b = scores(50_000)
    kappa = 1 - ((a - b) ** 2).mean() / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)
    held = Counter()
    for _ in range(100):
        judge, rater = scores(scenarios)
        found = agreement([(str(row), judge[row, turn], rater[row, turn]) for row, turn in np.ndindex(judge.shape)])
        for name, truth in (("kappa", kappa), ("exact", (a == b).mean()), ("lean", (a - b).mean())):
            held[name] += getattr(found, name).low <= truth <= getattr(found, name).high
    assert min(held.values()) >= 93


def test_a_sample_is_spread_over_scores_and_scenarios_and_follows_its_seed():
    _, turns = judged_turns(
        run_with([conversation_of(f"s{n}", scores=(5, 5, 5, 4, None, 1 if n < 2 else 5)) for n in range(20)])
    )
    chosen = sample(turns, 22, seed=1)
    assert Counter(turn.score for turn in chosen) == {1: 2, 4: 10, 5: 10}
    assert len({turn.scenario for turn in chosen if turn.score == 5}) == 10
    assert chosen == sample(turns, 22, seed=1) != sample(turns, 22, seed=2)
    assert len(sample(turns, 500, seed=1)) == 100


def test_a_calibration_names_the_widest_dispute_and_holds_only_for_its_judge():
    instrument, turns = judged_turns(run_with([conversation_of("a", scores=(5, 4, 3))]))
    given = {1: {"x": 4, "y": 5}, 2: {"x": 1, "y": 2}, 3: {"x": 3}}
    found = calibrate(turns, {turn.id: given[turn.number] for turn in turns}, "run", "model", NOW)
    assert [dispute.turn for dispute in found.disputes] == [2, 1]
    assert (found.among_raters.pairs, found.among_raters.exact.value, found.with_judge.lean.value) == (2, 0, 1.2)
    save_calibration(instrument, found)
    assert last_calibration(instrument) == found
    for change in ({"rubric": "Another."}, {"model": "another"}):
        assert last_calibration(instrument.model_copy(update=change)) is None


def test_arms_with_different_judges_are_not_pooled():
    arms = {"old": {}, "new": {"judge": JUDGE | {"rubric": "Stricter."}}}
    run = run_with([conversation_of("a", arm="old"), conversation_of("a", arm="new")], arms=arms)
    with pytest.raises(InputError, match="--arm: old, new"):
        judged_turns(run)
    assert {turn.conversation for turn in judged_turns(run, "new")[1]} == {"a@new#1"}


def test_a_family_is_known_through_any_provider():
    names = {"us.anthropic.claude-haiku-4-5": "Claude", "openai/o3-mini": "GPT", "Qwen2.5-7B": "Qwen", "dolphin": None}
    assert {name: family_of(name) for name in names} == names
    run = run_with([conversation_of("a")], judge=JUDGE | {"model": "j"}, user={"model": "u"})
    chosen = {"m": "gpt-4o", "j": "o4-mini", "u": "claude-haiku-4-5"}
    models = {alias: FrozenModel(name=name, prices={}) for alias, name in chosen.items()}
    run = replace(run, manifest=run.manifest.model_copy(update={"models": models}))
    assert [(kin.role, kin.family) for kin in shared_families(run)] == [("judge", "GPT")]
