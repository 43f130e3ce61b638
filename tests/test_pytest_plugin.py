"""The pytest plugin, in a pytest process of its own."""

import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from tests.support.books import opening
from tests.support.in_process import play
from tests.support.mock_provider import RawResponse
from tests.support.project import Project, config_for, scripted, suite_of
from tests.support.waiting import wait_until
from tokenfloor import api
from tokenfloor.pytest_plugin.results import RunResults

PYTEST = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "tokenfloor.pytest_plugin"]
PYTEST += ["--tokenfloor-workers=1"]
MIXED = [scripted("good", tags=["smoke"]), scripted("bad"), scripted("broken")]


@pytest.fixture
def provider(sandbox):
    """Its agent fails the scenario `bad`, and it refuses the calls of `broken`."""
    refusal = RawResponse(400, body={"error": {"message": "no"}})
    return sandbox(
        respond=lambda body: "That is forbidden." if opening(body).startswith("bad") else None,
        intercept=lambda _, body: refusal if opening(body).startswith("broken") else None,
    )


def run_pytest(folder, *arguments):
    done = subprocess.run([*PYTEST, *arguments], cwd=folder, capture_output=True, text=True, timeout=110, check=False)
    print(done.stdout, done.stderr)
    return done


async def test_a_test_covers_its_repeats_and_only_a_whole_suite_is_held_to_its_gate(provider, redis_url):
    suite = suite_of(MIXED, repeats=2, gate={"pass_rate": 0.5, "max_errored": 0.5})
    archive = await play(redis_url, config_for(provider), suite)

    def kinds(whole):
        results = RunResults(archive, whole, cut_short=False)
        return [results.of_case((each["id"], None)).kind for each in MIXED] + [results.of_gate().kind]

    assert kinds(whole=True) == ["passed", "tolerated", "skipped", "passed"]
    assert kinds(whole=False) == ["passed", "failed", "error", "skipped"]
    text = RunResults(archive, False, False).of_case(("bad", None)).text
    assert text.startswith('2 of 2 repeats failed: turn 1: the reply contains "forbidden"')
    assert "That is forbidden." in text and text.endswith("tokenfloor show trial 'bad#1'")


def test_a_bare_pytest_collects_no_suite_and_loads_nothing_heavy(provider, tmp_path):
    Project(tmp_path, config_for(provider), suite_of())
    loaded = "{name for name in sys.modules if name.startswith(('tokenfloor.', 'pydantic', 'redis', 'yaml'))}"
    (tmp_path / "test_a.py").write_text(f"import sys\ndef test_a(): assert {loaded} == {{'tokenfloor.pytest_plugin'}}")
    assert " 1 passed in " in run_pytest(tmp_path).stdout
    assert not provider.books.calls


@pytest.mark.slow
def test_only_selected_scenarios_are_played_and_errors_are_not_failures(provider, redis_url, tmp_path):
    Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of(MIXED, gate={"pass_rate": 1}))
    (tmp_path / "test_z.py").write_text("import os\ndef test_no_secret(): assert 'SANDBOX_KEY' not in os.environ")
    listed = run_pytest(tmp_path, "--collect-only", "-q", "-o", "tokenfloor_suites=*.yaml").stdout.splitlines()
    assert listed[:4] == [f"suite.yaml::{name}" for name in ("good", "bad", "broken", "(gate)")]
    assert not provider.books.calls

    assert run_pytest(tmp_path, "suite.yaml", "test_z.py", "--junitxml=out.xml").returncode == 1
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    found = {case.get("name"): [part.tag for part in case if part.tag != "properties"] for case in cases}
    assert found == {"good": [], "bad": ["failure"], "broken": ["error"], "(gate)": ["error"], "test_no_secret": []}

    run_pytest(tmp_path, "suite.yaml", "--lf")
    assert run_pytest(tmp_path, "suite.yaml", "-k", "smoke").returncode == 0
    played = [sorted(each.scenario for each in api.conversations(run.run_id)) for run in api.list_runs()]
    assert played == [["good"], ["bad", "broken"], ["bad", "broken", "good"]]


@pytest.mark.slow
def test_a_gate_that_alone_failed_is_played_again(provider, redis_url, tmp_path):
    Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of(2, gate={"max_cost_usd": 0.0000001}))
    assert " 1 failed, 2 passed in " in run_pytest(tmp_path, "suite.yaml").stdout
    assert " 1 failed" in run_pytest(tmp_path, "suite.yaml", "--lf").stdout
    assert " 1 skipped" in run_pytest(tmp_path, "suite.yaml", "-k", "not case").stdout
    assert len(provider.books.calls) == 4


@pytest.mark.slow
def test_under_xdist_a_suite_is_played_once(provider, redis_url, tmp_path):
    arms = {"plain": {}, "kind": {"agent": {"system": "Be kind."}}}
    Project(tmp_path, config_for(provider, redis_url=redis_url), suite_of(4, arms=arms))
    done = run_pytest(tmp_path, "suite.yaml", "-p", "xdist", "-n", "2", "-k", "kind")
    assert " 4 passed in " in done.stdout and done.stdout.count("tokenfloor report") == 1
    assert len(provider.books.calls) == 4


@pytest.mark.slow
def test_a_large_bill_needs_a_yes_and_a_cap_holds_over_all_suites(provider, redis_url, tmp_path):
    config = config_for(provider, redis_url=redis_url, ask_above_usd=0.0001)
    Project(tmp_path, config, suite_of(6, 3))
    done = run_pytest(tmp_path, "suite.yaml")
    assert " 6 errors in " in done.stdout and "--tokenfloor-yes" in done.stdout
    assert not provider.books.calls
    (tmp_path / "other.yaml").write_text((tmp_path / "suite.yaml").read_text())
    done = run_pytest(tmp_path, "suite.yaml", "other.yaml", "--tokenfloor-max-cost=0.0035")
    assert done.returncode == 1 and "the run is capped" in done.stdout and " failed" not in done.stdout.splitlines()[-1]
    second, first = api.list_runs()
    assert 0 < first.cost_usd + second.cost_usd <= 0.0035
    assert first.reason.endswith("cap of $0.0035") and float(second.reason.rpartition("$")[2]) < 0.0035


@pytest.mark.slow
def test_the_first_failure_or_a_ctrl_c_stops_the_run(provider, redis_url, tmp_path):
    config = config_for(provider, key={"limits": {"requests_per_minute": 300, "burst_seconds": 1}}, redis_url=redis_url)
    project = Project(tmp_path, config, suite_of([scripted("long", 500), scripted("bad")]))
    assert " 1 failed, 1 skipped in " in run_pytest(tmp_path, "suite.yaml", "-x").stdout

    project.write(suite=suite_of([scripted("long", 500)]))
    before = len(provider.books.calls)
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([*PYTEST, "suite.yaml"], **options) as process:
        try:
            wait_until(lambda: len(provider.books.calls) > before, 60)
            children = psutil.Process(process.pid).children(recursive=True)
        finally:
            os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate(timeout=60)[0]
    newest = api.list_runs()[0]
    assert (process.returncode, newest.state) == (2, "interrupted")
    assert f"tokenfloor resume {newest.run_id}" in printed
    assert children and not any(child.is_running() for child in children)
