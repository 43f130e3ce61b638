import re
from pathlib import Path

import pytest

from tests.grading.evaluators.subjects import ScriptedJudge, only, run, subject, turn
from tokenfloor.core.errors import InputError
from tokenfloor.grading.evaluators import (
    Selection,
    catalogue,
    check_examples,
    choose,
    choose_for,
    examples_of,
    listed,
    planned_calls,
    presets,
)
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.spec.roles import Agent, Judge
from tokenfloor.spec.suite import Suite

RUBRICS = [key for key, evaluator in catalogue().items() if evaluator.calls_a_model]
HIGH = {"memory_recall_accuracy", "long_conversation_coherence", "goal_tracking"}


@pytest.mark.parametrize(
    ("tier", "weights"),
    [
        ("low", {"clarification_appropriateness": 1}),
        ("medium", {"clarification_appropriateness": 1 / 3, "turn_coherence": 2 / 3}),
        (None, {"clarification_appropriateness": 1 / 9, "turn_coherence": 2 / 9} | dict.fromkeys(HIGH, 2 / 9)),
    ],
)
async def test_a_budget_tier_drops_the_dearer_ones_and_they_make_no_call(tier, weights):
    selection, judge = choose(None, "conversational", tier), ScriptedJudge()
    assert selection.weights == pytest.approx(weights)
    assert {dropped.key for dropped in selection.dropped} == presets()["conversational"].keys() - weights.keys()
    await run(selection, subject(turn(), turn(), turn()), judge)
    assert {name.split(":")[0] for name in judge.names} == weights.keys()


def test_the_catalogue_has_the_keys_and_tiers_of_its_source(shared):
    text = next((shared / "background").glob("002*")).read_text("utf-8")
    tiers = {key: tier.lower() for key, tier in re.findall(r"^(\w+) \|\n(TRIVIAL|LOW|MEDIUM|HIGH) \|", text, re.M)}
    assert {evaluator.key: evaluator.tier for evaluator in listed()} == tiers
    sizes = {name: int(size) for name, size in re.findall(r"^([a-z-]+) \|\n(\d+)\b", text, re.M)}
    assert {name: len(members) for name, members in presets().items()} == sizes
    assert (len(tiers), len(sizes)) == (60, 11)


def test_the_manual_lists_every_evaluator_and_preset_as_it_is():
    manual = (Path(__file__).parents[3] / "docs/reference/evaluators.md").read_text("utf-8")
    assert [e.key for e in catalogue().values() if f"| `{e.key}` | {e.tier} | {e.kind} | {e.per} |" not in manual] == []
    for name, members in presets().items():
        assert f"| `{name}` | {', '.join(f'{key} {weight}' for key, weight in members.items())} |" in manual


def test_nothing_trivial_calls_a_model():
    assert not choose(Evaluators(include=list(catalogue())), budget_tier="trivial").calls_a_model


@pytest.mark.parametrize("preset", presets())
def test_a_selection_survives_being_frozen(preset):
    selection = choose(None, preset)
    assert sum(selection.weights.values()) == pytest.approx(1)
    assert Selection.model_validate_json(selection.compact_json()) == selection


@pytest.mark.parametrize("key", RUBRICS)
async def test_each_rubric_has_two_examples_that_reach_the_judge(key):
    evaluator, selection = catalogue()[key], only(key)
    examples = examples_of(evaluator)
    assert examples["good"].turns != examples["bad"].turns
    assert all(planned_calls(selection, example, played=True)[key].least for example in examples.values())
    assert evaluator.about and evaluator.definition.anchors.keys() == {1, 3, 5}
    name = key if evaluator.per == "conversation" else f"{key}:{len(examples['bad'].turns)}"
    for scores, apart in (([5, 1], True), ([4, 4], False), ([2, 5], False), ([5, "?", "?"], False)):
        check = await check_examples(selection, evaluator, ScriptedJudge({name: scores}))
        assert (check.told_apart, check.labelled_by) == (apart, "a model")


@pytest.mark.parametrize(
    ("spec", "flags", "words"),
    [
        ({}, ("conversational", "trivial"), "no evaluator is left.*goal_tracking: tier high is above"),
        ({}, ("converstional",), "did you mean 'conversational'"),
        ({}, ("safety", "cheap"), "must be one of trivial, low, medium, high, all"),
        ({}, (None, "low"), "no evaluator is chosen"),
        ({"include": ["fluancy"]}, (), "did you mean 'fluency'"),
        ({"include": ["cost"], "weights": {"cost": 0}}, (), "its weight is 0"),
        ({"preset": "safety", "weights": {"cost": 2}}, (), "cost, which is not chosen"),
        ({"own": [{"key": "cost", "python": "a:b"}]}, (), "same key as a built-in evaluator"),
        ({"preset": "judge-quality", "pass_score": 0.5}, (), "only a whole run"),
    ],
)
def test_a_wrong_choice_is_refused_with_its_cause(spec, flags, words):
    with pytest.raises(InputError, match=f"(?s){words}"):
        choose(Evaluators(**spec), *flags)


def test_the_flag_replaces_the_suites_preset_and_its_weights():
    spec = Evaluators(preset="telemetry", weights={"cost": 5}, include=["fluency"])
    assert choose(spec, "stochastic-stability").weights == {"fluency": 0.5, "stochastic_stability": 0.5}


def test_the_fingerprint_follows_what_decides_a_score():
    def mine(question="Is it kind?", **fields):
        own = {"key": "kind", "question": question, "anchors": {1: "No.", 5: "Yes."}}
        return only("cost", own=[own], **fields).fingerprint

    assert mine() == mine(weights={"cost": 3, "kind": 3}) == mine(targets={"turn_seconds": 10.0})
    changed = [
        mine("Is it brief?"),
        mine(weights={"cost": 2}),
        mine(budget_tier="low"),
        mine(targets={"usd_per_turn": 1}),
    ]
    assert len({mine(), *changed}) == 5


def test_rubrics_go_to_the_judges_model_unless_another_is_named():
    bare = Suite(name="s", agent=Agent(model="a"), scenarios=[])
    assert choose_for(bare) is None
    assert choose_for(bare, "telemetry").model is None
    with pytest.raises(InputError, match="need a model"):
        choose_for(bare, "safety")
    judge = Judge(model="grader", rubric="r", params={"seed": 1})
    same, other = (choose(Evaluators(model=name), "safety", judge=judge) for name in (None, "small"))
    assert [(same.model, same.params), (other.model, other.params)] == [("grader", {"seed": 1}), ("small", {})]
