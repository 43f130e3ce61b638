"""`plan --accuracy`, over archives that are one real run's with chosen figures."""

import asyncio
import json
import os
import shutil
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from tests.planning.suites import config_of
from tests.support.in_process import play
from tests.support.mock_provider import serve_in_thread
from tests.support.project import Project, config_for, suite_of
from tokenfloor.archive import Archive, folder_of, runs_folder
from tokenfloor.cli.commands.plan import app, show_accuracy
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Transcript
from tokenfloor.core.transcript import Message, Turn
from tokenfloor.planning.accuracy import content_of
from tokenfloor.planning.drafting import draft
from tokenfloor.planning.pricing import price
from tokenfloor.planning.profile import profile_workload
from tokenfloor.runs.start import freeze
from tokenfloor.spec.config import load_config
from tokenfloor.spec.profile_file import read_profile
from tokenfloor.spec.suite import load_suite
from tokenfloor.spec.suite_file import suite_from_text
from tokenfloor.store.manifest import Manifest

ENGLISH = 'The ferry (the last of the day) leaves at 18:40; the sign says "no bicycles", though nobody minds. '
CHINESE = "末班渡轮六点四十分开船、请提前到码头排队。"
JSON = json.dumps({"ferry": {"leaves": "18:40", "stops": ["north pier", "island"], "bicycles": False}}, indent=2)
CODE = "def next_ferry(times, now):\n    later = [time for time in times if time > now]\n    return min(later)\n"


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory, _process_redis):
    """The data folder after two runs of one suite."""
    home = tmp_path_factory.mktemp("accuracy")
    with patch.dict(os.environ, TOKENFLOOR_HOME=str(home)), serve_in_thread() as sandbox:
        suite = suite_of(4, turns=2, judge={"model": "judge", "rubric": "5 is good."})
        for run_id in ("accuracy-1", "accuracy-2"):
            asyncio.run(play(_process_redis.url, config_for(sandbox), suite, run_id=run_id))
    return home


@pytest.fixture
def archived(real_runs):
    def archive(run_id, planned=1, actual=1, plan=(), summary=(), change=lambda head: None):
        folder = shutil.copytree(real_runs / "runs" / "accuracy-1", folder_of(run_id))
        head = json.loads((folder / "run.json").read_text())
        head["manifest"]["run_id"] = head["summary"]["run_id"] = run_id
        head["manifest"]["plan"].update(plan, cost_usd=planned)
        head["summary"].update(summary, cost_usd=actual)
        change(head)
        (folder / "run.json").write_text(json.dumps(head))
        return folder

    return archive


@pytest.fixture
def shown(capsys):
    def show(as_json=True):
        show_accuracy(as_json)
        out = capsys.readouterr().out
        return json.loads(out) if as_json else [" ".join(line.split()) for line in out.splitlines()]

    return show


def test_real_runs_are_scored_against_their_ledgers_with_the_calibrated_one_apart(real_runs, monkeypatch):
    monkeypatch.setenv("TOKENFLOOR_HOME", str(real_runs))
    raw, calibrated = json.loads(CliRunner().invoke(app, ["--accuracy", "--json"]).stdout)["cohorts"]
    for cohort, run_id in ((raw, "accuracy-1"), (calibrated, "accuracy-2")):
        run = Archive(folder_of(run_id))
        plan, judged = run.manifest.plan, sum(row.cost_usd for row in run.ledger() if row.role == "judge")
        error = plan.cost_usd / sum(row.cost_usd for row in run.ledger()) - 1
        assert cohort["whole"]["cost_usd"]["worst"] == pytest.approx(float(error))
        assert cohort["by_role"]["judge"]["cost_usd"]["worst"] == pytest.approx(
            float(plan.roles["judge"].cost_usd / judged - 1)
        )
        assert [[*cohort[by]] for by in ("by_role", "by_content", "by_length")] == [
            ["agent", "judge"],
            ["English"],
            ["short"],
        ]
    assert (raw["calibrated"], calibrated["calibrated"]) == (False, True)
    assert calibrated["whole"]["cost_usd"]["median"] < 0.03 < raw["whole"]["cost_usd"]["median"]


def test_the_median_ignores_signs_the_worst_keeps_its_own_and_the_aggregate_weighs_by_cost(archived, shown):
    archived("a", 11, 10)
    archived("b", 1, 2)
    archived("c", 70.4, 88)
    assert shown()["cohorts"][0]["whole"]["cost_usd"] == pytest.approx(
        {"runs": 3, "median": 0.2, "worst": -0.5, "worst_run": "b", "aggregate": -0.176}
    )
    assert "cost 3 20.0% -50.0% -17.6% b" in shown(as_json=False)


def test_plans_that_were_made_in_different_ways_are_never_pooled(archived, shown):
    archived("a", 2)
    archived("b", 3, plan={"calibrated_from": "a", "guessed": []})
    archived("on-a-new-model", 2, plan={"calibrated_from": "a"})
    archived("c", 4, plan={"basis": "profile"})
    archived("d", 5, plan={"basis": "draft"})
    assert [(c["basis"], c["calibrated"], c["whole"]["cost_usd"]["median"]) for c in shown()["cohorts"]] == [
        ("suite", False, 1),
        ("suite", True, 2),
        ("profile", False, 3),
        ("draft", False, 4),
    ]


