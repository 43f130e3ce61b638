import shutil

import pytest

from tests.reports.commands import cli
from tests.support.in_process import play
from tests.support.project import config_for, suite_of
from tokenfloor.analysis import analyse
from tokenfloor.analysis.data import read_results
from tokenfloor.app.earlier_runs import split_name


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("night", ("night", None, None)),
        ("night@short#2", ("night", "short", 2)),
        ("./ci@2#1", ("./ci@2#1", None, None)),
        ("./ci@2#1@short#3", ("./ci@2#1", "short", 3)),
        ("./no@such/folder", ("./no@such/folder", None, None)),
    ],
)
def test_a_folder_that_exists_is_taken_whole(name, parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ci@2#1").mkdir()
    assert split_name(name) == parts


async def test_a_longer_prompt_fails_the_gate_against_a_saved_baseline(tmp_path, sandbox, redis_url):
    config = config_for(sandbox())
    archive = await play(redis_url, config, suite_of(8, turns=2), run_id="before")
    run = read_results(archive)
    assert sum(spend.cost_usd for spend in run.spend.values()) == pytest.approx(run.summary.cost_usd)
    assert analyse(run).latency.turns == 16
    shutil.move(archive.folder, tmp_path / "baseline")
    longer = suite_of(8, turns=2, agent={"system": "You help, and at length. " * 40})
    assert (await play(redis_url, config, longer, run_id="after")).summary.exit_status == 0

    gated = cli(tmp_path, "compare", "./baseline", "after", "--gate", "--json")
    assert (gated.status, gated.json["verdict"], gated.json["cheaper"]) == (1, "within noise", "a")
    assert gated.json["pass_rate"].keys() >= {"a", "b", "difference", "low", "high"}
    lenient = ("--tolerate", "cost=9000", "--tolerate", "latency=inf")
    assert cli(tmp_path, "compare", "./baseline", "after", "--gate", *lenient).status == 0
    wrong = cli(tmp_path, "compare", "./baseline", "after", "--gate", "--tolerate", "costs=5")
    assert wrong.status == 2 and "costs=5" in wrong.stderr
