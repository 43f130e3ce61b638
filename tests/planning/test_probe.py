"""`plan --probe`: which scenarios it plays, what it says, and what becomes of its run."""

import random
import re
from collections import Counter
from decimal import Decimal

import pytest
import typer

from tests.planning.suites import config_of, plan_of, respond, small_suite
from tests.support.in_process import load, play
from tests.support.project import Project, scripted, suite_of
from tokenfloor.archive import runs_folder
from tokenfloor.cli.commands.plan import plan
from tokenfloor.core.errors import InputError
from tokenfloor.planning.probe import choose_scenarios, probe_suite
from tokenfloor.reports.plan_wording import cost_in_words, plan_in_brief


def loaded(scenarios, **fields):
    return load(config_of(), suite_of(scenarios, **fields))[1]


def test_the_sample_spans_the_suites_lengths_and_tags():
    chance = random.Random(1)
    tags = chance.sample(["refund"] * 20 + ["delivery"] * 10 + ["fraud"] * 10, 40)
    cases = [scripted(f"s{n}", turns=1 + n // 10, tags=[tag]) for n, tag in enumerate(tags)]
    chosen = choose_scenarios(loaded(chance.sample(cases, 40)), 8)

    assert Counter(each.last_turn for each in chosen) == {1: 2, 2: 2, 3: 2, 4: 2}
    assert Counter(each.tags[0] for each in chosen) == {"refund": 4, "delivery": 2, "fraud": 2}


@pytest.mark.parametrize(
    ("scenarios", "guess_usd", "played"), [(2, 1, 2), (10, 1, 3), (40, 1, 8), (200, 0, 12), (40, 60, 5), (40, 900, 3)]
)
def test_a_fifth_of_the_scenarios_is_played_once_and_fewer_if_the_cap_is_tight(scenarios, guess_usd, played):
    few = probe_suite(loaded(scenarios, repeats=3), Decimal(guess_usd), Decimal(5))

    assert (len(few.scenarios), few.repeats) == (played, 1)


def test_a_first_plan_says_that_it_is_a_guess_and_names_the_probe():
    said = " ".join(plan_in_brief(plan_of(small_suite())))

    assert "This plan is a guess." in said
    assert "--probe" in said


@pytest.mark.parametrize(
    ("config", "options", "complaint"),
    [
        ({}, {"max_cost": 1}, "--max-cost goes with --probe"),
        ({}, {"probe": True, "accuracy": True}, "--probe goes only with a suite"),
        ({}, {"probe": True, "overrides": ["turn=3"]}, "no such assumption"),
        ({"ask_above_usd": 0}, {"probe": True}, "needs --max-cost"),
        ({"models": {"agent": {"key": "main", "name": "new"}}}, {"probe": True}, "needs a price for model 'agent'"),
    ],
)
def test_what_is_refused_before_anything_is_spent(tmp_path, config, options, complaint):
    Project(tmp_path, config_of() | config, suite_of(4))

    with pytest.raises(InputError, match=complaint):
        plan(tmp_path / "suite.yaml", config_path=tmp_path / "tokenfloor.yaml", **options)
    assert not list(runs_folder().glob("*"))


@pytest.mark.slow
def test_a_probe_plans_the_suite_and_is_not_paid_for_again(tmp_path, sandbox, redis_url):
    config = config_of(sandbox(respond=respond, bytes_per_token=3, caching=False)) | {"redis_url": redis_url}
    suite = small_suite(15, 2, gate={"pass_rate": 1})
    with Project(tmp_path, config, suite) as project:
        probed = project.cli("plan", "suite.yaml", "--probe", "--json")
        planned, probe = probed.json, probed.json["probe"]
        whole = project.cli("run", "suite.yaml", "--reuse", probe["run_id"], "--workers", 1, "--json")
        archive = project.archive(probe["run_id"])

    assert probed.status == 0
    assert probed.stderr.startswith("The probe plays 3 of 15 scenarios once, and spends at most $5.00.")
    assert f"tokenfloor run suite.yaml --reuse {probe['run_id']}" in probed.stderr
    assert archive.manifest.probe
    assert (probe["measured"], probe["spent_usd"]) == (3, float(archive.summary.cost_usd))
    assert (planned["scenarios"], planned["guessed"], planned["calibrated_from"]) == (15, [], probe["run_id"])
    assert "Reused 3 of 15 conversations" in whole.stderr
    assert whole.json["usage"]["calls"] + archive.summary.usage.calls == planned["usage"]["calls"]
    assert planned["cost_low_usd"] < whole.json["cost_usd"] + probe["spent_usd"] < planned["cost_high_usd"]
    assert probe["margin"] == 0.05  # its scenarios are all alike


async def test_the_margin_follows_how_scenarios_differ_and_holds_only_for_the_suite_that_was_probed(redis_url, sandbox):
    def uneven(body):
        return "word " * (80 if "case-1 " in str(body) else 5)

    config, suite = config_of(sandbox(respond=uneven, caching=False)), suite_of(3, turns=2)
    head = (await play(redis_url, config, suite)).folder / "run.json"
    head.write_text(re.sub(r'"probe": ?false', '"probe":true', head.read_text()))
    probed, larger = plan_of(suite, config=config), plan_of(suite, "scenarios=30", config=config)
    changed = plan_of(suite, "turns=9", config=config), plan_of(suite_of(2, turns=2), config=config)

    assert probed.probe.margin == larger.probe.margin > 0.5
    assert probed.cost_low_usd < probed.cost_usd < probed.cost_high_usd
    assert [each.probe.margin for each in changed] == [None, None]


def test_a_probe_that_its_cap_cuts_short_says_that_the_plan_may_be_low(tmp_path, sandbox, redis_url, capsys):
    def dear_last(body):
        return "word " * (90 if "case-2" in str(body) else 1)

    config = config_of(sandbox(respond=dear_last, caching=False)) | {"redis_url": redis_url}
    config["models"]["agent"]["price"] = {"input": 0.01, "output": 1000}  # a call may cost $0.20
    suite = suite_of(3, turns=3, agent={"max_tokens": 200, "max_at_once": 1})
    Project(tmp_path, config, suite)

    with pytest.raises(typer.Exit) as exited:
        plan(tmp_path / "suite.yaml", probe=True, max_cost=0.35, config_path=tmp_path / "tokenfloor.yaml")
    said = " ".join(" ".join(capsys.readouterr()).split())
    later = plan_of(suite, config=config)

    assert exited.value.exit_code == 3
    assert "It stopped at its spend cap, and finished 2 of 3 conversations." in said
    assert f"Next: tokenfloor resume {later.probe.run_id}" in said
    assert later.probe.spent_usd <= 0.35
    assert later.probe.margin is None
    assert cost_in_words(later).endswith(" or more")
    assert later.notices[0].startswith("This plan may be too low.")
