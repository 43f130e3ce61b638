import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import pytest

from tests.history.archives import write_planted, write_run
from tests.support.in_process import load
from tests.support.project import PRICE, suite_of
from tokenfloor.analysis.history import Trial, findings_of
from tokenfloor.app.history import build_history
from tokenfloor.app.lookup import all_archives
from tokenfloor.archive import folder_of
from tokenfloor.core.errors import InputError
from tokenfloor.core.summary import Origin
from tokenfloor.planning.ownership_cost import whole_plan
from tokenfloor.planning.planner import plan_to_freeze, workload_of
from tokenfloor.reports.history import history_lines, mark_of
from tokenfloor.store.manifest import ConversationSlot, Source

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


def history(suite=None, warn=pytest.fail, **options):
    return build_history(all_archives(warn).values(), suite, warn, **options)


def named(found):
    return {row.name: finding.kind for row in found.scenarios for finding in row.findings}


def grid(found):
    return {row.name: "".join(map(mark_of, row.cells)) for row in found.scenarios}


@pytest.mark.parametrize("seed", range(3))
def test_in_30_runs_it_names_each_planted_scenario_and_no_other(seed):
    planted = write_planted(Random(seed))
    found = history()
    assert named(found) == planted
    assert sum(len(row.findings) for row in found.scenarios) == len(planted)


@pytest.mark.parametrize(
    ("results", "setups", "edits", "kinds"),
    [
        ("F", "a", "", []),
        ("FF", "aa", "", ["always_failing"]),
        ("PPPF", "aaaa", "", ["newly_broken"]),
        ("PPPFF", "aaaaa", "...xx", ["newly_broken"]),
        ("FFPP", "aaaa", "", []),
        ("PPFPP", "aaaaa", "", ["flaky"]),
        ("PPFPP", "aabcc", "", []),  # a change broke it, and another fixed it
        ("PPFPP", "aaabb", "", []),
        ("PPFPP", "?????", "", []),  # a service may have changed unseen
        ("PFPPPFP", "???????", "", ["flaky"]),
        ("PPFPP", "aaaaa", "...xx", []),
        ("PFPFPFP", "abababa", "", []),  # two setups in turn, each with its own result
        ("PFPPPFPPPFP", "abcdefghijk", "", ["flaky"]),
        ("PPPFFFFPPPFFFFPPP", "a" * 17, "", []),
        ("PP~P", "abcd", "", ["flaky"]),
        ("PFPFFPFPPPP", "a" * 11, "", ["flaky"]),
        ("PFPFFPFPPPP", "a" * 7 + "bbbb", "", []),
        ("PFPFFPF" + "P" * 10, "a" * 17, "", []),
        ("PFPFFPFP" + "F" * 10, "a" * 18, "", ["newly_broken"]),
        ("PPPu", "aaaa", "", ["not_exercised"]),
        ("PPuuP", "aaaaa", "", []),
        ("uuu", "aaa", "", ["never_exercised"]),
        ("u", "a", "", []),
        ("PPPFPPPPFPPP", "abcdefghijkl", "", ["flaky"]),
        ("PPPFPPPPFPPPPPPF", "abcdefghijklmnop", "", ["flaky"]),  # its third failure is nothing new
        ("FFFPPPFFFPPPFFFP", "abcdefghijklmnop", "", ["flaky"]),
        ("PuPuuPuPu", "a" * 9, "", []),  # it has always called the tool only now and then
        ("PPPff", "aaaaa", "", ["newly_broken"]),
    ],
)
def test_what_a_scenarios_results_show(results, setups, edits, kinds):
    check, none = frozenset("c"), frozenset()
    trials = [
        Trial(
            str(n),
            "a",
            passed=int(result in "Pu~"),
            failed=int(result in "Ff~"),
            scenario_digest=edit,
            setup_digest=None if setup == "?" else setup,
            exercised=none if result in "uf" else check,
            idle=check if result == "u" else none,
        )
        for n, (result, setup, edit) in enumerate(zip(results, setups, edits.ljust(len(results), "."), strict=True))
    ]
    assert [finding.kind for finding in findings_of(trials)] == kinds


