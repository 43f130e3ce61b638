import json
import os
import shutil
import threading

import pytest
import redis

from tests.support.mock_provider import RawResponse
from tokenfloor import api
from tokenfloor.store import keys

RUN = ("run", "suite.yaml", "--id", "first", "--workers", "1")
BAD_REQUEST = RawResponse(400, body={"error": {"message": "No \x1b[2J such luck"}})


@pytest.mark.slow
def test_a_failed_run_exits_1_and_its_archive_needs_neither_redis_nor_config(project, home, monkeypatch):
    report = project.text(*RUN, status=1)
    assert all(
        part in report
        for part in ("books", "[red]Tromsø", "1 passed, 1 failed, 0 errored. Pass rate 50.0%", str(home / "runs/first"))
    )
    assert "first: 0/2 done" in project.stderr and "\x1b" not in report + project.stderr
    assert "in use" in project.json(*RUN, status=2)["error"]

    project.config.write_text("not: [a config")
    shutil.rmtree(home / "redis")
    monkeypatch.setenv("PATH", "")
    summary = project.json("resume", "first", status=1)
    shutil.move(home / "runs/first", project.folder / "baseline")
    assert project.json("status", "baseline") == summary | {"archive": str(project.folder / "baseline")}
    rows = project.json("ledger", "./baseline")
    assert len(rows) == len(project.provider.books.calls) == summary["usage"]["calls"] == 3
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(summary["cost_usd"]) != 0

    with (project.folder / "baseline/ledger.jsonl").open("a") as ledger:
        ledger.write("{")
    assert project.json("ledger", "baseline", status=2) == rows
    assert "ledger.jsonl:4" in project.stderr


@pytest.mark.slow
def test_a_selection_passes_with_its_output_closed_and_an_unknown_price_is_null(project):
    project.config.write_text(project.config.read_text().replace(", price: {input: 1, output: 2}", ""))
    reader, closed = os.pipe()
    os.close(reader)
    with project.start(*RUN, "--tag", "good", "--repeats", "2", stdout=closed, stderr=closed) as run:
        assert run.wait() == 0
    with project.start("ledger", "first", stdout=closed) as ledger:
        assert (ledger.stderr.read(), ledger.wait()) == ("", 0)
    os.close(closed)
    rows = project.json("ledger", "first")
    assert {(row["conversation"], row["cost_usd"]) for row in rows} == {("greets#1", None), ("greets#2", None)}


@pytest.mark.slow
def test_an_errored_run_exits_3_is_archived_again_when_lost_and_resumes(project, home):
    project.provider.intercept = lambda _, body: BAD_REQUEST if "Bye." in json.dumps(body) else None
    report = project.text(*RUN, "--only", "greets", "--config", "tokenfloor.yaml", status=3)
    assert "tokenfloor run suite.yaml --workers 1 --only greets --config tokenfloor.yaml" in report  # a 400 repeats
    assert "such luck" in report and "\x1b" not in report

    shutil.rmtree(home / "runs")
    assert project.text("runs").splitlines()[1].split()[3:6] == ["incomplete", "0/0", "1"]
    assert (home / "runs/first/ledger.jsonl").exists()

    project.provider.intercept = None
    summary = project.json("resume", "first", "--workers", "1")
    assert (summary["conversations"]["passed"], summary["usage"]["calls"]) == (1, 2)


@pytest.mark.slow
def test_a_live_run_is_read_from_redis_and_an_expired_one_from_its_archive(project, redis_url, home, monkeypatch):
    monkeypatch.setenv("TOKENFLOOR_REDIS_URL", redis_url)
    held, looked = threading.Event(), threading.Event()

    def hold_the_second_call(number, _):
        if number == 2:
            held.set()
            looked.wait(60)
            return BAD_REQUEST
        return None

    project.provider.intercept = hold_the_second_call
    with project.start(*RUN, "--only", "greets") as run:
        try:
            assert held.wait(60)
            assert [row["status"] for row in project.json("ledger", "first")] == ["ok", "unconfirmed"]
            assert project.text("status", "first").endswith("Still running\n\nNext      tokenfloor watch first\n")
            assert "tokenfloor watch first" in project.json("judge", "first", status=3)["error"]
            assert not (home / "runs").exists()
        finally:
            looked.set()
            run.communicate()

    with redis.Redis.from_url(redis_url) as client:
        client.delete(*keys.RunKeys("first").all(1))
        assert [summary["run_id"] for summary in project.json("runs")] == ["first"]
        assert client.zcard(keys.RUNS) == 0
    monkeypatch.setenv("TOKENFLOOR_REDIS_URL", f"unix://{home}/absent.sock")
    assert project.json("status", "first")["conversations"]["errored"] == 1
    assert "last archived" in project.stderr


def test_a_run_of_standing_workers_is_to_be_resumed_on_them(project, redis_url, monkeypatch, wait_until):
    monkeypatch.setenv("TOKENFLOOR_REDIS_URL", redis_url)
    project.provider.intercept = lambda *_: RawResponse(401, body={"error": {"message": "Wrong key."}})
    with project.start("worker", "--capacity", "7") as worker, redis.Redis.from_url(redis_url) as client:
        try:
            wait_until(lambda: client.zcard(keys.workers("tokenfloor")))
            assert client.zrange(keys.workers("tokenfloor"), 0, -1)[0].endswith(b":7")
            api.submit(project.suite, run_id="first", config=project.config)
            for command, status in (("watch", 3), ("cancel", 0), ("status", 0)):
                assert project.text(command, "first", status=status).endswith(" tokenfloor resume first --submit\n")
        finally:
            worker.terminate()
            worker.communicate()
    assert worker.returncode == 0
