import re
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from tokenfloor.cli.app import HELP_ORDER, build_app


def test_help_lists_the_commands_in_order_and_loads_no_engine():
    command = [sys.executable, "-X", "importtime", "-m", "tokenfloor", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    listed = re.findall(r"^  ([a-z]+)  ", shown.stdout, re.MULTILINE)
    assert listed == [name for name in HELP_ORDER if name in listed] and {"demo", "run", "ledger"} < set(listed)
    assert not re.search(r"\| +(pydantic|redis|rich|aiohttp|asyncio)$", shown.stderr, re.MULTILINE)


def test_every_command_has_an_example():
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert f"tokenfloor {name}" in command.epilog


def test_version(project):
    assert project.text("--version") == f"tokenfloor {version('tokenfloor')}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rnu", "Did you mean"),
        ("run suite.yaml --workers 0", "--workers"),
        ("run absent.yaml", "absent.yaml"),
        ("run suite.yaml --tag god", "good"),
        ("run suite.yaml --id ../up", "cannot be a run's id"),
        ("status absent", "no run 'absent'"),
        ("ledger ./absent", "run.json"),
    ],
)
def test_bad_input_exits_2_with_one_document_and_starts_nothing(project, home, arguments, cause):
    answer = project.json(*arguments.split(), status=2)
    assert cause in answer["error"] and cause in project.stderr
    assert not project.provider.books.calls and not list(home.iterdir())


def test_a_standing_worker_needs_a_configured_redis(project):
    project.text("worker", status=2)
    assert "redis_url" in project.stderr


def test_init_writes_a_suite_that_lacks_only_its_secret(project):
    assert "tokenfloor run suite.yaml" in project.text("init", "evals")
    project.folder /= "evals"
    config = project.folder / "tokenfloor.yaml"
    config.write_text(re.sub(r"# base_url: \S+", f"base_url: {project.provider.url}/v1", config.read_text()))
    assert "OPENAI_API_KEY" in project.json("run", "suite.yaml", status=2)["error"]
    assert "nothing was written" in project.json("init", status=2)["error"]
