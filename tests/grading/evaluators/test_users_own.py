import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.grading.evaluators.subjects import ScriptedJudge, only, subject, turn
from tokenfloor.core.errors import AgentFailed, InputError
from tokenfloor.grading.evaluators import choose_for, evaluate, examples_of
from tokenfloor.spec.config import load_config
from tokenfloor.spec.suite import Suite, load_suite

CONFIG = Path(__file__).parents[3] / "config"
KIND = "question: Is it kind?\nanchors: {1: Rude., 5: Kind.}\n"


def load(folder, evaluators, rubric=KIND, scenarios="[{id: a, opening: Hi, checks: [{contains: Hi}]}]"):
    (folder / "kind.yaml").write_text(rubric)
    (folder / "suite.yaml").write_text(
        f"name: s\nagent: {{model: mid, tools: [{{name: a}}, {{name: b}}]}}\n"
        f"evaluators: {evaluators}\nscenarios: {scenarios}\n"
    )
    return load_suite(folder / "suite.yaml", load_config(CONFIG / "tokenfloor.yaml"))


async def test_the_example_stands_alone_once_loaded(tmp_path):
    folder = shutil.copytree(CONFIG / "evaluators", tmp_path / "mine")
    loaded = load_suite(folder / "suite.yaml", load_config(CONFIG / "tokenfloor.yaml"))
    (folder / "next_step.yaml").unlink()
    suite = Suite.model_validate_json(loaded.model_dump_json())
    assert (suite.python_targets(), suite.all_model_names()) == (["house_style:short_replies"], ["small", "mid"])
    selection = choose_for(suite, budget_tier="low")
    assert selection.fingerprint == choose_for(loaded, budget_tier="low").fingerprint

    async def call_python(target, argument):
        module, function = target.split(":")
        return runpy.run_path(str(folder / f"{module}.py"))[function](SimpleNamespace(**argument))

    conversation = examples_of(selection.evaluators["next_step"])["bad"]
    found = await evaluate(selection, conversation, ScriptedJudge({"next_step": 1}), call_python)
    assert found.results["short_replies"].reason == "the longest reply has 2 words"
    assert (found.score, found.passed) == (0.6, False)


def test_one_with_no_tier_is_medium(tmp_path):
    suite = load(tmp_path, "{model: mid, include: cost, own: [{file: kind.yaml}, {python: 'mine:brief'}]}")
    dropped = choose_for(suite, budget_tier="low").dropped
    assert [(each.key, each.tier) for each in dropped] == [("kind", "medium"), ("brief", "medium")]


@pytest.mark.parametrize(
    ("evaluators", "rubric", "words"),
    [
        ("{own: [gone.yaml]}", KIND, r"suite.yaml:3: .*gone.yaml: no such file"),
        ("{own: [kind.yaml]}", KIND + "teir: low", r"kind.yaml:3: .*did you mean 'tier'"),
        ("{own: [kind.yaml]}", KIND + "tier: trivial", r"kind.yaml:3: .*cannot be trivial"),
        ("{own: [kind.yaml]}", KIND + "needs: [weather]", r"kind.yaml:3: .*needs"),
        ("{own: [kind.yaml]}", "question: Kind?\nanchors: {5: Yes.}", r"kind.yaml:2: .*what earns a 1"),
        ("{own: [kind.yaml]}", "- a list", r"kind.yaml:1: a rubric is a mapping"),
        ("{own: [kind.yaml, kind.yaml]}", KIND, "two evaluators named 'kind'"),
        ("{own: [{python: 'a:b', per: turn}]}", KIND, "would do nothing beside `python`"),
        ("{preset: safety, model: mdi}", KIND, "no model 'mdi'"),
        ("{preset: safety, weights: {sexual: -1}}", KIND, "weights.sexual"),
    ],
)
def test_a_wrong_one_is_refused_at_its_line(tmp_path, evaluators, rubric, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, evaluators, rubric)


def test_evaluators_are_something_to_check_only_with_a_pass_score(tmp_path):
    (tmp_path / "cases.csv").write_text('id,opening,context,tool_path\na,Hi,"Fees, 2%","a, b, a"\n')
    with pytest.raises(InputError, match="nothing to check"):
        load(tmp_path, "{preset: telemetry}", scenarios="{file: cases.csv}")
    [scenario] = load(tmp_path, "{preset: telemetry, pass_score: 0.5}", scenarios="{file: cases.csv}").scenarios
    assert (scenario.context, scenario.tool_path) == (["Fees, 2%"], ["a", "b", "a"])


@pytest.mark.parametrize(
    ("returned", "status", "score"),
    [
        (0.25, "scored", 0.25),
        (False, "scored", 0),
        (None, "not_applicable", None),
        ({"score": None, "reason": "no order"}, "not_applicable", None),
        (4, "unscored", None),
        (float("nan"), "unscored", None),
        ("1", "unscored", None),
        ({"passed": True}, "unscored", None),
        (AgentFailed("it raised"), "unscored", None),
    ],
)
async def test_what_a_function_may_return(returned, status, score):
    async def call_python(target, argument):
        if isinstance(returned, Exception):
            raise returned
        return returned

    found = await evaluate(only(own=[{"key": "f", "python": "m:f"}]), subject(turn()), ScriptedJudge(), call_python)
    assert (found.results["f"].status, found.score) == (status, score)
