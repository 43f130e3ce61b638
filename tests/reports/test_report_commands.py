"""Every rating here is synthetic."""

import csv
import json
import shutil
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest

from tests.reports.commands import cli
from tests.support.in_process import play
from tests.support.project import config_for, scripted, suite_of


async def test_a_kept_archive_is_reported_and_its_judge_calibrated(tmp_path, sandbox, redis_url, home):
    scenarios = [scripted("good", 2), scripted("bad", 2, checks=[{"contains": "absent"}])]
    suite = suite_of(scenarios, repeats=2, judge={"model": "judge", "rubric": "5 is right."})
    archive = await play(redis_url, config_for(sandbox()), suite)
    summary = archive.summary.model_dump(mode="json")
    shutil.move(archive.folder, tmp_path / "kept")

    assert cli(tmp_path, "calibrate", "./kept", "--export", "turns.csv", "--size", 6).status == 0
    with (tmp_path / "turns.csv").open(encoding="utf-8-sig", newline="") as sheet:
        ids = [row["id"] for row in csv.DictReader(sheet)]
    (tmp_path / "turns.csv").write_text("id;first;second\n" + "".join(f"{name};4,0;5\n" for name in ids))
    again = cli(tmp_path, "calibrate", "./kept", "--export", "turns.csv")
    assert again.status == 2 and "exists already" in again.stderr
    read = cli(tmp_path, "calibrate", "./kept", "turns.csv")
    assert read.status == 0 and "2 raters scored 6 turns" in read.stdout and "judge 5, first 4" in read.stdout

    report = cli(tmp_path, "report", "./kept", "--json", "--html", "out/report.html", "--junit", "junit.xml")
    assert (report.status, report.json["pass_k"]) == (1, {"1": 0.5, "2": 0.5})
    assert report.json.keys() >= summary.keys() and report.json["usage"] == summary["usage"]
    calibration = report.json["judges"][0]["calibration"]
    assert calibration["with_judge"]["exact"]["value"] == 0.5
    day = datetime.fromisoformat(calibration["at"]).astimezone(UTC).date()
    assert f"last calibrated with this rubric on {day}" in (tmp_path / "out/report.html").read_text("utf-8")
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "2"

    rows = list(csv.DictReader(cli(tmp_path, "ledger", "./kept", "--csv").stdout.splitlines()))
    assert sum(float(row["cost_usd"]) for row in rows) == pytest.approx(summary["cost_usd"])

    [record] = (home / "calibrations").iterdir()
    record.write_text(json.dumps({"format_version": 2}))
    later = cli(tmp_path, "report", "./kept", "--markdown")
    assert "format version 2" in later.stderr and later.stdout.startswith("### Failed")


def test_an_imported_run_shows_what_is_unknown_as_unknown(tmp_path):
    messages = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello to you."}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": messages}))
    assert cli(tmp_path, "import", "chats.jsonl", "--id", "chats").status == 0
    report = cli(tmp_path, "report", "chats", "--html", "report.html")
    assert report.status == 3 and "none graded" in report.stdout and "1 ungraded" in report.stdout
    for text in (
        report.stdout,
        cli(tmp_path, "status", "chats").stdout,
        (tmp_path / "report.html").read_text("utf-8"),
    ):
        assert "Unknown: not every conversation" in text and "$0" not in text and "0.0 s" not in text
