"""Plans against real runs on the sandbox provider."""

import asyncio
import json
import re
import shutil

import pytest

from tests.planning.suites import JUDGE, assumed, config_of, plan_of, respond, small_suite
from tests.support import RedisServer
from tests.support.in_process import load, play
from tests.support.mock_provider import Settings, serve_in_thread
from tests.support.project import Project
from tokenfloor.archive import Archive, folder_of
from tokenfloor.cli.commands.keys import what_if
from tokenfloor.planning import planner
from tokenfloor.planning.role_calibration import _fit_ratio
from tokenfloor.planning.sizes.text import TextSize
from tokenfloor.planning.what_if import what_if_for_run, what_if_for_suite
from tokenfloor.reports.plan_wording import plan_in_brief
from tokenfloor.runs.pace import seconds_left

GRADED = {"judge": JUDGE | {"screen": {"model": "user", "sample": 0}}, "evaluators": {"preset": "conversational"}}


@pytest.mark.parametrize(("provider", "fields"), [("openai", {}), ("anthropic", {}), ("anthropic", GRADED)])
async def test_one_run_plans_a_larger_and_longer_one_within_three_percent(redis_url, sandbox, provider, fields):
    def config():
        return config_of(sandbox(respond=respond, bytes_per_token=3), provider)

    first = await play(redis_url, config(), small_suite(2, 3, **fields), run_id="first")
    second = await play(redis_url, config(), small_suite(3, 6, **fields), run_id="second")

    plan, spent = second.manifest.plan, second.summary
    assert (first.manifest.plan.calibrated_from, plan.calibrated_from) == (None, "first")
    assert plan.usage.calls == spent.usage.calls
    assert float(plan.cost_usd / spent.cost_usd) == pytest.approx(1, abs=0.03)
    for role, spend in spent.roles.items():
        assert plan.roles[role].input_tokens == pytest.approx(spend.input_tokens, rel=0.03)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        RedisServer(durable=False) as redis,
        serve_in_thread(Settings(respond=respond, tokens_per_minute=900_000, caching=False)) as sandbox,
    ):
        patch.setenv("TOKENFLOOR_HOME", str(tmp_path_factory.mktemp("played")))
        return asyncio.run(play(redis.url, config_of(sandbox), small_suite(2, 2), run_id="old"))


@pytest.fixture
def archived(played):
    def copy(run_id, year):
        folder = shutil.copytree(played.folder, folder_of(run_id))
        head = (folder / "run.json").read_text().replace('"old"', f'"{run_id}"')
        (folder / "run.json").write_text(head.replace(f'"{played.summary.created_at.year}-', f'"{year}-'))
        return folder

    return copy


def test_the_newest_run_gives_sizes_limits_and_the_caches_record(archived):
    archived("newer", 2002)
    archived("older", 2001)
    plan = plan_of(small_suite(), config=config_of())

    found = [assumed(plan, name) for name in ("agent.calls_per_turn", "main.tokens_per_minute", "agent.cache_hit_rate")]
    assert [(each.value, each.source, each.detail) for each in found] == [(n, "run", "newer") for n in (2, 900_000, 0)]
    assert "calibrated by run newer" in next(plan_in_brief(plan))


@pytest.mark.parametrize("name", ["run.json", "outcomes.jsonl", "scenarios.jsonl", "transcripts.jsonl", "ledger.jsonl"])
def test_a_damaged_archive_is_skipped(archived, name):
    archived("sound", 2001)
    damaged = archived("damaged", 2002) / name
    damaged.write_bytes(damaged.read_bytes()[:-20])
    (archived("empty", 2003) / "run.json").write_bytes(b"")
    plan = plan_of(small_suite())

    assert plan.calibrated_from == "sound"
    assert plan.notices == ("Run damaged is not used for this plan, because its archive is damaged.",)


def test_figures_that_no_run_could_give_are_skipped(archived):
    ledger = archived("edited", 2001) / "ledger.jsonl"
    ledger.write_text(re.sub(r'"seconds":[^,]+', '"seconds":NaN', ledger.read_text()))
    plan = plan_of(small_suite())

    assert plan.calibrated_from is None
    assert plan.notices == ("Run edited is not used for this plan, because its archive is damaged.",)
    config, suite = load(config_of(), small_suite())
    assert plan.notices[0] in what_if_for_suite(suite, config, None).notices


def test_an_own_agent_is_priced_by_the_models_that_it_called(archived):
    own = {"python": "agent:reply", "system": "", "tools": [], "max_tokens": 1024}
    folder, config = archived("own", 2001), config_of()
    head = json.loads((folder / "run.json").read_text())
    head["manifest"]["suite"]["agent"] |= own
    (folder / "run.json").write_text(json.dumps(head))
    config["models"]["dear"] = {"key": "main", "name": "dear", "price": {"input": 20, "output": 80}}
    as_named = plan_of(small_suite(2, 2, own), config=config).roles["agent"]
    ledger = folder / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace('"model":"agent"', '"model":"dear"'))

    assert as_named.cost_usd == pytest.approx(Archive(folder).summary.roles["agent"].cost_usd)
    assert plan_of(small_suite(2, 2, own), config=config).roles["agent"].cost_usd == pytest.approx(
        10 * as_named.cost_usd
    )