@pytest.mark.parametrize(("reviewed", "basis"), [("false", "draft"), ("true", "profile")])
def test_a_run_freezes_the_profile_that_its_suite_names_at_the_runs_size(tmp_path, reviewed, basis):
    Project(tmp_path, config_of(), suite_of(3, repeats=2, profile="task.yaml"))
    (tmp_path / "task.yaml").write_text(text := draft("read ten contracts").replace("false", reviewed))
    config = load_config(tmp_path / "tokenfloor.yaml")
    frozen = freeze(load_suite(tmp_path / "suite.yaml", config), config, "trial").model_dump_json()
    plan = Manifest.model_validate_json(frozen).plan

    assert (plan.basis, plan.conversations) == (basis, 6)
    assert plan.cost_usd == 6 * price(profile_workload(read_profile(text, "task"))).cost_usd


@pytest.mark.parametrize(
    ("profile", "is_file", "complaint"),
    [
        ("gone.yaml", True, "no such file"),
        ({"turns": 1}, True, "path of a profile"),
        ("a.yaml", False, "refer to a file"),
    ],
)
def test_a_profile_that_cannot_be_read_is_refused(tmp_path, profile, is_file, complaint):
    with pytest.raises(InputError, match=complaint):
        suite_from_text(json.dumps(suite_of(profile=profile)), None, tmp_path / "suite.yaml" if is_file else None)


def test_runs_that_would_give_a_wrong_error_are_named_and_left_out(archived, shown):
    archived("good", 11, 10)
    shutil.copytree(folder_of("good"), runs_folder() / "good copy")
    for state in ("capped", "cancelled", "interrupted"):
        archived(state, 100, summary={"state": state})
    archived("errored", 100, summary={"conversations": {"total": 4, "passed": 3, "errored": 1}})
    archived("imported", change=lambda head: head["manifest"].update(plan=None))
    archived("probe", 100, change=lambda head: head["manifest"].update(probe=True))
    ledger = archived("guessed", 100) / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace('"estimated":false', '"estimated":true', 1))
    (archived("torn") / "ledger.jsonl").write_text("{")
    (archived("headless") / "run.json").write_text("[]")
    found = shown()
    assert {run["run_id"]: run["reason"] for run in found["left_out"]} == {
        **dict.fromkeys(("capped", "cancelled", "interrupted", "errored"), "incomplete"),
        **dict.fromkeys(("torn", "headless"), "unreadable"),
        "imported": "no_plan",
        "probe": "probe",
        "guessed": "estimated_usage",
    }
    assert found["cohorts"][0]["whole"]["cost_usd"] == pytest.approx(
        {"runs": 1, "median": 0.1, "worst": 0.1, "worst_run": "good", "aggregate": 0.1}
    )
    assert "The run has no stored plan: imported." in shown(as_json=False)


def test_an_unknown_price_or_limit_leaves_out_that_measure_alone(archived, shown):
    archived("unplanned", None, 5, plan={"wall_seconds": None})
    archived("unbilled", 5, None, plan={"wall_seconds": None})
    archived("free", 0, 0, plan={"wall_seconds": None})
    assert {name: errors["runs"] for name, errors in shown()["cohorts"][0]["whole"].items()} == {
        "input_tokens": 3,
        "output_tokens": 3,
    }
    archived("priced", 11, 10)
    assert shown()["cohorts"][0]["whole"]["cost_usd"]["aggregate"] == pytest.approx(0.1)
    lines = shown(as_json=False)
    assert "Cost leaves out 3 runs with an unknown price, or no cost." in lines
    assert "error in input tokens runs median worst aggregate" in lines


def test_length_is_the_agents_mean_prompt(archived, shown):
    def with_prompts_of(tokens):
        return lambda head: head["summary"]["roles"]["agent"].update(calls=10, input_tokens=10 * tokens)

    for tokens in (1_999, 2_000, 20_000):
        archived(f"r{tokens}", change=with_prompts_of(tokens))
    assert [run["length"] for run in shown()["runs"]] == ["short", "long", "very long"]


def test_with_no_runs_it_says_how_to_get_one(shown):
    assert shown() == {"cohorts": [], "runs": [], "left_out": []}
    assert "`tokenfloor run SUITE` makes one" in shown(as_json=False)[1]


@pytest.mark.parametrize(
    ("results", "content"),
    [
        ([ENGLISH], "English"),
        ([CHINESE * 3], "CJK"),
        (["最終のフェリーは六時四十分に出ます。", "마지막 배는 여섯 시 사십 분에 떠납니다."], "CJK"),
        (["Последний паром уходит вечером, билеты продают на пристани."], "other language"),
        (["Le dernier bac part à six heures, et la jetée est déjà fermée."], "other language"),
        ([JSON], "JSON"),
        ([json.dumps(list(range(100)))], "JSON"),
        ([CODE], "code"),
        ([ENGLISH * 25 + CODE * 100], "code"),
        ([ENGLISH, JSON, CODE], "mixed"),
        (["a lone \ud800 surrogate in plain words"], "English"),
    ],
)
def test_content_is_the_kind_that_has_most_of_the_bytes(results, content):
    messages = tuple(Message.model_construct(role="tool", text=text) for text in results)
    turn = Turn(number=1, user="When is it?", scripted=True, messages=messages)
    assert content_of([Transcript(conversation="c", turns=(turn,))], "You help.") == content
