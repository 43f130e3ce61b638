import asyncio
import shutil
import subprocess
from datetime import timedelta
from io import StringIO
from pathlib import Path

import pytest
from redis import Redis

from tests.history.archives import write_run
from tests.reports.commands import cli
from tests.support.in_process import load, play, playing
from tests.support.project import Project, config_for, suite_of
from tokenfloor import archive
from tokenfloor.app.delete import delete_runs
from tokenfloor.app.history import build_history
from tokenfloor.app.lookup import all_archives, all_runs, find_run, resolve_latest
from tokenfloor.app.run_filter import RunFilter, parse_age
from tokenfloor.app.show import matching_conversations
from tokenfloor.archive import folder_of
from tokenfloor.core.errors import InputError, TokenfloorError
from tokenfloor.core.summary import Origin
from tokenfloor.runs.options import Choice
from tokenfloor.spec.project import find_origin
from tokenfloor.store.connection import connected
from tokenfloor.store.run import RunStore

CONFIG = {
    "keys": {"k": {"provider": "openai", "env": "K"}},
    "models": {m: {"key": "k", "name": m} for m in ("agent", "small")},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def redis(redis_url, monkeypatch):
    monkeypatch.setenv("TOKENFLOOR_REDIS_URL", redis_url)
    with Redis.from_url(redis_url, decode_responses=True) as client:
        yield client


def latest():
    return resolve_latest("latest", None, lambda _: None)


def delete(*names):
    return delete_runs(names, None, pytest.fail)


def test_latest_is_this_projects_newest_run_unless_a_run_has_that_id(tmp_path):
    write_run("theirs", {"a": "P"}, origin=Origin(project="/elsewhere"))
    with pytest.raises(InputError, match="any project is 'theirs'"):
        latest()
    write_run("format-1", {"a": "P"}, days_ago=2, origin=Origin(), suite={"folder": tmp_path / "evals"})
    assert latest() == "format-1"
    write_run("mine", {"a": "P"}, days_ago=1)
    write_run("probe", {"a": "P"}, probe=True)
    assert latest() == "mine"
    write_run("latest", {"a": "F"}, days_ago=9)
    warnings = []
    with find_run("latest", None, warnings.append) as found:
        assert (found.summary.run_id, len(warnings)) == ("latest", 1)


def test_a_run_knows_its_commit_and_whether_a_tracked_file_had_changed(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    git("init")
    assert find_origin(tmp_path) == Origin(project=str(tmp_path))
    Path("agent.py").write_text("1")
    git("add", ".")
    git("commit", "-m", "One")
    Path("report.html").touch()
    assert (find_origin(tmp_path).git_commit, find_origin(tmp_path).git_dirty) == (git("rev-parse", "HEAD"), False)
    Path("agent.py").write_text("22")
    assert find_origin(tmp_path).git_dirty
    assert find_origin(Path()).git_commit is None  # a suite that was sent as text


def test_choosing_by_lists_patterns_arm_and_model():
    scenarios = [
        {"id": name, "script": {1: "Hi"}, "checks": ["lacks x"]} for name in ("r-1", "r-2", "a,b", "a", "x[1]")
    ]
    arms = {"full": {}, "cold": {"agent": {"temperature": 0}}, "tiny": {"agent": {"model": "small"}}}
    config, suite = load(CONFIG, suite_of(scenarios, arms=arms))
    for only, ids in [(["r-*"], "r-1 r-2"), (["a, r-2"], "r-2 a"), (["a,b"], "a,b"), (["x[1]", "?"], "a x[1]")]:
        assert [scenario.id for scenario in Choice(only=only).of(suite).scenarios] == ids.split()
    chosen = Choice(arms=["full,c*"], model="small").of(suite, config=config)
    assert [(arm.agent.model, arm.agent.temperature) for arm in chosen.played()] == [("small", None), ("small", 0)]
    for wrong, words in [
        ({"only": ["r-*,z*"]}, r"matches the pattern 'z\*'"),
        ({"only": [""]}, "no scenario has the id ''"),
        ({"arms": ["ful"]}, "did you mean 'full'"),
        ({"model": "smal"}, "did you mean 'small'"),
        ({"model": "small"}, "arms that compare models"),
    ]:
        with pytest.raises(InputError, match=words):
            Choice(**wrong).of(suite, config=config)


def test_filters_of_runs():
    write_run("old", {"a": "P"}, days_ago=10, label="pr-7")
    write_run("new", {"a": "P"}, suite={"name": "other"})
    for wanted, ids in [
        (RunFilter(), ["new", "old"]),
        (RunFilter(suite="orbit"), ["old"]),
        (RunFilter(label="pr-*"), ["old"]),
        (RunFilter(state="running"), []),
        (RunFilter(newer_than=parse_age("1w", "")), ["new"]),
        (RunFilter(older_than=timedelta(days=9), state="finished"), ["old"]),
    ]:
        assert [run.name for run in wanted.of(all_runs(None, pytest.fail))] == ids
    with pytest.raises(InputError, match="such as 12h"):
        parse_age("30", "--older-than")


def test_delete_takes_only_archives_and_all_of_them_or_none(tmp_path):
    write_run("kept", {"a": "P"})
    shutil.copytree(folder_of("kept"), tmp_path / "baseline")
    folder_of("link").symlink_to(tmp_path / "baseline")
    folder_of("notes").mkdir()
    for name in ("./baseline", "baseline", "notes", "missing", str(folder_of("kept") / ".."), str(tmp_path), ""):
        with pytest.raises(InputError):
            delete("kept", name)
    assert delete(str(folder_of("link"))) == ["link"]
    assert sorted(each.name for each in archive.runs_folder().iterdir()) == ["kept", "notes"]
    assert not archive.is_deleted(archive.Archive(tmp_path / "baseline").manifest)


async def test_a_running_run_is_shown_and_not_deleted_and_a_deleted_one_stays_deleted(redis, redis_url, sandbox):
    def show():
        with find_run("latest", None, pytest.fail) as found:
            return [(each.name, each.status) for each in matching_conversations(found, "case-1")]

    config = config_for(sandbox())
    async with playing(redis_url, config, suite_of(2), workers=0):
        assert await asyncio.to_thread(show) == [("case-1", "unfinished")]
        with pytest.raises(InputError, match="still running"):
            await asyncio.to_thread(delete, "trial")
    run = await play(redis_url, config)
    backup = {key: redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in redis.keys("tokenfloor:run*")}
    spend = {key: redis.get(key) for key in redis.keys("tokenfloor:spend:*")}

    assert await asyncio.to_thread(delete, "latest") == ["trial"]
    assert redis.keys("tokenfloor:run*") == ["tokenfloor:run:trial:deleted"]
    assert spend and {key: redis.get(key) for key in spend} == spend

    for key, value in backup.items():  # as another Redis, or a backup, would still have it
        redis.restore(key, 0, value)
    async with connected(redis_url) as db:
        with pytest.raises(TokenfloorError, match="has been deleted"):
            await archive.export(RunStore(db, "trial"), run.manifest, run.summary)
    assert await asyncio.to_thread(all_runs, None, pytest.fail) == []
    assert not folder_of("trial").exists()

    await asyncio.to_thread(delete, "trial")
    assert (await play(redis_url, config, suite_of(1))).summary.usage.calls == 1  # its id is free


async def test_a_run_that_is_deleted_while_it_is_being_archived_stays_deleted(redis, redis_url, sandbox):
    run = await play(redis_url, config_for(sandbox()), suite_of(1))

    class DeletedMidway(RunStore):
        async def ledger_page(self, start):
            await asyncio.to_thread(delete, "trial")
            return []

    async with connected(redis_url) as db:
        with pytest.raises(InputError, match="has been deleted"):
            await archive.export(DeletedMidway(db, "trial"), run.manifest, run.summary)
    assert not folder_of("trial").exists()


async def test_a_reply_that_comes_after_the_deletion_writes_nothing_back(redis, redis_url, sandbox):
    provider, loop = sandbox(), asyncio.get_running_loop()
    deleted = asyncio.Event()

    def delete_before_answering(*_):
        asyncio.run_coroutine_threadsafe(remove(), loop).result()

    async def remove():
        async with connected(redis_url) as db:
            await RunStore(db, "trial").stop("cancelled", "")
            await RunStore(db, "trial").remove(1)
        deleted.set()

    provider.intercept = delete_before_answering
    with pytest.raises(TokenfloorError, match="left Redis"):
        async with playing(redis_url, config_for(provider), suite_of(1)):
            await deleted.wait()
    assert sorted(redis.keys("tokenfloor:run*")) == ["tokenfloor:run:trial:deleted", "tokenfloor:run:trial:driver"]


def test_the_commands_lead_from_a_failed_run_to_its_cause(tmp_path, redis, sandbox):
    suite = suite_of(3)
    suite["scenarios"][1]["checks"] = [{"contains": "never said"}]
    write_run("theirs", {"a": "P"}, days_ago=-1, origin=Origin(project="/elsewhere"))
    write_run("old", {"a": "P"}, days_ago=40)
    with Project(tmp_path, config_for(sandbox()), suite) as project:
        ran = project.cli("run", "suite.yaml", "--id", "r", "--workers", 1, "--only", "case-[01]", "--label", "pr 7")
        assert "tokenfloor show r case-1" in ran.stdout
        shown = project.cli("show", "latest").stdout
        assert "case-1 says 1" in shown and "case-0 says" not in shown and "never said" in shown
        assert [run["run_id"] for run in project.cli("runs", "--json").json] == ["r", "old", "theirs"]
        (run,) = project.cli("history", "suite.yaml", "--json").json["runs"]
        assert (run["label"], run["kind"], run["arms"][0]["pass_rate"]) == ("pr 7", "partial", 0.5)
        unasked = project.cli("delete", "--older-than", "30d")
        assert (unasked.status, "--yes" in unasked.stderr, folder_of("old").exists()) == (2, True, True)
        assert project.cli("delete", "--older-than", "30d", "--yes", "--json").json == {"deleted": ["old"]}


def test_latest_is_not_deleted_while_a_newer_run_may_be_unreadable():
    write_run("kept", {"a": "P"})
    write_run("newer", {"a": "P"})
    (folder_of("newer") / archive.HEAD_FILE).write_text("{")
    with pytest.raises(InputError, match="not certain which run is the latest"):
        delete("latest")
    assert folder_of("kept").exists()


def test_what_a_deleted_run_spent_stays_in_the_month_and_counts_once(tmp_path):
    def month():
        found = build_history(all_archives(pytest.fail).values(), "orbit", pytest.fail).month
        return found.runs, found.spent_usd

    write_run("kept", {"a": "P"}, cost=1)
    write_run("gone", {"a": "P"}, cost=2)
    write_run("old", {"a": "P"}, cost=4, days_ago=40)
    write_run("other", {"a": "P"}, cost=8, suite={"name": "other"})
    write_run("theirs", {"a": "P"}, cost=16, origin=Origin(project="/elsewhere"))
    shutil.copytree(folder_of("gone"), tmp_path / "backup")
    delete("gone", "old", "other", "theirs")
    assert month() == (2, 3)
    shutil.copytree(tmp_path / "backup", folder_of("gone"))
    assert month() == (2, 3)


@pytest.mark.parametrize(("typed", "status"), [("\n", 2), ("", 2), ("no\n", 2), (" Y\n", 0)])
def test_deleting_by_age_lists_the_runs_and_takes_only_a_yes(tmp_path, monkeypatch, typed, status):
    write_run("old", {"a": "P"}, days_ago=40)
    write_run("new", {"a": "P"})
    monkeypatch.setattr("tokenfloor.cli.confirm.can_ask", lambda: True)
    monkeypatch.setattr("sys.stdin", StringIO(typed))
    done = cli(tmp_path, "delete", "--older-than", "30d")
    assert "old" in done.stderr and "new" not in done.stderr and "[y/N]" in done.stderr
    assert (done.status, folder_of("old").exists(), folder_of("new").exists()) == (status, bool(status), True)


def test_an_empty_label_deletes_nothing(tmp_path):
    write_run("old", {"a": "P"}, days_ago=40)
    assert cli(tmp_path, "delete", "--older-than", "30d", "--label", "", "--yes").status == 2
    assert folder_of("old").exists()