def test_a_run_in_which_the_agent_crashed_does_not_calibrate(archived):
    outcomes = archived("crashed", 2001) / "outcomes.jsonl"
    outcomes.write_text(re.sub(r'"ending":\{"by":"\w+"', '"ending":{"by":"agent_failure"', outcomes.read_text()))

    assert plan_of(small_suite()).calibrated_from is None


def test_another_suite_or_model_does_not_calibrate(archived, monkeypatch):
    archived("old", 2001)
    namesake, moved = small_suite(1), config_of()
    namesake["scenarios"][0]["id"] = "another"
    for model in moved["models"].values():
        model["name"] += "-2"

    assert plan_of(namesake).calibrated_from is None
    assert plan_of(small_suite(), config=moved).calibrated_from is None
    monkeypatch.setattr(planner, "Archive", lambda folder: pytest.fail("another suite's archive was read whole"))
    assert plan_of(small_suite(name="other")).calibrated_from is None


def test_a_role_on_a_new_model_is_a_guess_again(archived):
    archived("old", 2001)
    moved = config_of()
    moved["models"]["agent"]["name"] += "-2"
    plan = plan_of(small_suite(), config=moved)

    assert (plan_of(small_suite()).guessed, plan.guessed, plan.calibrated_from) == ((), ("agent",), "old")
    assert "a guess of $" in next(plan_in_brief(plan))


def test_the_plan_tells_the_time_left_until_the_pace_does(archived):
    summary = Archive(archived("old", 2001)).summary
    plan = plan_of(small_suite(400), config=config_of())
    begun = summary.model_copy(update={"state": "running", "progress": 0, "wall_seconds": 10, "floor_seconds": 70})

    assert seconds_left(begun, plan) == plan.wall_seconds - 10
    assert seconds_left(begun.model_copy(update={"progress": 0.9}), plan) == round(plan.floor_seconds - 70, 1)
    assert seconds_left(begun, None) is None


def crowded(folder, floor_seconds, wall_seconds):
    head = json.loads((folder / "run.json").read_text())
    head["summary"] |= {"binding": "allowance", "wall_seconds": wall_seconds}
    head["summary"]["allowances"][0] |= {"other_traffic": True, "floor_seconds": floor_seconds}
    (folder / "run.json").write_text(json.dumps(head))
    return Archive(folder)


def test_a_short_runs_start_and_end_are_not_put_down_to_other_traffic(archived):
    crowded(archived("brief", 2001), 48 + 15, 15.5)

    assert assumed(plan_of(small_suite(), config=config_of()), "main.tokens_per_minute").value == 900_000


def test_what_if_gives_the_run_what_other_traffic_took(archived):
    # 120 s of the allowance, less 48 s in the bucket above the headroom, took twice that: others had half.
    answer = what_if_for_run(crowded(archived("crowded", 2001), 120, 144.5), load(config_of())[0], None)

    floors = {each.name: answer.alternatives[0].floor_seconds / each.floor_seconds for each in answer.alternatives}
    expected = {"now": 1, "separate_key": 2, "both_keys": 3, "limit_x2": 3, "limit_x5": 9, "caching": 1}
    assert floors == pytest.approx(expected, rel=0.01)


def test_what_if_for_a_run_says_that_caching_would_save_money(archived, tmp_path, capsys):
    archived("old", 2001)
    Project(tmp_path, config_of())
    what_if("old", 0.001, tmp_path / "tokenfloor.yaml")

    shown = capsys.readouterr().out
    assert "calibrated by run old, which took" in shown
    assert "It would save money, but no time." in shown
    assert "No rate limit is high enough to finish in 0.1 s" in shown


def fitted_prefix(counts):
    """Return the fitted size of a prefix of 400 estimated tokens, and the fitted total of all the prompts."""
    ratio, extra = _fit_ratio(TextSize(400), [(TextSize(size), count) for size, count in counts.items()])
    return 400 * ratio + extra, sum((400 + size) * ratio + extra for size in counts)


def test_mixed_kinds_of_text_do_not_inflate_the_prefix():
    ratios = {1000: 2.4, 2000: 1, 4000: 2.4, 6000: 1, 8000: 2.4, 12_000: 1}
    counts = {size: 400 + size * ratio for size, ratio in ratios.items()}

    prefix, total = fitted_prefix(counts)

    assert 400 < prefix < 800
    assert total == pytest.approx(sum(counts.values()))


def test_long_text_that_a_provider_adds_to_every_prompt_is_prefix():
    prefix, _ = fitted_prefix({size: 400 + 1500 + size for size in (1000, 2000, 4000, 8000)})

    assert prefix == pytest.approx(1900, rel=0.02)


def test_a_run_of_another_agent_is_not_said_to_calibrate_the_plan(archived):
    archived("first", 2001)
    own = {"python": "agent:reply", "system": "", "tools": [], "max_tokens": 1024}
    said = " ".join(plan_in_brief(plan_of(small_suite(2, 2, own), config=config_of())))

    assert "No run has measured this agent" in said and "calibrated" not in said