def test_errors_parts_reuse_and_judging_again_are_no_trials_of_the_suite():
    write_run("one", {"a": "P", "b": "P", "c": "F", "gone": "F"})
    write_run("two", {"a": "E", "b": "P", "c": "r", "gone": "F"})
    write_run("three", {"a": "P", "b": "E", "c": "r"})
    write_run("again", {"a": "F"}, source=Source(run_id="three", seats=[ConversationSlot(0, 1)]))
    write_run("part", {"a": "P"}, of=3)
    write_run("probe", {"a": "F"}, of=3, probe=True)
    found = history()
    assert [run.kind for run in found.runs] == ["whole", "whole", "whole", "rejudged", "partial"]
    assert grid(found) == {"a": ".E.=.", "b": "..E--", "c": "F==--"}
    assert named(found) == {}
    assert (found.runs[1].arms[0].pass_rate, found.runs[1].reused) == (1 / 3, 1)


def test_arms_and_models_are_never_pooled():
    other = {
        "agent": {"model": "small"},
        "chosen": {"of_scenarios": 1, "of_arms": 2, "of_repeats": 1, "model": "small"},
    }
    for n in range(3):
        write_run(f"usual-{n}", {"a@full": "P", "a@short": "F"})
        write_run(f"small-{n}", {"a@full": "F"}, suite=other)
    found = history()
    assert named(found) == {"a@short": "always_failing", "a@full with small": "always_failing"}
    assert [(arm.arm, arm.pass_rate) for arm in found.runs[0].arms] == [("full", 1), ("short", 0)]


def test_the_months_spend_stands_beside_the_cadence_that_plan_gives():
    config = {
        "keys": {"k": {"provider": "openai", "env": "K"}},
        "models": {"agent": {"key": "k", "name": "x", "price": PRICE}},
    }
    cadence = {"nightly": {"runs_per_month": 30}, "pull": {"runs_per_month": 100, "scenarios": 1, "repeats": 3}}
    config, suite = load(config, suite_of(2, costs={"cadence": cadence}))
    settings = {"suite": {"costs": suite.costs}, "plan": plan_to_freeze(suite, config)}
    write_run("old", {"a": "P", "b": "P"}, cost=100, days_ago=datetime.now(UTC).day)
    write_run("whole", {"a": "P", "b": "P"}, cost=2.5, **settings)
    write_run("part", {"a": "P"}, of=2, cost=0.25, **settings)
    write_run("unpriced", {"a": "P"}, of=2, cost=None, **settings)
    month = history(limit=1).month
    assert (month.spent_usd, month.runs, month.unpriced_runs, month.planned_runs) == (Decimal("2.75"), 3, 1, 130)
    assert month.planned_usd == pytest.approx(whole_plan(workload_of(suite, config), suite.costs).costs.month_usd)


def test_it_keeps_to_one_suite_of_this_project_and_outlives_a_damaged_archive():
    write_run("theirs", {"a": "P"}, origin=Origin(project="/elsewhere"))
    write_run("other", {"a": "P"}, suite={"name": "other"})
    for name in ("one", "cut", "two"):
        write_run(name, {"a": "F"}, label=f"{name}\x1b[2J")
    shutil.copytree(folder_of("one"), folder_of("copy"))
    (folder_of("cut") / "outcomes.jsonl").write_text("")
    warnings = []
    found = history(warn=warnings.append)
    assert ([run.run_id for run in found.runs], found.other_suites) == (["one", "two"], ("other",))
    assert len(warnings) == 1 and "damaged" in warnings[0]
    assert "\x1b" not in "\n".join(history_lines(found))
    assert len(history(warn=warnings.append, all_projects=True).runs) == 3
    assert [run.run_id for run in history(label="t*").runs] == ["two"]
    with pytest.raises(InputError, match="did you mean 'orbit'"):
        history("orbitt")


def test_it_reads_format_1():
    shutil.copytree(FORMAT_1 / "archive", folder_of("fixture"))
    for name in ("rejudged", "imported"):
        shutil.copytree(FORMAT_1 / name, folder_of(name))
    found = history(all_projects=True)
    assert [(run.run_id, run.kind, run.git_commit) for run in found.runs] == [
        ("fixture", "whole", None),
        ("rejudged", "rejudged", None),
    ]
    assert grid(found)["dear@full"] == "F="


def test_a_shared_check_is_named_only_if_no_scenario_of_the_arm_exercises_it():
    for run_id in ("one", "two"):
        write_run(run_id, {"refund@old": "P", "greeting@old": "u", "refund@new": "u", "greeting@new": "u"})
    assert named(history()) == {"refund@new": "never_exercised", "greeting@new": "never_exercised"}
